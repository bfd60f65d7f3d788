"""Registration of pairs whose ground truth has a different framing and exposure."""

import shutil

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from reflect_jax import samples
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import GAMMA, convert_dtype
from reflect_jax.imaging.registration import GLASS_TRANSMITTANCE, register_pair
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.reading import load_photo

TRANSMISSION, REFLECTION = (
    resize_to_float_rgb(load_photo(samples.PHOTOS / name).pixels, (200, 300)) for name in ("coffee.jpg", "rocket.jpg")
)


def encode_gamma(linear_image):
    return convert_dtype(linear_image ** (1 / GAMMA), np.uint8)


def warp_rigid(image, angle, dx, dy):
    matrix = cv2.getRotationMatrix2D((150, 100), angle, 1) + np.array([[0, 0, dx], [0, 0, dy]])
    return cv2.warpAffine(image, matrix, (300, 200), flags=cv2.INTER_CUBIC)


@settings(max_examples=10)
@given(st.floats(-3, 3), st.floats(-15, 15), st.floats(-15, 15), st.floats(0.55, 1))
def test_register_pair_recovers_framing_and_exposure(angle, dx, dy, exposure):
    linear_image, reflection_mask = exposure * TRANSMISSION**GAMMA, np.arange(300)[:, None] > 150
    blended = encode_gamma(GLASS_TRANSMITTANCE * linear_image + 0.3 * reflection_mask * REFLECTION**GAMMA)
    cropped, target = register_pair(blended, warp_rigid(encode_gamma(TRANSMISSION**GAMMA), angle, dx, dy))
    top, left = divmod(cv2.matchTemplate(blended, cropped, cv2.TM_SQDIFF).argmin(), 300 - cropped.shape[1] + 1)
    region = np.s_[top : top + len(cropped), left : left + cropped.shape[1]]
    assert np.array_equal(cropped, blended[region]) and cropped.size > 0.7 * blended.size
    # Two interpolations soften the finest detail, so the comparison excludes it.
    assert psnr(*(cv2.GaussianBlur(image, (0, 0), 1) for image in (target, encode_gamma(linear_image)[region]))) > 38


@pytest.mark.parametrize(
    ("blended", "target", "cause"),
    [
        (TRANSMISSION, REFLECTION, "edge correlation"),
        (TRANSMISSION, 0 * TRANSMISSION, "edge correlation"),
        (0 * TRANSMISSION + 0.5, 0 * TRANSMISSION + 0.5, "edge correlation"),
        (TRANSMISSION[:1, :1], TRANSMISSION[:1, :1], "minimum size"),
        (0.5 * TRANSMISSION, TRANSMISSION, "as bright"),
    ],
)
def test_register_pair_rejects_invalid_pair(blended, target, cause):
    with pytest.raises(ValueError, match=cause):
        register_pair(convert_dtype(blended, np.uint8), convert_dtype(target, np.uint8))


def test_align_reports_invalid_pair_and_writes_the_rest(cli, tmp_path):
    pairs = shutil.copytree(samples.PAIRS, tmp_path / "pairs")
    assert "has second views" in cli("align", pairs, "-o", "out").output
    shutil.rmtree(pairs / "second")
    shutil.copy(samples.PHOTOS / "chelsea.jpg", pairs / "transmission" / "rocket.jpg")
    run = cli("align", pairs, "-o", "out", "--size", 200)
    assert run.exit_code == 1 and "rocket.jpg: cannot register transmission" in run.output
    assert sorted(path.stem for path in tmp_path.glob("out/*/*")) == ["astronaut"] * 2 + ["coffee"] * 2
    sizes = {Image.open(tmp_path / "out" / layer / "coffee.png").size for layer in ("blended", "transmission")}
    assert len(sizes) == 1 and 190 < min(sizes.pop()) <= 200
    assert run.stderr.endswith("2 processed, 0 unchanged, 0 skipped, 1 failed\n")
    assert cli("remove", "out/blended", "-o", "results").exit_code == 0
    assert len(list(tmp_path.glob("results/*"))) == 2
    assert "is not empty" in cli("align", pairs, "-o", pairs).output
