"""Removal with more than two views, through the API and the commands."""

import json
import shutil
import warnings
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import reflect_jax
from reflect_jax import samples
from reflect_jax.errors import BundledWeightsWarning, SkippedViewWarning
from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.metrics import psnr, tone_matched_psnr
from reflect_jax.imaging.pixels import GAMMA, convert_dtype, to_float
from reflect_jax.imaging.resizing import resize, resize_to_float_rgb
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.clearnet.method import ClearNetMethod
from reflect_jax.methods.registry import load_method
from reflect_jax.storage.weights import load_weights, save_weights
from reflect_jax.views import MAX_CANDIDATE_VIEWS

SHAPE = (480, 640)
TRANSMISSION, REFLECTION = (
    resize_to_float_rgb(load_photo(samples.PHOTOS / name).pixels, SHAPE) for name in ("coffee.jpg", "astronaut.jpg")
)
TARGET = convert_dtype(TRANSMISSION, np.uint8)


def create_frame(step):
    linear = np.roll(TRANSMISSION, step, 0) ** GAMMA + 0.3 * np.roll(REFLECTION, 16 * step, 1) ** 4
    return convert_dtype(linear ** (1 / GAMMA), np.uint8)


REFERENCE, *FRAMES = map(create_frame, (0, 1, -1, 2, -2))


@pytest.fixture
def received_views(monkeypatch):
    """Replaces ClearNet's inference by a constant offset, and collects the auxiliary views of each call."""
    calls = []

    def predict_correction(self, blended, auxiliary_views):
        calls.append(auxiliary_views)
        return Correction(np.zeros_like(blended), np.full_like(blended, -0.02 * len(auxiliary_views)))

    monkeypatch.setattr(ClearNetMethod, "predict_correction", predict_correction)
    return calls


def test_psnr_rises_with_view_count():
    results = [reflect_jax.remove(REFERENCE, FRAMES[:count]) for count in (0, 1, 4)]
    assert [result.views for result in results] == [1, 2, 5]
    one, two, five = (tone_matched_psnr(result.transmission, TARGET) for result in results)
    assert one < two < five and five > one + 3
    preview = results[2].preview(240).transmission
    assert psnr(preview, resize(results[2].transmission, preview.shape[:2])) > 35


def test_swap_layers_keeps_the_reflection():
    layers = [np.diff(x.astype(float), axis=1).ravel() for x in (TARGET, REFERENCE.astype(float) - TARGET)]
    actual = reflect_jax.remove(REFERENCE, FRAMES[2:], swap_layers=True).transmission.astype(float)
    transmission_gain, reflection_gain = np.linalg.lstsq(np.transpose(layers), np.diff(actual, axis=1).ravel())[0]
    assert reflection_gain > 2 * transmission_gain


def test_clipped_lamp_is_filled_with_detail_from_other_views():
    centers = [(250, 200), (420, 190), (400, 330), (230, 340)]
    photo, *frames = (cv2.circle(TARGET.copy(), center, 30, (255, 255, 255), -1) for center in centers)
    actual = reflect_jax.remove(photo, frames).transmission
    assert (
        psnr(actual[160:240, 210:290], TARGET[160:240, 210:290])
        > psnr(photo[160:240, 210:290], TARGET[160:240, 210:290]) + 10
    )


def test_frames_of_another_size_crop_and_tone_are_used():
    frames = [
        convert_dtype(to_float(resize(frame[60:-60, 40:-40], (270, 420))) ** 0.8, np.uint8) for frame in FRAMES[2:]
    ]
    one, three = (reflect_jax.remove(REFERENCE, views).transmission[60:-60, 40:-40] for views in (None, frames))
    assert tone_matched_psnr(three, TARGET[60:-60, 40:-40]) > tone_matched_psnr(one, TARGET[60:-60, 40:-40]) + 1.5


@pytest.mark.parametrize(("second", "cause"), [(None, "there is no second view"), (samples.SAMPLE, ".*no parallax")])
def test_swap_layers_rejects_one_view(second, cause):
    with pytest.raises(ValueError, match=f"swapping the layers needs two views, but {cause}"):
        reflect_jax.remove(samples.SAMPLE, second, swap_layers=True)


def test_unusable_frames_are_named_and_skipped(received_views):
    with pytest.warns(SkippedViewWarning, match="frame 3 shows another scene.*; frame 4 has no parallax.*three views"):
        reflect_jax.remove(REFERENCE, [FRAMES[0], samples.PHOTOS / "rocket.jpg", REFERENCE, FRAMES[1]])
    np.testing.assert_array_equal([view.full_pixels for view in received_views[0]], FRAMES[:2])


def test_long_burst_is_subsampled_and_its_useful_frames_are_selected(received_views):
    frames = ["unread.jpg"] * (2 * MAX_CANDIDATE_VIEWS - 1)
    frames[::2] = [REFERENCE] * (MAX_CANDIDATE_VIEWS - 6) + [FRAMES[0]] * 2 + FRAMES
    with warnings.catch_warnings(action="error"):
        assert reflect_jax.remove(REFERENCE, frames).views == 5
    np.testing.assert_array_equal([view.full_pixels for view in received_views[0]], FRAMES)


def test_two_view_method_skips_further_frames():
    with pytest.warns(SkippedViewWarning, match="takes no third view, so two views were used"):
        reflect_jax.remove(REFERENCE, FRAMES, method="wgan")


def test_commands_take_a_burst_by_name_or_directory(received_views, cli, tmp_path):
    paths = [tmp_path / "blended/a.png", *(tmp_path / f"second/a/{index}.png" for index in (0, 1, 3, 4))]
    for path, pixels in zip([*paths, tmp_path / "transmission/a.png"], [REFERENCE, *FRAMES, TARGET], strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path)
    expected = reflect_jax.remove(REFERENCE, FRAMES).transmission
    assert cli("remove", "--burst", *paths, "-o", "clean.png").exit_code == 0
    np.testing.assert_array_equal(Image.open("clean.png"), expected)
    assert json.loads(cli("evaluate", ".", "--format", "json").stdout)[0]["psnr"] == psnr(expected, TARGET)
    assert "at least two photos" in cli("remove", "--burst", "blended").output
    shutil.copy(paths[0], "second/a/2.png")
    # The second run must not take the first one's result for a frame.
    for options in ([], ["--overwrite"]):
        assert cli("remove", "--burst", "second/a", *options).exit_code == 0
        np.testing.assert_array_equal(Image.open("second/a/2_clean.png"), expected)


def test_weight_file_with_only_a_fusion_network_runs_bundled_clearnet(received_views, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures/formats/weights/version_5.safetensors"
    save_weights(load_weights(fixture, names=["fusion"]), tmp_path / "weights.safetensors")
    with pytest.warns(BundledWeightsWarning, match="holds no clearnet network"):
        reflect_jax.remove(REFERENCE, weights=tmp_path)
        method = load_method("clearnet", tmp_path)
    assert method.predictor.module_kwargs == load_method("clearnet").predictor.module_kwargs
