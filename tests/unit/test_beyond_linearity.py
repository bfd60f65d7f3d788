import json
import shutil

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import reflect_jax
from reflect_jax import samples
from reflect_jax.imaging.metrics import psnr
from reflect_jax.media.reading import is_result, load_photo
from reflect_jax.methods.beyond_linearity.blending import (
    REFLECTION_TYPES,
    apply_defocus,
    apply_ghosting,
    apply_kernels,
    blend,
)
from reflect_jax.methods.beyond_linearity.rmnet_recipe import compute_loss_terms
from reflect_jax.methods.beyond_linearity.synnet_recipe import (
    ImageHistoryBuffer,
    compute_smoothness_loss,
    query_history_buffer,
)
from reflect_jax.methods.beyond_linearity.synthesis import get_reflection_type_weights

pytestmark = pytest.mark.usefixtures("disable_compiler_optimizations")

NOISE = np.random.default_rng(0).random((64, 64, 3), np.float32)


@given(st.floats(1, 10, width=32))
def test_defocus_matches_opencv_gaussian(sigma):
    radius = int(np.ceil(2 * sigma))
    expected, interior = cv2.GaussianBlur(NOISE, (2 * radius + 1,) * 2, sigma), (slice(radius, -radius),) * 2
    np.testing.assert_allclose(jax.jit(apply_defocus)(NOISE, sigma)[interior], expected[interior], atol=1e-5)


def test_ghosting_blends_shifted_crops_and_resizes_overlap():
    expected = cv2.resize(0.7 * NOISE[5:, 9:] + 0.3 * NOISE[:-5, :-9], (64, 64))
    actual = apply_ghosting(NOISE, 0.7, jnp.array([5.0, 9.0]))
    np.testing.assert_allclose(actual[1:-1, 1:-1], expected[1:-1, 1:-1], atol=1e-4)


def test_apply_kernels_samples_types_with_paper_frequencies():
    images = np.broadcast_to(NOISE[:16, :16], (2000, 16, 16, 3))
    actual, type_indices = apply_kernels(
        images, jax.random.split(jax.random.key(0), 2000), get_reflection_type_weights()
    )
    np.testing.assert_allclose(
        np.bincount(type_indices) / 2000, np.divide(list(REFLECTION_TYPES.values()), 8.47), atol=0.03
    )
    np.testing.assert_array_equal((actual == images).all((1, 2, 3)), type_indices == 0)


def test_history_buffer_fills_then_swaps_half():
    empty, fakes = ImageHistoryBuffer(jnp.zeros(50, int), jnp.array(0)), jnp.arange(1, 451)
    buffer, replayed = query_history_buffer(empty, fakes, jax.random.split(jax.random.key(0), 450))
    assert (replayed[:50] == fakes[:50]).all() and (replayed <= fakes).all() and buffer.images.all()
    assert 0.4 < (replayed[50:] != fakes[50:]).mean() < 0.6


def test_smoothness_loss_is_mean_squared_difference():
    assert compute_smoothness_loss(jnp.broadcast_to(0.1 * jnp.arange(5)[:, None], (1, 5, 5, 3))) == pytest.approx(0.01)


def test_real_pair_has_no_reflection_or_mask_loss():
    actual = dict.fromkeys(("transmission", "reflection", "mask"), NOISE[None])
    target = {name: value + 0.1 for name, value in actual.items()} | {"blended": NOISE[None]}
    synthetic, real = (
        compute_loss_terms(actual, target | {"captured": np.array([flag])}, lambda images: images)
        for flag in (False, True)
    )
    assert (synthetic["reflection"], synthetic["mask"]) == pytest.approx((0.2, 0.1), abs=1e-4)
    assert (real["reflection"], real["mask"], real["transmission"]) == (0, 0, synthetic["transmission"])


def test_rmnet_improves_psnr_and_skips_second_view():
    with pytest.warns(UserWarning, match="takes no second view"):
        result = reflect_jax.remove(samples.SAMPLE, samples.SAMPLE_SECOND, method="rmnet")
    target = load_photo(samples.PAIRS / "transmission" / "coffee.jpg").pixels
    assert psnr(result.transmission, target) > psnr(result.photo.pixels, target)
    assert list(result.stages) == ["photo", "reflection", "mask", "result"]


@pytest.mark.parametrize("blend_mode", ["synnet", "linear"])
def test_synthesize_writes_consistent_pairs_that_evaluate_reads(blend_mode, cli, tmp_path):
    assert (
        cli("synthesize", samples.PHOTOS, "-o", "pairs", "--count", 3, "--size", 64, "--blend", blend_mode).exit_code
        == 0
    )
    names = ("blended", "transmission", "reflection", "mask")
    blended, *layers = (load_photo(tmp_path / "pairs" / name / "000002.png").pixels / 255 for name in names)
    np.testing.assert_allclose(blend(*layers), blended, atol=2 / 255)
    assert (np.ptp(layers[2]) > 0) == (blend_mode == "synnet") and 0.5 < layers[2].mean() < 0.9
    assert not is_result(tmp_path / "pairs" / "blended" / "000002.png")
    assert json.loads(cli("evaluate", "pairs", "--method", "rmnet", "--format", "json").stdout)[0]["pairs"] == 3


def test_synthetic_pair_depends_on_seed_and_not_on_count(tmp_path):
    def synthesize_second_pair(name, **options):
        reflect_jax.synthesize(samples.PHOTOS, tmp_path / name, size=64, blend="linear", kind="ghosting", **options)
        return (tmp_path / name / "blended" / "000001.png").read_bytes()

    assert (
        synthesize_second_pair("a", count=2)
        == synthesize_second_pair("b", count=9)
        != synthesize_second_pair("c", count=2, seed=1)
    )
    assert {pair["kind"] for pair in json.loads((tmp_path / "b" / "pairs.json").read_text())["pairs"]} == {"ghosting"}
    with pytest.raises(FileExistsError):
        synthesize_second_pair("a", count=2)


def test_synthesize_reports_unreadable_photo_and_requires_two_readable(cli, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "bad.jpg").write_text("no photo")
    command = "synthesize", "in", "-o", "pairs", "--count", 4, "--size", 64, "--blend", "linear"
    shutil.copy(samples.SAMPLE, tmp_path / "in" / "a.jpg")
    assert "needs two readable photos" in cli(*command).output
    shutil.copy(samples.SAMPLE_SECOND, tmp_path / "in" / "b.jpg")
    outcome = cli(*command)
    assert outcome.exit_code == 0 and "bad.jpg" in outcome.output
