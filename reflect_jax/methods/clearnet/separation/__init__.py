"""Separation of the transmission from the reflection by their motions between views. See docs/multi_view.md."""
