"""The return value of `remove`."""

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import InitVar, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal, get_args

import numpy as np

from reflect_jax.errors import DroppedMetadataWarning, FileError
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.imaging.pixels import convert_dtype, drop_alpha
from reflect_jax.imaging.resizing import limit_size, resize_to_float_rgb
from reflect_jax.media.formats import is_video
from reflect_jax.media.masks import read_mask
from reflect_jax.media.metadata import MetadataPolicy
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import Source, has_embedded_video
from reflect_jax.media.writing import check_path_is_not_raw, save_photo

MAX_STRENGTH = 2.0
COMPARISON_SHORTER_EDGE = 1600
DETECTION_THRESHOLD = 2 / 255
"""A correction that changes no value by this much is invisible, and counts as no reflection."""

Layer = Literal["transmission", "reflection", "comparison"]


def check_strength(strength: float) -> None:
    """Raises `ValueError` for a strength outside [0, `MAX_STRENGTH`]."""
    if not 0 <= strength <= MAX_STRENGTH:
        raise ValueError(f"strength must be between 0 and {MAX_STRENGTH:g}, not {strength}")


def check_path_is_replaceable(path: Path) -> None:
    """Raises `FileError` if `path` is a motion photo, whose video no result contains, or a camera's raw file."""
    check_path_is_not_raw(path)
    if path.is_file() and not is_video(path) and has_embedded_video(path):
        raise FileError(path, "overwriting it would destroy its embedded video; choose another output path")


@dataclass(frozen=True, eq=False)
class Result:
    """A photo, the correction that a method predicted for it, and the resulting layers."""

    photo: Photo = field(repr=False)
    correction: Correction = field(repr=False)
    strength: float
    mask: np.ndarray | None = field(repr=False)
    """Per-pixel weights of the correction: uint8, with the photo's height and width. None means all 255."""
    views: int
    """The number of views that the method used."""
    note: str | None
    """Why views were skipped or did not help, if so."""
    _blended: np.ndarray = field(repr=False)
    """The method's input: float32 sRGB at the inference resolution."""
    _compute_stages: Callable[[], dict[str, np.ndarray]] = field(repr=False)
    _corrected: InitVar[np.ndarray | None] = None
    """The correction applied to the photo's sRGB pixels, if an accelerator has computed that."""
    transmission: np.ndarray = field(init=False, repr=False)
    """The photo without its reflection, in display orientation, with the photo's shape, dtype and encoding."""

    def __post_init__(self, corrected: np.ndarray | None) -> None:
        check_strength(self.strength)
        if corrected is None:
            corrected = apply_correction(self.photo.srgb_pixels, self.correction, self.strength, self.mask)
        object.__setattr__(self, "transmission", self.photo.restore_encoding(corrected))

    def __getstate__(self) -> dict[str, Any]:
        """Omits the method, whose weights are on a device."""
        return vars(self) | {"_compute_stages": _reject_stages}

    @property
    def reflection_probability(self) -> float | None:
        """ClearNet's probability that the photo has a reflection, from the photo alone. None for other methods."""
        return self.correction.reflection_probability

    @functools.cached_property
    def reflection(self) -> np.ndarray:
        """The photo minus the transmission, subtracted in sRGB, with the photo's shape, dtype, encoding and alpha."""
        reflection = self.photo.srgb_pixels.copy()
        color = drop_alpha(reflection)
        color -= np.minimum(color, drop_alpha(self.get_layer("transmission").srgb_pixels))
        return self.photo.restore_encoding(reflection)

    @property
    def comparison(self) -> np.ndarray:
        """The photo and the transmission in one image, each downsampled to a shorter edge of at most 1600 pixels."""
        images = [limit_size(image, COMPARISON_SHORTER_EDGE) for image in (self.photo.pixels, self.transmission)]
        height, width = images[0].shape[:2]
        return np.concatenate(images, axis=0 if width > 2 * height else 1)

    @functools.cached_property
    def has_reflection(self) -> bool:
        """Whether the method found a reflection. `strength` and `mask` do not affect this."""
        change = apply_correction(self._blended, self.correction) - self._blended
        return bool(np.abs(change).max() >= DETECTION_THRESHOLD)

    @functools.cached_property
    def stages(self) -> dict[str, np.ndarray]:
        """Intermediate images from `photo` to `result`, as uint8 sRGB at the inference resolution. Reruns inference."""
        images = self._compute_stages()
        height, width = self._blended.shape[:2]
        images["result"] = resize_to_float_rgb(self.get_layer("transmission").srgb_pixels, (height, width))
        return {name: convert_dtype(image, np.uint8) for name, image in images.items()}

    def get_layer(self, layer: Layer) -> Photo:
        """The pixels of `layer`, with the photo's metadata. Only the transmission has its raw samples and gain map."""
        if layer not in get_args(Layer):
            raise ValueError(f"unknown layer {layer!r}; choose from {', '.join(get_args(Layer))}")
        if layer == "transmission":
            return replace(self.photo, pixels=self.transmission)
        return Photo(getattr(self, layer), self.photo.metadata)

    def with_mask(self, mask: Source | None) -> "Result":
        """The same correction under another mask, without rerunning inference."""
        return replace(self, mask=None if mask is None else read_mask(mask).resize_to_photo(self.photo))

    def with_strength(self, strength: float) -> "Result":
        """The same correction at another strength, without rerunning inference."""
        return replace(self, strength=strength)

    def preview(self, short_side: int) -> "Result":
        """The same correction on the photo downsampled to a shorter edge of at most `short_side` pixels."""
        if not short_side >= 1:
            raise ValueError(f"short_side must be at least 1 pixel, not {short_side}")
        photo = Photo(limit_size(self.photo.pixels, short_side), self.photo.metadata)
        mask = None if self.mask is None else limit_size(self.mask, short_side)
        correction = self.correction.resize_detail((len(photo.pixels), photo.pixels.shape[1]))
        return replace(self, photo=photo, correction=correction, mask=mask)

    def save(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        layer: Layer = "transmission",
        *,
        format: str | None = None,
        overwrite: bool = False,
        strip_metadata: bool = False,
        jpeg_quality: int | None = None,
    ) -> None:
        """Writes `layer` with the photo's metadata, in the format that the suffix of `path` selects.

        `path` may be a binary file object, which needs a `format` such as "jpg" or "png".
        The reflection and the comparison never carry a location. With `strip_metadata`, only the color description
        and the resolution are kept. Anything else that the file cannot keep is named in a `DroppedMetadataWarning`.
        `jpeg_quality` is from 1 to 100; the default is 95, or the source's quality if that is higher.
        """
        if isinstance(path, str | os.PathLike) == bool(format):
            raise ValueError('a file object needs a format, such as format="png", and a path takes none')
        stream = None
        if not isinstance(path, str | os.PathLike):
            stream, path = path, f"<stream>.{format}"
        options: dict[str, Any] = {"strip_metadata": strip_metadata, "jpeg_quality": jpeg_quality, "stream": stream}
        dropped = write_layer(self, layer, Path(path), overwrite=overwrite, **options)
        if dropped:
            warnings.warn(f"{path}: {dropped}", DroppedMetadataWarning, stacklevel=2)

    def save_stages(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes `stages` into the directory `folder` as numbered PNG files."""
        for index, (name, image) in enumerate(self.stages.items()):
            save_photo(Photo(image), Path(folder, f"{index}_{name}.png"), overwrite=overwrite, as_result=True)


def select_metadata_policy(layer: Layer, strip_metadata: bool) -> MetadataPolicy:
    """Only the transmission keeps a location: a reflection can show the photographer, and comparisons are shared."""
    return "color_only" if strip_metadata else "all" if layer == "transmission" else "no_location"


def _reject_stages() -> dict[str, np.ndarray]:
    raise ValueError("a pickled result cannot rerun its method; read `stages` before pickling to keep them")


def write_layer(
    result: Result,
    layer: Layer,
    path: Path,
    *,
    overwrite: bool = False,
    strip_metadata: bool = False,
    jpeg_quality: int | None = None,
    stream: BinaryIO | None = None,
) -> str | None:
    """`Result.save` for worker threads: returns the line on dropped metadata instead of issuing a warning."""
    if overwrite:
        check_path_is_replaceable(path)
    policy = select_metadata_policy(layer, strip_metadata)
    return save_photo(
        result.get_layer(layer),
        path,
        overwrite=overwrite,
        as_result=True,
        keep=policy,
        jpeg_quality=jpeg_quality,
        stream=stream,
    )
