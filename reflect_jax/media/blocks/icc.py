"""ICC profiles: measuring their tone curve, and creating one from another kind of color description."""

import functools
import struct
from collections.abc import Sequence

import imagecodecs
import numpy as np

CURVE_INPUTS = np.linspace(0, 1, 1024)
"""The encoded values at which a tone curve is sampled."""

_HEADER_SIZE = 128


def matches_pixels(profile: bytes, is_gray: bool) -> bool:
    """Whether the profile's color space is that of gray or of RGB pixels."""
    return profile[16:20] == (b"GRAY" if is_gray else b"RGB ")


def read_cicp(profile: bytes) -> tuple[int, int] | None:
    """The ITU-T H.273 primaries and transfer codes in the profile's `cicp` tag."""
    for signature, offset, _ in _read_tag_table(profile):
        if signature == b"cicp" and offset + 12 <= len(profile):
            return profile[offset + 8], profile[offset + 9]
    return None


def add_cicp(profile: bytes, cicp: tuple[int, int]) -> bytes:
    """Adds a `cicp` tag, by which ICC 4.4 identifies PQ and HLG."""
    tags = _read_tag_table(profile)
    body = profile[_HEADER_SIZE + 4 + 12 * len(tags) :] + bytes(-len(profile) % 4)
    tags = [(signature, offset + 12, size) for signature, offset, size in tags]
    tags.append((b"cicp", _HEADER_SIZE + 4 + 12 * (len(tags) + 1) + len(body), 12))
    table = len(tags).to_bytes(4) + b"".join(struct.pack(">4sII", *tag) for tag in tags)
    content = profile[4:_HEADER_SIZE] + table + body + b"cicp" + bytes([0, 0, 0, 0, *cicp, 0, 1])
    return (len(content) + 4).to_bytes(4) + content


@functools.lru_cache(maxsize=16)
def measure_curve(profile: bytes) -> np.ndarray | None:
    """The linear intensity of neutral grays at `CURVE_INPUTS`, or None for an unusable profile."""
    is_gray = matches_pixels(profile, is_gray=True)
    ramp = CURVE_INPUTS.astype(np.float32)[None]
    try:
        linear = imagecodecs.cms_transform(
            ramp if is_gray else np.dstack([ramp] * 3),
            profile,
            imagecodecs.cms_profile("linearrgb"),
            colorspace="gray" if is_gray else "rgb",
            outcolorspace="rgb",
        )
    except (imagecodecs.CmsError, ValueError):
        return None
    return linear[0, :, 1]


def create_profile(curve: np.ndarray, chromaticities: Sequence[float], is_gray: bool) -> bytes:
    """A profile with `curve` at `CURVE_INPUTS`. `chromaticities` is x and y of white, red, green and blue."""
    table = np.rint(curve.clip(0, 1) * 65535).astype(np.uint16)
    if is_gray:
        return imagecodecs.cms_profile("gray", whitepoint=chromaticities[:2], transferfunction=table)
    return imagecodecs.cms_profile(
        "rgb", whitepoint=chromaticities[:2], primaries=chromaticities[2:], transferfunction=table
    )


def _read_tag_table(profile: bytes) -> list[tuple[bytes, int, int]]:
    table = profile[_HEADER_SIZE + 4 :][: 12 * int.from_bytes(profile[_HEADER_SIZE : _HEADER_SIZE + 4])]
    return list(struct.iter_unpack(">4sII", table[: len(table) // 12 * 12]))
