"""The dense flows of both layers in one view, and their re-estimation from the separated layers."""

import cv2
import numpy as np

from reflect_jax.imaging.alignment import estimate_dense_flow, sample_matches
from reflect_jax.imaging.flow import (
    compose_flows,
    compute_norm,
    compute_valid_mask,
    convert_homography_to_flow,
    downsample_area,
    downsample_mask,
    invert_flow,
    warp_replicate_border,
)
from reflect_jax.imaging.pixels import convert_dtype
from reflect_jax.methods.clearnet.separation import stereo
from reflect_jax.methods.clearnet.separation.correlation import correlate_tiles, select_flow, suppress_zero_shift
from reflect_jax.methods.clearnet.separation.mesh import refine_flow
from reflect_jax.methods.clearnet.separation.motions import Motions, compute_gradient_error, has_lower_error
from reflect_jax.methods.clearnet.separation.solver import Level, ViewConstraint, delinearize, linearize
from reflect_jax.methods.clearnet.separation.spectral_shift import estimate_relative_shift

# A pixel is clipped if two of its channels reach this sRGB value.
CLIPPING_THRESHOLD = 0.98
# Added to a linear layer before it is encoded for matching, to limit the amplification of noise near black.
TRANSMISSION_BLACK_LEVEL, REFLECTION_BLACK_LEVEL = 0.01, 0.03
# A flow tracks the other layer if its distance to that is below this fraction of the distance between the layers.
LAYER_DISTANCE_FRACTION = 0.4


class ViewTracker:
    """Holds one auxiliary view at the reference view's tone, and each layer's flow into it."""

    def __init__(
        self, blended: np.ndarray, prediction: np.ndarray, pixels: np.ndarray, motions: Motions, is_pair: bool
    ):
        """`pixels` is the view before exposure matching. `is_pair` says that it is the only one, as in stereo."""
        self._blended, self.image = blended, motions.image
        self._clipped_masks = compute_clipped_mask(blended), compute_clipped_mask(pixels / np.float32(255))
        self._is_rectified = is_pair and stereo.is_rectified(blended, motions)
        self._match_mask = np.ones((*blended.shape[:2], 1), bool)
        if self._is_rectified:
            motions, self._match_mask = stereo.match_layers(blended, motions)
            self.transmission_flow = motions.dense
        else:
            motions = _untangle_flows(motions)
            self.transmission_flow = _merge_flows(
                blended, self.image, motions.transmission, motions.dense, motions.reflection
            )
            motions = motions._replace(reflection=self._select_reflection_flow(prediction, motions))
        self._motions, self.reflection_flow = motions, motions.reflection
        self._reset_clipped_flow()

    def create_constraint(self, reflection_flow: np.ndarray | None = None) -> ViewConstraint:
        """Returns the equations for the current flows, or for another `reflection_flow`."""
        flow = self.transmission_flow
        backward_flow = invert_flow(self.reflection_flow if reflection_flow is None else reflection_flow)
        relative_flow = compose_flows(flow, backward_flow)
        visible_mask = compute_valid_mask(flow) & self._match_mask
        is_clipped = warp_replicate_border(self._clipped_masks[0], relative_flow)
        is_clipped |= warp_replicate_border(self._clipped_masks[1], flow)
        valid_mask = visible_mask & (is_clipped[..., None] == 0)
        return ViewConstraint(warp_replicate_border(self.image, flow), relative_flow, visible_mask, valid_mask)

    def update(self, reflection: np.ndarray, *, rematch: bool) -> None:
        """Re-estimates the tone and both flows, given the reference view's linear `reflection`.

        Each layer is matched to the view minus the other layer. `rematch` searches again from the smooth flows,
        which can escape a local minimum. Otherwise the current flows are refined.
        """
        transmission = linearize(self._blended) - reflection
        view_reflection = warp_replicate_border(reflection, invert_flow(self.reflection_flow))
        view = linearize(self.image)
        source, target = (delinearize(x + TRANSMISSION_BLACK_LEVEL) for x in (transmission, view - view_reflection))
        if self._is_rectified and rematch:
            flow, self._match_mask = stereo.match_transmission(source, target, self._motions)
        elif rematch:
            flow = self._rematch_transmission(source, target)
        else:
            flow = refine_flow(source, target, self.transmission_flow, self.transmission_flow, 1)
        self.transmission_flow = _refine_variationally(source, target, flow)
        self._reset_clipped_flow()

        view_transmission = warp_replicate_border(transmission, invert_flow(self.transmission_flow))
        source, target = (
            delinearize(x.clip(0) + REFLECTION_BLACK_LEVEL) for x in (reflection, view - view_transmission)
        )
        if rematch:
            self.reflection_flow = self._rematch_reflection(source, target)
            expected = delinearize(transmission + warp_replicate_border(view_reflection, self.transmission_flow))
            self.image = _match_tone(self.image, self.create_constraint(), expected)
        else:
            flow = refine_flow(source, target, self.reflection_flow, self.reflection_flow, 1)
            self.reflection_flow = _refine_variationally(source, target, flow)

    def _reset_clipped_flow(self) -> None:
        """Restores the smooth flow in clipped regions, where dense flow would distort the view to match a lamp."""
        if not self._is_rectified:
            smooth_flow = self._motions.transmission
            is_clipped = self._clipped_masks[0] | warp_replicate_border(self._clipped_masks[1], smooth_flow)
            is_near = cv2.dilate(is_clipped, np.ones((5, 5), np.uint8))[..., None] > 0
            self.transmission_flow = np.where(is_near, smooth_flow, self.transmission_flow)

    def _rematch_transmission(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        smooth_flow = refine_flow(source, target, self._motions.transmission, self._motions.planar, 2)
        images = (convert_dtype(x, np.uint8) for x in (source, warp_replicate_border(target, smooth_flow)))
        dense_flow = compose_flows(estimate_dense_flow(*images, is_prealigned=True), smooth_flow)
        return _merge_flows(source, target, smooth_flow, dense_flow, self.reflection_flow)

    def _rematch_reflection(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Repeats the correlation search on the separated reflections, and keeps its flow if that fits better."""
        base_flow = _fit_planar_flow(self._motions.transmission)
        scores = correlate_tiles(source, warp_replicate_border(target, base_flow), compute_valid_mask(base_flow))
        coarse_flow = compose_flows(select_flow(suppress_zero_shift(scores), source.shape)[0], base_flow)
        flows = [refine_flow(source, target, flow, base_flow, 2) for flow in (self.reflection_flow, coarse_flow)]
        valid_mask = compute_valid_mask(flows[0]) & compute_valid_mask(flows[1])
        return min(flows, key=lambda flow: float((compute_gradient_error(source, target, flow, 1) * valid_mask).sum()))

    def _select_reflection_flow(self, prediction: np.ndarray, motions: Motions) -> np.ndarray:
        """Returns the flow from the correlation search or from the spectrum, whichever fits `prediction` better."""
        constraint = self.create_constraint(motions.reflection)
        blended, transmission, aligned = map(linearize, (self._blended, prediction, constraint.aligned))
        shift = estimate_relative_shift(blended, transmission, aligned, constraint.visible_mask)
        initial_flow = compose_flows(np.full_like(motions.planar, -shift), motions.transmission)
        spectral_flow = refine_flow(self._blended, self.image, initial_flow, motions.transmission, 2)
        level = Level(self._blended, prediction, [constraint, self.create_constraint(spectral_flow)], factor=4)
        errors = (level.compute_errors(level.prior) * level.valid_mask.all(0)).sum((1, 2, 3))
        return (motions.reflection, spectral_flow)[errors.argmin()]


def compute_clipped_mask(image: np.ndarray) -> np.ndarray:
    """Returns a dilated (height, width) uint8 mask."""
    channel_count = cv2.transform((image >= CLIPPING_THRESHOLD).astype(np.uint8), np.ones((1, 3)))
    return cv2.dilate((channel_count >= 2).astype(np.uint8), np.ones((3, 3), np.uint8))


def _fit_planar_flow(flow: np.ndarray) -> np.ndarray:
    """Returns the homography that fits most of `flow`, as a flow."""
    homography, _ = cv2.findHomography(*sample_matches(flow), cv2.LMEDS)
    return flow if homography is None else convert_homography_to_flow(homography, flow)


def _untangle_flows(motions: Motions) -> Motions:
    """Where a flow has locked on to the other layer, which is locally stronger, replaces it by its own homography."""
    flows = motions.transmission, motions.reflection
    planes = [_fit_planar_flow(flow) for flow in flows]
    radius = LAYER_DISTANCE_FRACTION * compute_norm(planes[0] - planes[1])
    transmission, reflection = (
        np.where(compute_norm(flow - other_plane) < radius, plane, flow)
        for flow, plane, other_plane in zip(flows, planes, planes[::-1], strict=True)
    )
    return motions._replace(transmission=transmission, reflection=reflection)


def _merge_flows(
    source: np.ndarray, target: np.ndarray, smooth_flow: np.ndarray, dense_flow: np.ndarray, other_flow: np.ndarray
) -> np.ndarray:
    """Returns `dense_flow` where it fits better than `smooth_flow` and does not track the layer of `other_flow`."""
    is_distinct = compute_norm(dense_flow - other_flow) > LAYER_DISTANCE_FRACTION * compute_norm(
        smooth_flow - other_flow
    )
    return np.where(is_distinct & has_lower_error(source, target, dense_flow, smooth_flow), dense_flow, smooth_flow)


def _refine_variationally(source: np.ndarray, target: np.ndarray, flow: np.ndarray) -> np.ndarray:
    images = (cv2.cvtColor(255 * image, cv2.COLOR_RGB2GRAY) for image in (source, target))
    return cv2.VariationalRefinement.create().calc(*images, flow.copy())  # type: ignore[call-overload]


def _match_tone(image: np.ndarray, constraint: ViewConstraint, expected: np.ndarray) -> np.ndarray:
    """Applies to each channel of `image` the quadratic that robustly maps `constraint.aligned` to `expected`."""
    mask = downsample_mask(constraint.valid_mask, 8)[..., 0]
    inputs, targets = (downsample_area(x, 8)[mask].T.astype(float) for x in (constraint.aligned, expected))
    channels = []
    for channel, values, differences in zip(cv2.split(image), inputs, targets - inputs, strict=True):
        basis, coefficients = np.vander(values, 3), np.zeros(3)
        for _ in range(5):
            weighted = basis.T / (1 + ((basis @ coefficients - differences) / 0.02) ** 2)
            coefficients = np.linalg.solve(weighted @ basis + 0.3 * np.eye(3), weighted @ differences)
        channels.append(channel + np.polyval(coefficients.astype(np.float32), channel))
    return cv2.merge(channels).clip(0)
