"""Bundled images, for trying inference and training without a download. See README.md here."""

from pathlib import Path

DIRECTORY = Path(__file__).parent
PAIRS = DIRECTORY / "pairs"
STEREO = DIRECTORY / "stereo"
PHOTOS = STEREO / "left"
SAMPLE = PAIRS / "blended" / "coffee.jpg"
"""A synthetic photo through glass."""
SAMPLE_CLIP = DIRECTORY / "clip.mp4"
"""A synthetic clip through glass, in which the camera slides sideways."""
SAMPLE_SECOND = PAIRS / "second" / "coffee.jpg"
