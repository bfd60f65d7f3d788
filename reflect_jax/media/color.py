"""Interpreting a photo's color description, and translating it for formats that take only an ICC profile."""

from collections.abc import Callable

import imagecodecs
import numpy as np

from reflect_jax.media.blocks import exif, icc
from reflect_jax.media.metadata import Metadata
from reflect_jax.media.transfer import Transfer, bt709_to_linear, pq_to_linear, srgb_to_linear

# Codes of ITU-T H.273.
BT709_PRIMARIES, UNSPECIFIED = 1, 2
LINEAR, SRGB, PQ, HLG = 8, 13, 16, 18

_D65 = (0.3127, 0.3290)
_BT601 = (*_D65, 0.630, 0.340, 0.310, 0.595, 0.155, 0.070)
_P3 = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060)
_CHROMATICITIES = {
    BT709_PRIMARIES: (*_D65, 0.640, 0.330, 0.300, 0.600, 0.150, 0.060),
    4: (0.310, 0.316, 0.670, 0.330, 0.210, 0.710, 0.140, 0.080),
    5: (*_D65, 0.640, 0.330, 0.290, 0.600, 0.150, 0.060),
    6: _BT601,
    7: _BT601,
    9: (*_D65, 0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}


def _hlg_to_linear(values: np.ndarray) -> np.ndarray:
    """Scene intensity, with the reference white (a signal of 0.75) at 1."""
    intensity = np.where(values <= 0.5, values**2 / 3, (np.exp((values - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return intensity / 0.26496256


_CURVES: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    **dict.fromkeys((1, 6, 14, 15), bt709_to_linear),
    4: lambda values: values**2.2,
    5: lambda values: values**2.8,
    LINEAR: np.asarray,
    SRGB: srgb_to_linear,
    PQ: pq_to_linear,
    HLG: _hlg_to_linear,
}


def decode_transfer(values: np.ndarray, transfer: int) -> np.ndarray:
    """Linear intensity, with reference white at 1, for the transfer function with the H.273 code `transfer`."""
    return _CURVES[transfer](values)


def get_cicp(metadata: Metadata) -> tuple[int, int] | None:
    """The H.273 codes from the file or its ICC profile. None if they are absent or only state the default, sRGB."""
    for cicp in (metadata.cicp, icc.read_cicp(metadata.icc_profile or b"")):
        if cicp:
            primaries = BT709_PRIMARIES if cicp[0] == UNSPECIFIED else cicp[0]
            transfer = SRGB if cicp[1] == UNSPECIFIED else cicp[1]
            if (primaries, transfer) != (BT709_PRIMARIES, SRGB):
                return primaries, transfer
    return None


def detect_transfer(metadata: Metadata) -> Transfer | None:
    """Whether the pixels are linear or PQ. Other encodings are close enough to sRGB for the networks."""
    if cicp := get_cicp(metadata):
        return "linear" if cicp[1] == LINEAR else "pq" if cicp[1] == PQ else None
    curve = _sample_curve(metadata)
    if curve is None or curve[-1] <= 0:
        return None
    if np.allclose(curve, icc.CURVE_INPUTS, atol=0.02):
        return "linear"
    # PQ profiles without a `cicp` tag differ in white level and tone mapping, so compare the shape of the midtones.
    dark, middle = (np.interp(value, icc.CURVE_INPUTS, curve) for value in (0.25, 0.5))
    return "pq" if dark > 0 and 12 < middle / dark < 24 else None


def select_icc_profile(metadata: Metadata, is_gray: bool, *, exif_is_honored: bool = False) -> bytes | None:
    """The photo's own profile if it fits the pixels, or one equivalent to its color description. None means sRGB.

    `exif_is_honored` says that readers of the output format take Adobe RGB from EXIF.
    """
    profile, cicp = metadata.icc_profile, get_cicp(metadata)
    is_hdr = cicp is not None and cicp[1] in (PQ, HLG)
    if profile and icc.matches_pixels(profile, is_gray) and not (is_hdr and icc.read_cicp(profile) != cicp):
        return profile
    curve = _sample_curve(metadata)
    if curve is None:
        needs_profile = not exif_is_honored and not is_gray and exif.declares_adobe_rgb(metadata.exif)
        return imagecodecs.cms_profile("adobergb") if needs_profile else None
    default = _CHROMATICITIES[BT709_PRIMARIES]
    chromaticities = _CHROMATICITIES.get(cicp[0]) if cicp else metadata.chromaticities or default
    if chromaticities is None:
        return None
    # The PNG specification recommends gamma 2.2 as the fallback description of sRGB.
    has_srgb_gamma = not cicp and not profile and abs((metadata.gamma or 2.2) - 2.2) < 0.01
    if has_srgb_gamma and np.allclose(chromaticities, default, atol=1e-3):
        return None
    try:
        profile = icc.create_profile(curve, chromaticities, is_gray)
    except (imagecodecs.CmsError, ValueError):  # Degenerate chromaticities.
        return None
    return icc.add_cicp(profile, cicp) if cicp else profile


def is_expressible_as_profile(metadata: Metadata) -> bool:
    """False if the only color description is a pair of H.273 codes that `select_icc_profile` does not know."""
    cicp = get_cicp(metadata)
    return cicp is None or metadata.icc_profile is not None or (cicp[0] in _CHROMATICITIES and cicp[1] in _CURVES)


def _sample_curve(metadata: Metadata) -> np.ndarray | None:
    """The tone curve at `icc.CURVE_INPUTS`, from the description with the highest precedence."""
    if cicp := get_cicp(metadata):
        return _CURVES[cicp[1]](icc.CURVE_INPUTS) if cicp[1] in _CURVES else None
    if metadata.icc_profile:
        return icc.measure_curve(metadata.icc_profile)
    if metadata.gamma:
        return icc.CURVE_INPUTS**metadata.gamma
    return srgb_to_linear(icc.CURVE_INPUTS) if metadata.chromaticities else None
