"""Conversion between a video's YCbCr planes and the upright sRGB images that the methods work on."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.color import HLG, PQ
from reflect_jax.media.orientation import apply_orientation, revert_orientation
from reflect_jax.media.tone_mapping import map_hdr_to_srgb, map_srgb_to_hdr

if TYPE_CHECKING:
    import av

type Planes = list[np.ndarray]
"""Y, Cb and Cr as stored: uint8 or uint16, not rotated, with any chroma subsampling."""

# The red and blue luma weights of the ITU-T H.273 matrix codes.
_BT601_WEIGHTS, _BT709_WEIGHTS = (0.299, 0.114), (0.2126, 0.0722)
_LUMA_WEIGHTS = {1: _BT709_WEIGHTS, 5: _BT601_WEIGHTS, 6: _BT601_WEIGHTS, 7: (0.212, 0.087), 9: (0.2627, 0.0593)}
FULL_RANGE = 2


def get_planes(frame: "av.VideoFrame") -> Planes:
    """Returns views of the planes of a planar YCbCr frame, without row padding."""
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits == 8 else np.uint16)
    return [
        np.ndarray((plane.height, plane.width), dtype, memoryview(plane), strides=(plane.line_size, dtype.itemsize))
        for plane in frame.planes
    ]


@dataclass(frozen=True)
class FrameFormat:
    """How a video's frames are stored. The color fields are ITU-T H.273 codes."""

    width: int
    height: int
    pixel_format: str
    bit_depth: int
    color_range: int
    matrix: int
    primaries: int
    transfer: int
    orientation: int
    """The EXIF orientation that is equivalent to the display matrix."""
    sample_aspect_ratio: float

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (HLG, PQ)

    @property
    def display_shape(self) -> tuple[int, int]:
        """The upright (height, width), in square pixels."""
        return self._transpose_shape((self.height, round(self.width * self.sample_aspect_ratio)))

    def convert_to_srgb(self, planes: Planes, shape: tuple[int, int]) -> np.ndarray:
        """Returns the upright frame at (height, width) `shape` as float32 sRGB in [0, 1]. HDR is tone-mapped."""
        matrix, origin = self._get_encoding()
        levels = cv2.subtract(self._resize_planes(planes, self._transpose_shape(shape)), (*origin, 0))  # type: ignore[call-overload]
        image = cv2.transform(levels, np.linalg.inv(matrix)).clip(0, 1)
        return apply_orientation(map_hdr_to_srgb(image, self.transfer) if self.is_hdr else image, self.orientation)

    def apply_correction(
        self, planes: Planes, blended: np.ndarray, correction: Correction, weights: np.ndarray | None = None
    ) -> Planes:
        """Applies the correction of `blended`, which is `convert_to_srgb(planes)` at the correction's size.

        The full-resolution frame is never converted to RGB, so a zero correction changes no sample. Each plane gets
        the luma gain, and the offset that reproduces the corrected image at low resolution.
        `weights` is float32 with the shape of the luma plane, and scales the change.
        """
        corrected = (blended * (1 + correction.gain) + correction.offset).clip(0, 1)
        if self.is_hdr:
            blended, corrected = (map_srgb_to_hdr(image, self.transfer) for image in (blended, corrected))
        matrix, origin = self._get_encoding()
        gain = revert_orientation(cv2.transform(correction.gain, matrix[:1] / matrix[0].sum()), self.orientation)
        change, levels = (
            cv2.split(revert_orientation(cv2.transform(image, matrix), self.orientation))
            for image in (corrected - blended, blended)
        )
        results = []
        for index, plane in enumerate(planes):
            size = plane.shape[::-1]
            offset = change[index] - gain * (levels[index] + origin[index])
            delta = cv2.multiply(cv2.resize(gain, size), plane, dtype=cv2.CV_32F)
            delta += cv2.resize(offset, size)
            if weights is not None:
                delta = cv2.multiply(delta, weights if index == 0 else cv2.resize(weights, size))
            result = cv2.add(delta, plane, dtype=cv2.CV_8U if self.bit_depth == 8 else cv2.CV_16U)
            results.append(result if self.bit_depth == 8 else result.clip(max=2**self.bit_depth - 1, out=result))
        return results

    def subtract_planes(self, minuend: Planes, subtrahend: Planes) -> Planes:
        """Returns the planes of the difference image, in which equal samples are black."""
        origin = self._get_encoding()[1]
        return [
            (first.astype(np.float32) - second + level)
            .clip(level if index == 0 else 0, 2**self.bit_depth - 1)
            .astype(first.dtype)
            for index, (first, second, level) in enumerate(zip(minuend, subtrahend, origin, strict=True))
        ]

    def _transpose_shape(self, shape: tuple[int, int]) -> tuple[int, int]:
        """Converts a shape between the stored and the display orientation."""
        return (shape[1], shape[0]) if self.orientation >= 5 else shape

    @staticmethod
    def _resize_planes(planes: Planes, shape: tuple[int, int]) -> np.ndarray:
        return cv2.merge([resize(plane, shape) for plane in planes]).astype(np.float32)

    def _get_encoding(self) -> tuple[np.ndarray, list[float]]:
        """Returns `matrix` and `origin` such that the stored levels are `matrix @ rgb + origin`."""
        # Players assume BT.709 for untagged HD video, and BT.601 for SD.
        is_hd = max(self.width, self.height) >= 1280
        red, blue = _LUMA_WEIGHTS.get(self.matrix, _BT709_WEIGHTS if is_hd else _BT601_WEIGHTS)
        luma, identity = np.array([red, 1 - red - blue, blue]), np.eye(3)
        matrix = np.stack([luma, (identity[2] - luma) / (2 - 2 * blue), (identity[0] - luma) / (2 - 2 * red)])
        step = 2.0 ** (self.bit_depth - 8)
        if self.color_range == FULL_RANGE:
            return matrix * (2**self.bit_depth - 1), [0.0, 128 * step, 128 * step]
        return matrix * np.array([[219], [224], [224]]) * step, [16 * step, 128 * step, 128 * step]
