"""`reflect_jax.remove` and `Result`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import reflect_jax
from reflect_jax import samples
from reflect_jax.errors import SkippedViewWarning
from reflect_jax.evaluation.layouts import list_pairs
from reflect_jax.evaluation.predictors import MethodPredictor
from reflect_jax.evaluation.scoring import predict_example, score_example, summarize_scores
from reflect_jax.imaging.metrics import psnr
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.media.reading import load_photo
from reflect_jax.media.transfer import linear_to_pq, linear_to_srgb, pq_to_linear, srgb_to_linear
from reflect_jax.methods.registry import load_method


def test_remove_improves_sample_psnr():
    target = load_photo(samples.PAIRS / "transmission" / samples.SAMPLE.name).pixels
    result = reflect_jax.remove(samples.SAMPLE)
    assert psnr(result.transmission, target) > psnr(result.photo.pixels, target) + 3


def test_grayscale_samples_improve_almost_as_much_as_their_color_versions():
    convert_to_gray, gains = partial(cv2.cvtColor, code=cv2.COLOR_RGB2GRAY), []
    for pair in list_pairs(samples.PAIRS):
        blended, target = load_photo(pair.blended).pixels, convert_to_gray(load_photo(pair.transmission).pixels)
        gray = convert_to_gray(blended)
        outputs = reflect_jax.remove(gray).transmission, convert_to_gray(reflect_jax.remove(blended).transmission)
        gains.append([psnr(output, target) - psnr(gray, target) for output in outputs])
    gray_gain, color_gain = np.mean(gains, 0)
    assert gray_gain > 0.7 * color_gain > 0
    assert reflect_jax.remove(Path(__file__).parents[1] / "fixtures/failing/grey_reflection.png").has_reflection


def test_remove_is_consistent_across_input_types(scene):
    expected = reflect_jax.remove(scene).transmission
    alpha = np.random.default_rng(0).integers(0, 256, scene.shape[:2], np.uint8)
    assert np.array_equal(reflect_jax.remove(Image.fromarray(scene)).transmission, expected)
    assert np.array_equal(reflect_jax.remove(np.dstack([scene, alpha])).transmission, np.dstack([expected, alpha]))
    for pixels in convert_dtype(scene, np.uint16), to_float(scene), scene / 255:
        result = reflect_jax.remove(pixels)
        assert result.transmission.dtype == result.reflection.dtype == pixels.dtype
        assert psnr(result.transmission, expected) > 45


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 3), (3, 9000, 3), (600, 900, 2)])
def test_remove_preserves_uniform_image_of_any_shape(shape):
    result = reflect_jax.remove(np.full(shape, 128, np.uint8))
    assert result.transmission.shape == result.reflection.shape == shape
    np.testing.assert_allclose(result.transmission.astype(int), 128, atol=1)


@pytest.mark.parametrize(
    ("transfer", "encode", "decode"), [("linear", np.asarray, np.asarray), ("pq", linear_to_pq, pq_to_linear)]
)
def test_remove_gives_srgb_result_in_source_encoding(transfer, encode, decode):
    photo = load_photo(samples.SAMPLE)
    expected = reflect_jax.remove(photo)
    pixels = convert_dtype(encode(srgb_to_linear(to_float(photo.pixels))), np.uint16)
    actual = reflect_jax.remove(replace(photo, pixels=pixels, metadata=replace(photo.metadata, transfer=transfer)))
    for name in ("transmission", "reflection"):
        layer = getattr(actual, name)
        assert layer.dtype == np.uint16
        assert psnr(linear_to_srgb(decode(to_float(layer))).clip(0, 1), getattr(expected, name)) > 45
    assert psnr(actual.stages["result"], expected.stages["result"]) > 45
    np.testing.assert_array_equal(actual.with_strength(0).transmission, pixels)


def test_has_reflection_is_independent_of_strength():
    assert reflect_jax.remove(samples.SAMPLE, strength=0).has_reflection
    assert not reflect_jax.remove(samples.PHOTOS / "rocket.jpg", strength=2).has_reflection


def test_preview_validates_size(scene):
    result = reflect_jax.remove(scene)
    assert result.preview(1).transmission.shape == (1, 2, 3)
    for short_side in (0, -1, float("nan")):
        with pytest.raises(ValueError, match="short_side must be at least 1"):
            result.preview(short_side)


def test_remove_preserves_detail_above_inference_resolution(scene):
    checkerboard = 6 * (np.indices((1600, 2400)).sum(0) % 2)[..., None]
    photo = (0.9 * cv2.resize(scene, (2400, 1600)) + checkerboard).astype(np.uint8)
    transmission = reflect_jax.remove(photo).transmission.astype(float)
    assert np.median(transmission[::2, 1::2] - transmission[::2, ::2]) >= 5


def test_strength_scales_correction(scene):
    full = reflect_jax.remove(scene)
    assert np.array_equal(full.with_strength(0).transmission, scene)
    half = reflect_jax.remove(scene, strength=0.5)
    assert half.reflection.mean() == pytest.approx(full.reflection.mean() / 2, rel=0.1)


def test_second_view_and_side_by_side_give_equal_results():
    views = [load_photo(path).pixels for path in (samples.SAMPLE, samples.SAMPLE_SECOND)]
    from_separate_views = reflect_jax.remove(*views)
    assert (from_separate_views.views, from_separate_views.note) == (2, None)
    assert not np.array_equal(from_separate_views.transmission, reflect_jax.remove(views[0]).transmission)
    from_side_by_side = reflect_jax.remove(np.hstack(views), side_by_side=True)
    assert np.array_equal(from_side_by_side.transmission, from_separate_views.transmission)


@pytest.mark.parametrize(
    ("create_second_view", "cause"),
    [
        (lambda photo: photo, "no parallax"),
        (
            lambda photo: to_float(np.pad(photo, ((4, 0), (9, 0), (0, 0)), "edge")[:-4, :-9]) * 0.9,
            "no parallax",
        ),
        (lambda photo: samples.PHOTOS / "rocket.jpg", "another scene"),
        (np.zeros_like, "another scene"),
    ],
)
def test_remove_skips_unusable_second_view_with_warning(create_second_view, cause):
    photo = load_photo(samples.SAMPLE).pixels
    with pytest.warns(SkippedViewWarning, match=cause):
        result = reflect_jax.remove(photo, create_second_view(photo))
    assert result.views == 1
    assert np.array_equal(result.transmission, reflect_jax.remove(photo).transmission)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"photo": np.full((4, 4, 3), 255.0)}, r"\[0, 1\]"),
        ({"photo": np.full((4, 4, 3), np.nan)}, r"\[0, 1\]"),
        ({"photo": np.zeros((4, 4, 3), np.int64)}, "int64"),
        ({"photo": np.zeros((3, 40, 40), np.uint8)}, "shape"),
        ({"photo": np.zeros((0, 4, 3), np.uint8)}, "shape"),
        ({"strength": float("nan")}, "strength"),
        ({"method": "magic"}, "choose from clearnet"),
        ({"weights": samples.SAMPLE}, "weight file"),
    ],
)
def test_remove_rejects_invalid_arguments(scene, arguments, message):
    with pytest.raises(ValueError, match=message):
        reflect_jax.remove(**{"photo": scene} | arguments)


def test_save_replaces_file_only_with_overwrite(tmp_path, scene):
    result, path = reflect_jax.remove(scene), tmp_path / "result.png"
    path.write_bytes(b"existing")
    with pytest.raises(FileExistsError):
        result.save(path)
    result.save(path, overwrite=True)
    assert np.array_equal(Image.open(path), result.transmission)


def test_remove_improves_real20_psnr(data):
    method = load_method("clearnet")
    row = summarize_scores(
        "real20",
        "clearnet",
        [
            score_example(predict_example(MethodPredictor(method), pair))
            for pair in list_pairs(data / "pairs" / "real20")
        ],
    )
    assert row["input_psnr"] == pytest.approx(18.98, abs=0.01)
    assert row["input_tone_matched_psnr"] == pytest.approx(21.85, abs=0.01)
    assert row["psnr"] > 22


def test_remove_preserves_cast_shadow(data):
    photo = load_photo(data / "light_fields" / "dino" / "0.jpg").pixels
    assert psnr(reflect_jax.remove(photo).transmission, photo) > 35
