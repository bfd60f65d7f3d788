"""Frame selection from clips, and propagation of corrections between keyframes."""
