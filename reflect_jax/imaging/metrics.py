"""Full-reference image metrics. Both images have the same shape, and any dtype that `imaging.pixels` supports."""

import math
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np

from reflect_jax.imaging.pixels import drop_alpha, to_float

MAX_PSNR = 100.0
SSIM_WINDOW_SIZE = 7
LMSE_STRIDE = 10


def psnr(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the PSNR in dB. Identical images score `MAX_PSNR`, so that means stay finite."""
    return _mse_to_psnr(mse(image, target))


def mse(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the mean squared error on the [0, 1] scale."""
    return float(np.mean([np.square(x - y).mean() for x, y in _iterate_channels(image, target)]))


def tone_matched_psnr(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the PSNR after a least-squares gain and offset per channel, so it is invariant to global darkening."""
    errors = []
    for x, y in _iterate_channels(image, target):
        centered = x - x.mean()
        gain = (centered * y).mean() / max(np.square(centered).mean(), 1e-12)
        errors.append(np.square(gain * centered + y.mean() - y).mean())
    return _mse_to_psnr(float(np.mean(errors)))


def ssim(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the mean SSIM over the channels, with a uniform 7x7 window and sample variances."""
    if min(target.shape[:2]) < SSIM_WINDOW_SIZE:
        raise ValueError(f"SSIM needs a height and width of at least {SSIM_WINDOW_SIZE}, not {target.shape[:2]}")
    margin, bessel_correction = SSIM_WINDOW_SIZE // 2, SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    c1, c2 = 0.01**2, 0.03**2

    def box_filter(channel: np.ndarray) -> np.ndarray:
        return cv2.blur(channel, (SSIM_WINDOW_SIZE, SSIM_WINDOW_SIZE))[margin:-margin, margin:-margin]

    scores = []
    for x, y in _iterate_channels(image, target):
        mean_x, mean_y = box_filter(x), box_filter(y)
        product, squares = mean_x * mean_y, mean_x**2 + mean_y**2
        covariance = bessel_correction * (box_filter(x * y) - product)
        variances = bessel_correction * (box_filter(x * x + y * y) - squares)
        scores.append(np.mean((2 * product + c1) * (2 * covariance + c2) / (squares + c1) / (variances + c2)))
    return float(np.mean(scores))


def ncc(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the normalized cross-correlation over all pixels and channels, or 0 if an image is constant."""
    moments = [[z.mean() for z in (x, y, x * x, y * y, x * y)] for x, y in _iterate_channels(image, target)]
    mean_x, mean_y, mean_xx, mean_yy, mean_xy = np.mean(moments, 0)
    variances = mean_xx - mean_x**2, mean_yy - mean_y**2
    return float((mean_xy - mean_x * mean_y) / math.sqrt(math.prod(variances))) if min(variances) > 1e-12 else 0.0


def lmse(image: np.ndarray, target: np.ndarray) -> float:
    """Returns the local mean squared error of Grosse et al., in [0, 1].

    Each channel of `image` gets a least-squares gain in each 20x20 window, at a stride of 10. The squared errors are
    summed and divided by the target's energy in those windows. An image under 20 pixels gets smaller windows.
    """
    stride = max(min(LMSE_STRIDE, min(target.shape[:2]) // 2), 1)

    def sum_windows(values: np.ndarray) -> np.ndarray:
        corners = cv2.integral(values)[::stride, ::stride]
        return corners[2:, 2:] - corners[:-2, 2:] - corners[2:, :-2] + corners[:-2, :-2]

    error = energy = 0.0
    for x, y in _iterate_channels(image, target):
        xx, xy, yy = sum_windows(x * x), sum_windows(x * y), sum_windows(y * y)
        error += (yy - np.divide(xy * xy, xx, out=np.zeros_like(xx), where=xx > 1e-7)).clip(0).sum()
        energy += yy.sum()
    return float(error / energy) if energy else 0.0


def normalize_min_max(images: Any) -> Any:
    """Rescales each float (height, width, channels) image to span [0, 1], as the stereo paper does before scoring."""
    low, high = images.min((-3, -2, -1), keepdims=True), images.max((-3, -2, -1), keepdims=True)
    return (images - low) / (high - low).clip(1e-6)


def _iterate_channels(image: np.ndarray, target: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields corresponding color channels as float64, one pair at a time to bound memory."""
    image, target = drop_alpha(image), drop_alpha(target)
    if image.shape != target.shape:
        raise ValueError(f"the image has shape {image.shape}, but the ground truth has shape {target.shape}")
    for channel in range(target.shape[2]):
        x, y = (to_float(pixels[..., channel]).astype(np.float64) for pixels in (image, target))
        yield x, y


def _mse_to_psnr(squared_error: float) -> float:
    return -10 * math.log10(max(squared_error, 10 ** (-MAX_PSNR / 10)))
