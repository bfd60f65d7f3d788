"""NumPy operations on images and on flow fields, which are (height, width, 2) displacements as (dx, dy)."""

import cv2
import numpy as np


def create_pixel_grid(image: np.ndarray) -> np.ndarray:
    """Returns the (x, y) coordinates of each pixel."""
    height, width = image.shape[:2]
    return cv2.merge(np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)))


def warp_by_flow(image: np.ndarray, flow: np.ndarray, border: int = cv2.BORDER_CONSTANT) -> np.ndarray:
    """Backward-warps `image` with bicubic interpolation. By default, pixels that map outside it are zero."""
    return cv2.remap(image, create_pixel_grid(flow) + flow, None, cv2.INTER_CUBIC, borderMode=border)


def warp_replicate_border(image: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Like `warp_by_flow`, but pixels that map outside `image` take the nearest border value."""
    return warp_by_flow(image, flow, cv2.BORDER_REPLICATE)


def compose_flows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the flow that applies `first` and then `second`."""
    return first + warp_replicate_border(second, first)


def invert_flow(flow: np.ndarray) -> np.ndarray:
    """Returns the backward flow, by fixed-point iteration. It is approximate at discontinuities."""
    inverse = -flow
    for _ in range(3):
        inverse = -cv2.remap(
            flow, create_pixel_grid(flow) + inverse, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE
        )
    return inverse


def convert_homography_to_flow(homography: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Returns the displacement that `homography` applies to each pixel of `image`."""
    grid = create_pixel_grid(image)
    return cv2.perspectiveTransform(grid, homography) - grid


def compute_valid_mask(flow: np.ndarray) -> np.ndarray:
    """Returns a (height, width, 1) mask of the pixels that `flow` maps inside the image."""
    height, width = flow.shape[:2]
    return (
        cv2.inRange(create_pixel_grid(flow) + flow, np.zeros(2), np.array([width - 1.0, height - 1.0]))[..., None] > 0
    )


def dot_channels(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the dot product along the last axis, which is kept with size 1."""
    products = first * second
    # A matrix product is several times faster than a sum over a short last axis.
    return (products.reshape(-1, products.shape[-1]) @ np.ones(products.shape[-1], products.dtype)).reshape(
        *products.shape[:-1], 1
    )


def compute_norm(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(dot_channels(vectors, vectors))


def gaussian_blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)


def downsample_area(image: np.ndarray, factor: int) -> np.ndarray:
    """Averages blocks of `factor` x `factor` pixels."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA).reshape(height, width, -1)


def downsample_mask(mask: np.ndarray, factor: int) -> np.ndarray:
    """Downsamples `mask`. A block is set only if all of its pixels are."""
    return downsample_area(mask.astype(np.float32), factor) > 0.99


def compute_gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the central differences along x and y."""
    return cv2.Sobel(image, -1, 1, 0, ksize=1, scale=0.5), cv2.Sobel(image, -1, 0, 1, ksize=1, scale=0.5)


def compute_smoothed_gradients(image: np.ndarray) -> np.ndarray:
    """Returns the x and y gradients of the slightly blurred RGB image, as six channels."""
    return cv2.merge(compute_gradients(gaussian_blur(image, 0.7)))
