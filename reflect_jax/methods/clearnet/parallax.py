"""ClearNet's multi-view input: composites of the aligned auxiliary views, and their residuals to the reference."""

from collections.abc import Sequence

import cv2
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from reflect_jax.imaging.alignment import estimate_alignment, warp_by_homography
from reflect_jax.imaging.flow import warp_by_flow
from reflect_jax.methods.interface import MAX_VIEWS

COMPOSITES = ("mean_by_flow", "mean_by_homography", "minimum_by_flow", "minimum_by_homography")
WARP_CHANNELS = 4 * len(COMPOSITES)
# Scales the residuals, which are small, to the range of the network's other inputs.
RESIDUAL_SCALE = 4


def merge_views(
    reference: UInt8[np.ndarray, "h w 3"], auxiliary_views: Sequence[np.ndarray]
) -> UInt8[np.ndarray, "h w 16"]:
    """Returns the `COMPOSITES` of any number of views, as RGBA images in the reference view's coordinates.

    Each view is warped by its dense flow and by its homography. A reflection is additive, so the minimum over
    the views is closest to the transmission. Alpha is zero where no auxiliary view covers a pixel. Elsewhere it is
    255 in the mean composites, and proportional to the number of covering views in the minimum composites.
    """
    if not auxiliary_views:
        return np.zeros((*reference.shape[:2], WARP_CHANNELS), np.uint8)
    views = [(cv2.cvtColor(view, cv2.COLOR_RGB2RGBA), estimate_alignment(reference, view)) for view in auxiliary_views]
    by_flow = [warp_by_flow(rgba, alignment.flow) for rgba, alignment in views]
    by_homography = [warp_by_homography(rgba, alignment.homography) for rgba, alignment in views]
    means, minimums = zip(*(_compute_composites(reference, warped) for warped in (by_flow, by_homography)), strict=True)
    return np.dstack([*means, *minimums])


def compute_parallax_features(
    blended: Float[Array, "n h w 3"], composites: UInt8[Array, "n h w 16"]
) -> Float[Array, "n h w 16"]:
    """Returns each composite's scaled residual to `blended`, and its alpha. All-zero composites give zeros."""
    rgba = composites.reshape(*blended.shape[:-1], -1, 4) / 255
    residual = RESIDUAL_SCALE * (rgba[..., :3] - blended[..., None, :])
    return jnp.concatenate([residual * (rgba[..., 3:] > 0), rgba[..., 3:]], -1).reshape(composites.shape)


def estimate_exposure_gain(reference: np.ndarray, view: np.ndarray) -> np.ndarray:
    """Returns the per-channel gain that matches a warped RGBA `view` to the reference's exposure and white balance."""
    reference, view = reference[::6, ::6], view[::6, ::6]
    valid_mask = (view[..., 3] == 255) & (reference.max(-1) < 250) & (reference.min(-1) > 15)
    if valid_mask.sum() <= 20:
        return np.ones(3)
    return np.median(reference[valid_mask] / view[valid_mask, :3].clip(1), 0).clip(0.5, 2)


def _compute_composites(reference: np.ndarray, warped_views: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean of the RGBA `warped_views`, and the minimum over them and `reference`."""
    total = np.zeros((*reference.shape[:2], 4), np.float32)
    minimum = cv2.cvtColor(reference, cv2.COLOR_RGB2RGBA)
    for view in warped_views:
        valid_mask = (view[..., 3] == 255).astype(np.uint8)
        view = cv2.transform(view, np.diag([*estimate_exposure_gain(reference, view), 1]))
        cv2.accumulate(view, total, valid_mask)
        cv2.copyTo(cv2.min(minimum, view), valid_mask, minimum)
    view_count = total[..., 3:] / 255
    minimum[..., 3:] = view_count * (255 // (MAX_VIEWS - 1))
    return cv2.convertScaleAbs(total / np.maximum(view_count, 1)), minimum
