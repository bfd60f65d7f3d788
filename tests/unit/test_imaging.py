"""Metrics, corrections, resizing and alignment."""

import cv2
import numpy as np
import pytest
import skimage.metrics
from hypothesis import given
from hypothesis import strategies as st

from reflect_jax.imaging import metrics
from reflect_jax.imaging.alignment import estimate_alignment, estimate_checked_alignment
from reflect_jax.imaging.correction import Correction, apply_correction
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize, select_resolution_bucket

seeds = st.integers(0, 2**32 - 1)


@given(seeds, st.integers(7, 40), st.integers(7, 40), st.sampled_from([np.uint8, np.uint16]))
def test_metrics_match_scikit_image(seed, height, width, dtype):
    rng = np.random.default_rng(seed)
    target = rng.random((height, width, 3))
    image, target = convert_dtype(target + rng.normal(0, 0.1, target.shape), dtype), convert_dtype(target, dtype)
    expected = skimage.metrics.structural_similarity(image, target, channel_axis=2, data_range=np.iinfo(dtype).max)
    assert metrics.ssim(image, target) == pytest.approx(expected, abs=1e-5)
    expected = skimage.metrics.peak_signal_noise_ratio(target, image)
    assert metrics.psnr(image, target) == pytest.approx(expected, abs=1e-4)


def test_tone_matched_psnr_is_invariant_to_gain_and_offset(scene):
    target = to_float(scene)
    noisy = target + np.random.default_rng(0).normal(0, 0.05, target.shape)
    rescaled = noisy * [0.5, 0.7, 0.9] + 0.05
    assert metrics.tone_matched_psnr(rescaled, target) == pytest.approx(metrics.tone_matched_psnr(noisy, target))
    assert metrics.tone_matched_psnr(0.5 * target, target) == metrics.MAX_PSNR
    assert np.isfinite(metrics.tone_matched_psnr(0 * target, target))


@given(seeds, st.integers(12, 900), st.integers(16, 900), st.floats(0, 2))
def test_banded_correction_equals_full_upsampling(seed, height, width, strength):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(0, 256, (height, width, 3), np.uint8)
    correction = Correction(*rng.normal(0, 0.2, (2, 12, 16, 3)).astype(np.float32))
    gain, offset = (strength * cv2.resize(values, (width, height)) for values in correction[:2])
    expected = (pixels * (1 + gain) + 255 * offset).clip(0, 255)
    assert np.abs(apply_correction(pixels, correction, strength) - expected).max() < 0.55


@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(), (1,), (2,), (3,), (4,)]),
    st.sampled_from([np.uint8, np.uint16, np.float16, np.float32, np.float64]),
)
def test_strength_zero_returns_any_layout_unchanged(seed, height, width, channels, dtype):
    rng = np.random.default_rng(seed)
    pixels = rng.random((height, width, *channels))
    pixels = pixels.astype(dtype) if np.issubdtype(dtype, np.floating) else convert_dtype(pixels, dtype)
    result = apply_correction(pixels, Correction(*rng.normal(size=(2, 8, 8, 3))), 0)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, pixels, atol=1e-6, rtol=1e-6)
    # Strength 0 returns a copy, so a zero correction is needed to exercise the banded path for each layout.
    result = apply_correction(pixels, Correction(*np.zeros((2, 8, 8, 3))))
    assert result.dtype == dtype
    np.testing.assert_allclose(result, pixels, atol=1e-6, rtol=1e-6)


def test_all_sizes_map_to_eleven_buckets():
    sizes = np.random.default_rng(0).integers(1, 20000, (3000, 2))
    buckets = {select_resolution_bucket(height, width, 512 * 384, 16) for height, width in sizes}
    assert len(buckets) == 11
    assert all(h % 16 == w % 16 == 0 and 0.9 < h * w / (512 * 384) < 1.1 for h, w in buckets)


def test_resize_does_not_alias_when_one_axis_is_upsampled():
    stripes = np.tile(np.array([0, 0, 255], np.uint8), (4, 3000))
    assert np.ptp(resize(stripes, (16, 300))) <= 2


@given(seeds)
def test_suppress_halos_preserves_result_at_inference_resolution(seed):
    rng = np.random.default_rng(seed)
    blended = rng.random((12, 16, 3), np.float32)
    correction = Correction(*rng.normal(0, 0.2, (2, 12, 16, 3)).astype(np.float32))
    expected = apply_correction(blended, correction)
    np.testing.assert_allclose(apply_correction(blended, correction.suppress_halos(blended)), expected, atol=1e-5)


def test_suppress_halos_removes_reflection_edges_and_keeps_transmission_edges():
    target = np.full((256, 256, 3), 0.3, np.float32)
    target[:, 201:] = 0.6
    blended = target + cv2.circle(np.zeros_like(target), (90, 130), 50, (0.3, 0.3, 0.3), -1)
    downsampled = resize(blended, (32, 32))
    exact_correction = Correction.from_prediction(resize(target, (32, 32)), downsampled)
    assert np.abs(apply_correction(blended, exact_correction) - target).max() > 0.1
    assert np.abs(apply_correction(blended, exact_correction.suppress_halos(downsampled)) - target).max() < 0.02


@pytest.mark.parametrize("shift", [(-44, 0), (70, 0), (30, 36)])
def test_flow_recovers_large_shift_of_periodic_pattern(shift):
    rng = np.random.default_rng(0)
    tile = cv2.resize(rng.random((5, 5), np.float32), (20, 20), interpolation=cv2.INTER_CUBIC)
    pattern = 180 * np.tile(tile, (12, 16)) + cv2.resize(40 * rng.random((120, 160), np.float32), (320, 240))
    blended = cv2.cvtColor(cv2.convertScaleAbs(pattern), cv2.COLOR_GRAY2RGB)
    flow = estimate_alignment(blended, np.roll(blended, shift, (1, 0))).flow
    assert np.abs(flow[60:-60, 80:-80] - shift).max() < 1


@pytest.mark.parametrize("shape", [(1, 1), (8, 8), (16, 16), (24, 24), (12, 64), (16, 400), (400, 16), (32, 2000)])
def test_alignment_of_small_identical_images_is_identity(shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    alignment = estimate_alignment(image, image)
    np.testing.assert_allclose(alignment.flow, np.zeros((*shape, 2)), atol=0.1)
    np.testing.assert_allclose(alignment.homography, np.eye(3), atol=0.1)
    assert isinstance(estimate_checked_alignment(image, image), str)


def test_alignment_finds_translation_at_16_pixels():
    texture = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 6, 3), np.uint8), (24, 24))
    flow = estimate_alignment(texture[4:20, 4:20], texture[4:20, 3:19]).flow
    np.testing.assert_allclose(np.median(flow, (0, 1)), (1, 0), atol=0.3)
