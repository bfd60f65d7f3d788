"""Camera raw files, through the optional rawpy. LibRaw demosaics them, and `sensor` renders them."""

import io
import struct
from dataclasses import replace
from itertools import islice
from typing import Any

import cv2
import numpy as np
from PIL.ExifTags import Base as Tag

from reflect_jax.media.blocks.boxes import iterate_boxes
from reflect_jax.media.blocks.ifd import IfdReader
from reflect_jax.media.blocks.jpeg_stream import FileData
from reflect_jax.media.codecs import dng, raw_metadata
from reflect_jax.media.codecs.common import Frame, create_damage_error
from reflect_jax.media.formats import import_rawpy
from reflect_jax.media.photo import check_size
from reflect_jax.media.sensor import XYZ_TO_SRGB, SensorImage, render_samples, select_exposure

_EXIF_ORIENTATIONS = (1, 2, 4, 3, 5, 8, 6, 7)  # Indexed by LibRaw's flip code.
_RAF_EXTENT_OFFSET = 100
_MAX_IFD_COUNT = 64
_MIN_ZERO_RUN_SIZE = 4096
_MIN_MATRIX_ENTRY = 0.125  # LibRaw's threshold for a valid embedded matrix.


def decode(data: bytes, with_second_view: bool) -> list[Frame]:
    """The frame's pixels are a rendering of its `sensor` image."""
    rawpy = import_rawpy()
    is_dng = dng.is_dng(data)
    if _find_declared_end(data) > len(data):
        raise create_damage_error("the sensor data extends past the end of the file")
    try:
        with rawpy.imread(io.BytesIO(data)) as raw:
            sizes = raw.sizes
            check_size(sizes.height, sizes.width)
            if raw.num_colors != 1 and (raw.num_colors, raw.color_desc[:3]) != (3, b"RGB"):
                raise ValueError(f"a sensor with the colors {raw.color_desc.decode()} is not supported; export a TIFF")
            raw.unpack()
            _check_sensor_data(raw, data)
            white_balance = _select_white_balance(raw)
            xyz_to_camera, camera_to_srgb = _select_matrices(raw, is_dng)
            samples = _demosaic(raw, white_balance, is_dng)
    except rawpy.LibRawFileUnsupportedError:
        raise ValueError("not a raw format or camera that LibRaw supports; convert it to DNG or TIFF") from None
    except rawpy.LibRawError as error:
        cause = error.args[0].decode() if isinstance(error.args[0], bytes) else error
        raise create_damage_error(f"LibRaw: {cause}") from None
    matrix = camera_to_srgb * select_exposure(samples, white_balance, camera_to_srgb)
    metadata = raw_metadata.read_metadata(data)
    if is_dng:
        color_tags, geometry_tags, dropped = dng.read_tags(data)
        metadata = replace(metadata, dropped=(*metadata.dropped, *dropped))
    else:
        color_tags = dng.create_color_tags(xyz_to_camera, white_balance, raw_metadata.get_camera_name(metadata))
        geometry_tags = dng.create_crop_tags(*_get_crop(sizes, samples.size // 3))
    if sizes.pixel_aspect != 1:  # LibRaw has resampled the image to square pixels.
        geometry_tags = {}
    rendering = render_samples(samples, white_balance, matrix)
    orientation = _EXIF_ORIENTATIONS[sizes.flip & 7]
    sensor = SensorImage(samples, rendering, white_balance, matrix, orientation, color_tags, geometry_tags)
    return [Frame(rendering, metadata, is_oriented=True, sensor=sensor)]


def read_exif(data: FileData) -> FileData:
    """A DNG's first IFD is EXIF's IFD0. No other raw format can be a result."""
    return data


def _find_declared_end(data: bytes) -> int:
    """The offset at which the container says that its image data ends, or 0 if it does not say."""
    if data.startswith(b"FUJIFILM"):
        return sum(struct.unpack_from(">2I", data, _RAF_EXTENT_OFFSET))
    if data.startswith(b"ftyp", 4):
        return max((end for box_type, _, end in iterate_boxes(data) if box_type == b"mdat"), default=0)
    reader, end = IfdReader(data), 0
    offsets = [reader.root_offset]
    for offset in islice(offsets, _MAX_IFD_COUNT):
        entries = reader.read_ifd(offset)
        offsets += filter(None, (*reader.read_integers(entries, Tag.SubIFDs), reader.read_next_offset(offset)))
        for tags in ((Tag.StripOffsets, Tag.StripByteCounts), (Tag.TileOffsets, Tag.TileByteCounts)):
            extents = zip(*(reader.read_integers(entries, tag) for tag in tags), strict=False)
            # Some cameras overstate the size of the last strip by its padding.
            end = max([end, *(start + size - size // 64 for start, size in extents)])
    return end


def _check_sensor_data(raw: Any, data: bytes) -> None:
    """Raises for two kinds of incomplete file that LibRaw decodes without an error."""
    rawpy = import_rawpy()
    if raw.raw_type != rawpy.RawType.Flat:
        return
    if not any(data[-_MIN_ZERO_RUN_SIZE:]) and not raw.raw_image_visible[-2:].any():
        raise create_damage_error("part of the sensor data is zero-filled")
    if data.startswith(b"IIU"):  # RW2 states no reliable size. It is complete if appended bytes change no sample.
        with rawpy.imread(io.BytesIO(data + bytes(range(256)) * 256)) as padded:
            if not np.array_equal(raw.raw_image_visible, padded.raw_image_visible):
                raise create_damage_error("the sensor data extends past the end of the file")


def _select_white_balance(raw: Any) -> np.ndarray:
    """The multipliers as shot, or else those for daylight, scaled so that the smallest is 1."""
    for multipliers in (raw.camera_whitebalance[:3], raw.daylight_whitebalance[:3]):
        if raw.num_colors == 3 and min(multipliers) > 0:
            return np.divide(multipliers, min(multipliers))
    return np.ones(3)


def _select_matrices(raw: Any, is_dng: bool) -> tuple[np.ndarray, np.ndarray]:
    """The matrices from XYZ to camera RGB, and from white-balanced camera RGB to sRGB, as LibRaw selects them."""
    xyz_to_camera, embedded = raw.rgb_xyz_matrix[:3].astype(float), raw.color_matrix[:, :3].astype(float)
    has_embedded = raw.num_colors == 3 and embedded[0, 0] > _MIN_MATRIX_ENTRY
    if raw.num_colors == 3 and xyz_to_camera.any() and not (is_dng and has_embedded):
        srgb_to_camera = xyz_to_camera @ np.linalg.inv(XYZ_TO_SRGB)
        return xyz_to_camera, np.linalg.inv(srgb_to_camera / srgb_to_camera.sum(axis=1, keepdims=True))
    camera_to_srgb = embedded if has_embedded else np.eye(3)
    daylight = np.array(raw.daylight_whitebalance[:3])
    return np.linalg.inv(camera_to_srgb * (daylight if daylight.all() else 1)) @ XYZ_TO_SRGB, camera_to_srgb


def _demosaic(raw: Any, white_balance: np.ndarray, is_dng: bool) -> np.ndarray:
    """Linear camera RGB in display orientation. The white balance guides the interpolation, and is then undone."""
    rawpy = import_rawpy()
    multipliers = white_balance if raw.raw_type == rawpy.RawType.Flat else np.ones(3)
    samples = raw.postprocess(
        output_color=rawpy.ColorSpace.raw,
        output_bps=16,
        gamma=(1, 1),
        no_auto_bright=True,
        user_wb=multipliers[[0, 1, 2, 1]].tolist(),
        highlight_mode=rawpy.HighlightMode.Ignore,  # Scales by the largest multiplier, so that no channel clips.
        # A DNG states its white level. Other cameras often clip below the one that LibRaw assumes.
        **({"adjust_maximum_thr": 0} if is_dng else {}),
    )
    if samples.shape[2] == 1:
        return samples.repeat(3, axis=2)
    return cv2.transform(samples, np.diag(multipliers.max() / multipliers), dst=samples)


def _get_crop(sizes: Any, pixel_count: int) -> tuple[int, int, int, int]:
    """The left, top, width and height of the camera's own crop within the demosaiced image, or zeros."""
    left, top = sizes.crop_left_margin - sizes.left_margin, sizes.crop_top_margin - sizes.top_margin
    is_inside = 0 <= left <= sizes.width - sizes.crop_width and 0 <= top <= sizes.height - sizes.crop_height
    is_resampled = pixel_count != sizes.width * sizes.height
    return (left, top, sizes.crop_width, sizes.crop_height) if is_inside and not is_resampled else (0, 0, 0, 0)
