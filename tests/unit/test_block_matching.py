import jax
import numpy as np
import pytest
from block_match import compute_error_rates
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from reflect_jax import block_match
from reflect_jax.media.listing import match_by_stem
from reflect_jax.media.reading import load_photo


def match_naively(left, right, disparity_count, block):
    """Computes the documented cost with a full cost volume, for gray uint8 images whose maximum is 255."""
    height, width = left.shape
    shift = int(np.log2(block + 1))

    def compute_gradient(view):
        windows = sliding_window_view(view.astype(int), (3, 3))
        inner = (windows * [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]]).sum((2, 3)).clip(-63, 63)
        return np.pad(inner, block // 2 + 1)

    left, right = compute_gradient(left), compute_gradient(right)
    costs = np.full((disparity_count, height, width), np.inf)
    for d in range(min(disparity_count, width)):
        errors = np.minimum(abs(left[:, d:] - right[:, : right.shape[1] - d]), (256 - 2**shift) // block)
        columns = np.minimum(np.ceil(sliding_window_view(errors, block, 0).sum(-1) / 2**shift), 255 // block)
        costs[d, :, d:] = sliding_window_view(columns, block, 1).sum(-1)
    return costs.argmin(0)


def create_views(shape, seed=0, disparity=5):
    """Creates low-contrast texture, so that not all gradients are clipped, with one pixel at 255."""
    left = np.random.default_rng(seed).integers(0, 40, shape, np.uint8)
    left[0, 0] = 255
    return left, np.roll(left, -disparity, 1)


@settings(max_examples=6, phases=[Phase.generate])
@given(st.integers(3, 40), st.integers(5, 60), st.integers(1, 70), st.sampled_from([1, 3, 7, 9, 15]))
def test_block_match_equals_naive_implementation(height, width, disparity_count, block):
    left, right = create_views((height, width))[0], create_views((height, width), seed=1)[0]
    np.testing.assert_array_equal(
        block_match(left, right, disparity_count, block), match_naively(left, right, disparity_count, block)
    )


@pytest.mark.parametrize(("shape", "disparity_count"), [((500, 400), 9), ((12, 330), 300)])
def test_multiple_bands_and_wide_range_equal_naive_implementation(shape, disparity_count):
    left, right = create_views(shape, disparity=disparity_count - 1)
    actual = np.asarray(block_match(left, right, disparity_count))
    np.testing.assert_array_equal(actual, match_naively(left, right, disparity_count, 9))
    assert (actual[:, disparity_count + 4 : -4] == disparity_count - 1).all()


def test_result_is_invariant_to_dtype_channels_batching_and_tracing():
    left, right = create_views((24, 40))
    expected = np.asarray(block_match(left, right, 8, 5))
    for convert in (lambda x: x / 255, lambda x: x.astype(np.uint16) * 257, lambda x: np.dstack([x] * 3)):
        np.testing.assert_array_equal(block_match(convert(left), convert(right), 8, 5), expected)
    batch = np.stack([left, left]), np.stack([right, left])
    np.testing.assert_array_equal(block_match(*batch, 8, 5), [expected, 0 * expected])
    traced = jax.jit(jax.vmap(lambda *pair: block_match(*pair, 8, 5)))
    np.testing.assert_array_equal(traced(*batch), [expected, 0 * expected])


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("view_index", [0, 1])
def test_non_finite_pixel_affects_only_its_neighborhood(value, view_index):
    pair = np.array(create_views((24, 40)), np.float32)
    expected = np.array(block_match(*pair, 8, 5))
    pair[view_index, 12, 20] = value
    actual = np.array(block_match(*pair, 8, 5))
    assert (expected[:, 8:-3] == 5).all()
    neighborhood = np.s_[9:16, 17:31]
    actual[neighborhood] = expected[neighborhood]
    np.testing.assert_array_equal(actual, expected)


def test_memory_is_constant_in_max_disparity():
    def get_temp_bytes(disparity_count):
        match = jax.jit(lambda *pair: block_match(*pair, disparity_count))
        return match.lower(*create_views((64, 300))).compile().memory_analysis().temp_size_in_bytes

    assert get_temp_bytes(256) <= 1.05 * get_temp_bytes(16)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"right": np.zeros((8, 9), np.uint8)}, "same shape"),
        ({"right": np.zeros((8, 8))}, "same dtype"),
        ({"block": 4}, "odd"),
        ({"max_disparity": 0}, "at least 1"),
    ],
)
def test_invalid_arguments_raise_value_error(overrides, message):
    with pytest.raises(ValueError, match=message):
        block_match(**dict.fromkeys(("left", "right"), np.zeros((8, 8), np.uint8)) | overrides)


def test_error_rate_matches_opencv_on_middlebury(data):
    scenes = list(match_by_stem(data / "stereo" / "middlebury", "left", "right", "disparity").values())[::10]
    images = [[np.atleast_3d(load_photo(path).pixels)[..., 0].copy() for path in scene.values()] for scene in scenes]
    error_rate, baseline_error_rate, *_ = np.mean([compute_error_rates(*scene) for scene in images], axis=0)
    assert error_rate < baseline_error_rate + 0.01
