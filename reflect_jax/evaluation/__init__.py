"""Scoring methods against ground-truth transmissions."""
