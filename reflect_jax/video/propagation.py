"""Corrections for every frame of a video, from predictions on keyframes.

The reflection moves differently from the transmission, but both share the camera's shake. So its motion between two
keyframes is the camera motion, tracked from frame to frame, plus a steady drift. The drift is measured by optical
flow between the two predicted reflections.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from reflect_jax.imaging.alignment import estimate_dense_flow
from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.flow import (
    compose_flows,
    convert_homography_to_flow,
    create_pixel_grid,
    gaussian_blur,
    warp_replicate_border,
)
from reflect_jax.imaging.pixels import GAMMA, convert_dtype
from reflect_jax.video.tracking import convert_to_gray, estimate_frame_motion

type Predictor = Callable[[np.ndarray], Correction]

MAX_KEYFRAME_INTERVAL = 8
KEYFRAMES_PER_SECOND = 4
HISTORY_WEIGHT = 0.6
"""The weight of the earlier keyframes' running average in a keyframe's correction."""
_HISTORY_SIGMA = 6
MAX_MEAN_STEP = 0.35 / 255
"""The largest change of the correction's mean from one frame to the next."""
# The bounds on the factor that enforces `MAX_MEAN_STEP`.
_FACTOR_RANGE = (0.25, 1.5)
_BORDER_WIDTH, _OUTSIDE_WEIGHT = 8, 0.01


@dataclass(frozen=True)
class _Frame:
    blended: np.ndarray
    homography: np.ndarray
    """From the coordinates of the previous keyframe to this frame's."""


@dataclass(frozen=True)
class _Keyframe:
    gain: np.ndarray
    offset: np.ndarray
    reflection: np.ndarray
    """The predicted reflection as uint8 RGB, for optical flow."""


def select_keyframe_interval(frame_rate: float) -> int:
    """Returns the number of frames from one keyframe to the next."""
    return int(np.clip(round(frame_rate / KEYFRAMES_PER_SECOND), 1, MAX_KEYFRAME_INTERVAL))


def propagate_corrections(
    images: Iterable[np.ndarray], predict: Predictor, interval: int
) -> Iterator[tuple[np.ndarray, Correction]]:
    """Yields each of `images` (float32 sRGB, of one size) with its correction, reading at most `interval` + 1 ahead.

    The first and last frame of each shot are keyframes, and nothing carries over a cut.
    """
    keyframe, previous_mean = None, None
    for frames, is_shot_start in _split_segments(images, interval):
        if is_shot_start or keyframe is None:
            keyframe, previous_mean = _predict_keyframe(frames[0].blended, predict), None
            corrections = [Correction(keyframe.gain, keyframe.offset)]
        else:
            corrections, keyframe = _interpolate_segment(keyframe, frames, predict)
        for frame, correction in zip(frames, corrections, strict=True):
            correction, previous_mean = _limit_mean_step(frame.blended, correction, previous_mean)
            yield frame.blended, correction


def _split_segments(images: Iterable[np.ndarray], interval: int) -> Iterator[tuple[list[_Frame], bool]]:
    """Yields runs of frames that end in a keyframe, and whether the run is the first frame of a shot."""
    frames: list[_Frame] = []
    previous_gray = None
    for image in images:
        gray = convert_to_gray(image)
        motion = None if previous_gray is None else estimate_frame_motion(previous_gray, gray)
        previous_gray = gray
        if motion is None or motion.is_cut:
            if frames:
                yield frames, False
            yield [_Frame(image, np.eye(3))], True
            frames = []
            continue
        frames.append(_Frame(image, motion.homography @ (frames[-1].homography if frames else np.eye(3))))
        if len(frames) == interval:
            yield frames, False
            frames = []
    if frames:
        yield frames, False


def _predict_keyframe(blended: np.ndarray, predict: Predictor) -> _Keyframe:
    correction = predict(blended)
    gain, offset = (cv2.resize(values, blended.shape[1::-1]) for values in (correction.gain, correction.offset))
    transmission = (blended * (1 + gain) + offset).clip(0, 1)
    # In linear light, the reflection does not depend on the brightness of the transmission.
    reflection = (blended**GAMMA - transmission**GAMMA).clip(0) ** (1 / GAMMA)
    return _Keyframe(gain, offset, convert_dtype(reflection, np.uint8))


def _interpolate_segment(
    start: _Keyframe, frames: list[_Frame], predict: Predictor
) -> tuple[list[Correction], _Keyframe]:
    """Returns the corrections of `frames`, and the keyframe for the last of them."""
    end, end_homography = _predict_keyframe(frames[-1].blended, predict), frames[-1].homography
    backward_drift = _estimate_drift(end, start, np.linalg.inv(end_homography))
    forward_drift = _estimate_drift(start, end, end_homography)

    grid, coverage = create_pixel_grid(end.gain), _create_coverage_mask(end.gain)

    def warp_keyframe(
        keyframe: _Keyframe, homography: np.ndarray, drift: np.ndarray, weight: float
    ) -> tuple[list[np.ndarray], np.ndarray]:
        coordinates = cv2.transform(grid, homography[:2]) + drift
        maps = [_sample_bilinear(values, coordinates) for values in (keyframe.gain, keyframe.offset)]
        # `cv2.blendLinear` adds 1e-5 to the sum of the weights, so they are scaled to make that negligible.
        return maps, 1000 * weight * _sample_bilinear(coverage, coordinates)

    # Only low frequencies are averaged over time: repeated warping would blur the edges in the correction.
    (history_gain, history_offset), _ = warp_keyframe(start, np.linalg.inv(end_homography), backward_drift, 1)
    difference = (history_gain - end.gain) * frames[-1].blended + history_offset - end.offset
    end = replace(end, offset=end.offset + HISTORY_WEIGHT * gaussian_blur(difference, _HISTORY_SIGMA))

    def blend_keyframes(frame: _Frame, progress: float) -> Correction:
        to_start, remainder = np.linalg.inv(frame.homography), 1 - progress
        start_maps, start_weights = warp_keyframe(start, to_start, progress * backward_drift, remainder)
        end_maps, end_weights = warp_keyframe(end, end_homography @ to_start, remainder * forward_drift, progress)
        pairs = zip(start_maps, end_maps, strict=True)
        gain, offset = (cv2.blendLinear(first, second, start_weights, end_weights) for first, second in pairs)
        return Correction(gain, offset)

    corrections = [blend_keyframes(frame, index / len(frames)) for index, frame in enumerate(frames[:-1], start=1)]
    return [*corrections, Correction(end.gain, end.offset)], end


def _estimate_drift(source: _Keyframe, target: _Keyframe, homography: np.ndarray) -> np.ndarray:
    """Returns the reflection's flow from `source` to `target`, minus the flow of the camera's `homography`."""
    camera_flow = convert_homography_to_flow(homography, source.reflection)
    aligned = warp_replicate_border(target.reflection, camera_flow)
    residual_flow = estimate_dense_flow(source.reflection, aligned, is_prealigned=True)
    return compose_flows(residual_flow, camera_flow) - camera_flow


def _create_coverage_mask(image: np.ndarray) -> np.ndarray:
    """Returns weights that fade out at the border, so that a point outside one keyframe is taken from the other."""
    interior = np.pad(np.ones((len(image) - 2, image.shape[1] - 2), np.uint8), 1)
    return (cv2.distanceTransform(interior, cv2.DIST_L1, 3) / _BORDER_WIDTH).clip(_OUTSIDE_WEIGHT, 1)


def _sample_bilinear(image: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    return cv2.remap(image, coordinates, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _limit_mean_step(
    blended: np.ndarray, correction: Correction, previous_mean: float | None
) -> tuple[Correction, float]:
    """Scales `correction` so that its mean is within `MAX_MEAN_STEP` of `previous_mean`. Also returns the new mean."""
    mean = float(((blended * (1 + correction.gain) + correction.offset).clip(0, 1) - blended).mean())
    if previous_mean is None or abs(mean - previous_mean) <= MAX_MEAN_STEP or not mean:
        return correction, mean
    target = np.clip(mean, previous_mean - MAX_MEAN_STEP, previous_mean + MAX_MEAN_STEP)
    factor = float(np.clip(target / mean, *_FACTOR_RANGE))
    return Correction(factor * correction.gain, factor * correction.offset), factor * mean
