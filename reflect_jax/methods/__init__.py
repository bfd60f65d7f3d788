"""The reflection removal methods. Each has its own directory, and none imports another."""
