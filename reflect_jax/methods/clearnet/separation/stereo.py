"""Flows between rectified views, whose disparities are often too large and discontinuous for optical flow."""

import cv2
import numpy as np
import scipy.ndimage

from reflect_jax.imaging.flow import compute_norm, compute_valid_mask, warp_replicate_border
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.methods.clearnet.separation.correlation import SEARCH_RADIUS
from reflect_jax.methods.clearnet.separation.mesh import refine_flow
from reflect_jax.methods.clearnet.separation.motions import Motions, compute_gradient_error, score_second_motion

MAX_DISPARITY_FRACTION = 0.25
# In pixels. A match this close to the reflection's disparity has probably matched the reflection.
MIN_LAYER_DISTANCE = 4
BLOCK_SIZE = 5


def is_rectified(blended: np.ndarray, motions: Motions) -> bool:
    """Returns whether horizontal matches explain the view about as well as unconstrained optical flow does."""
    limit = MAX_DISPARITY_FRACTION * blended.shape[1]
    flow, valid_mask = _match_rows(blended, motions.image, -limit, limit)
    if valid_mask.mean() < 0.4:
        return False
    errors = [compute_gradient_error(blended, motions.image, x, 1)[valid_mask].mean() for x in (flow, motions.dense)]
    return bool(errors[0] < 1.25 * errors[1] and np.median(np.abs(motions.transmission[..., 1])) < 1)


def match_transmission(source: np.ndarray, target: np.ndarray, motions: Motions) -> tuple[np.ndarray, np.ndarray]:
    """Returns the transmission's flow, and the mask of reliable matches. Other pixels copy the nearest match."""
    transmission_dx, reflection_dx = (np.median(x[..., 0]) for x in (motions.transmission, motions.reflection))
    limit, direction = MAX_DISPARITY_FRACTION * source.shape[1], 1 if transmission_dx > reflection_dx else -1
    flow, valid_mask = _match_rows(source, target, -limit, limit)
    valid_mask &= compute_norm(flow - motions.reflection) > MIN_LAYER_DISTANCE
    # Where the reflection dominates, search again among the disparities on the transmission's side of it.
    bounds = np.clip(reflection_dx + direction * MIN_LAYER_DISTANCE, -limit, limit), direction * limit
    one_sided_flow, one_sided_mask = _match_rows(source, target, min(bounds), max(bounds))
    flow, valid_mask = np.where(valid_mask, flow, one_sided_flow), valid_mask | one_sided_mask
    indices = scipy.ndimage.distance_transform_edt(~valid_mask[..., 0], return_distances=False, return_indices=True)
    return flow[*indices], valid_mask


def match_layers(blended: np.ndarray, motions: Motions) -> tuple[Motions, np.ndarray]:
    """Returns `motions` with a new reflection flow and the transmission's disparities as `dense`, and their mask."""
    flow, valid_mask = match_transmission(blended, motions.image, motions)
    zero_flow = np.zeros_like(flow)
    scores = score_second_motion(blended, motions.image, flow, valid_mask, zero_flow).sum((0, 1))
    shift = 2 * (np.array(np.unravel_index(scores.argmax(), scores.shape)[::-1], np.float32) - SEARCH_RADIUS)
    reflection = refine_flow(blended, motions.image, zero_flow + shift, zero_flow)
    motions = motions._replace(reflection=reflection, planar=zero_flow)
    source = _remove_common_edges(blended, warp_replicate_border(motions.image, reflection))
    target = _remove_common_edges(motions.image, warp_replicate_border(blended, -reflection))
    flow, valid_mask = match_transmission(source, target, motions)
    return motions._replace(dense=flow), valid_mask


def _remove_common_edges(image: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Subtracts the minmod of both images' horizontal gradients, which estimates the layer that is aligned in them."""
    first, second = (np.diff(x, axis=1, prepend=x[:, :1]) for x in (image, other))
    common = np.cumsum(np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), 0)), 1)
    return image - common + cv2.blur(common, (31, 1))


def _match_rows(source: np.ndarray, target: np.ndarray, min_dx: float, max_dx: float) -> tuple[np.ndarray, np.ndarray]:
    """Runs semi-global block matching. Returns a horizontal flow, and the mask of the left-right consistent matches."""
    disparity_count = 16 * int((max_dx - min_dx) / 16 + 1)
    # The count is rounded up, so the range is extended at the end that is farther from zero.
    min_disparity = int(-max_dx) if abs(max_dx) <= abs(min_dx) else int(-min_dx) - disparity_count
    penalty = 24 * BLOCK_SIZE**2
    matcher = cv2.StereoSGBM.create(
        min_disparity,
        disparity_count,
        BLOCK_SIZE,
        P1=penalty,
        P2=8 * penalty,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=5,
        speckleWindowSize=100,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    )
    # OpenCV skips the columns in which part of the range is outside the image.
    margin = max(min_disparity + disparity_count, -min_disparity)
    images = (np.pad(convert_dtype(x, np.uint8), ((0, 0), (margin, margin), (0, 0)), "edge") for x in (source, target))
    disparity = matcher.compute(*images)[:, margin:-margin, None].astype(np.float32) / 16
    flow = np.dstack([-disparity, np.zeros_like(disparity)])
    return flow, (disparity >= min_disparity) & compute_valid_mask(flow)
