"""Random square crops of a record's images."""

from collections.abc import Sequence

import imagecodecs
import numpy as np

from reflect_jax.imaging.resizing import resize


def sample_crops(
    rng: np.random.Generator,
    jpegs: Sequence[bytes],
    crop_size: int,
    shorter_edge_range: tuple[int, int],
    shift: float = 0,
) -> np.ndarray:
    """Applies one random scale, crop and horizontal flip to all images. Returns uint8 (n, crop_size, crop_size, 3).

    The crop of the last image is offset by `shift` pixels to the right, which cancels the median disparity.
    """
    images = [imagecodecs.jpeg8_decode(jpeg) for jpeg in jpegs]
    height, width = images[0].shape[:2]
    offset = int(np.clip(round(shift), -(width // 2), width // 2))
    shorter_edge, max_source_size = min(height, width), min(height, width - abs(offset))
    # An image is upsampled only if it is smaller than the crop.
    scaled_shorter_edge = min(np.exp(rng.uniform(*np.log(shorter_edge_range))), shorter_edge)
    source_size = min(round(crop_size * shorter_edge / scaled_shorter_edge), max_source_size)
    top = rng.integers(height - source_size + 1)
    left = rng.integers(width - abs(offset) - source_size + 1) + max(-offset, 0)
    lefts = [left] * (len(images) - 1) + [left + offset]
    squares = [image[top : top + source_size, x : x + source_size] for image, x in zip(images, lefts, strict=True)]
    crops = np.stack([resize(square, (crop_size, crop_size)) for square in squares])
    return crops[:, :, ::-1] if rng.random() < 0.5 else crops
