"""ClearNet's synthetic examples. The stages are tested alone, because the whole pipeline is slow to compile."""

import functools

import jax
import numpy as np
import pytest

from reflect_jax import samples
from reflect_jax.imaging.sampling import RandomSampler
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.clearnet.synthesis import augmentation, structures
from reflect_jax.methods.clearnet.synthesis.config import SynthesisConfig
from reflect_jax.methods.clearnet.synthesis.example import synthesize_example, synthesize_with_repeats

EXAMPLE_COUNT = 128
PIXELS = load_photo(samples.SAMPLE).pixels[:384:12, :384:12]
IMAGE = PIXELS / np.float32(255)
VIEWS = np.stack([PIXELS] * 2)
CROPS = {"transmission": VIEWS, "reflection": VIEWS[:, ::-1], "blended": 0 * VIEWS}
CROPS |= {"captured": np.False_, "stereo": np.False_}


def map_over_keys(function):
    """Compiles without LLVM optimizations, which would take longer than the run."""
    compiled = jax.jit(jax.vmap(function), compiler_options={"xla_backend_optimization_level": 0})
    return jax.device_get(compiled(jax.random.split(jax.random.key(0), EXAMPLE_COUNT)))


def run_stage(stage, *args):
    return map_over_keys(lambda key: stage(RandomSampler(key), *args))


def compute_reflection_sharpness(examples):
    """Returns the lower quartile of the relative gradient magnitude, which the defocused examples determine."""
    reflection = examples["blended"].astype(float) - examples["transmission"]
    reflection = reflection[~examples["is_reflection_free"]]
    return np.quantile(np.abs(np.diff(reflection, axis=1)).mean((1, 2, 3)) / np.abs(reflection).mean((1, 2, 3)), 0.25)


@pytest.fixture(scope="module")
def examples():
    """Arrays with the leading axes (example, repeat), and `auxiliary_views` with (example, view)."""
    config = SynthesisConfig(
        multi_view_probability=0.5, reflection_free_probability=0.25, grayscale_probability=0.4, augmentation_repeats=2
    )
    stacked, auxiliary_views = map_over_keys(functools.partial(synthesize_with_repeats, CROPS, config=config))
    return stacked | {"auxiliary_views": auxiliary_views}


@pytest.mark.parametrize("repeat_index", [0, 1])
def test_reflection_brightens_all_but_reflection_free_examples(examples, repeat_index):
    difference = (examples["blended"].astype(float) - examples["transmission"])[:, repeat_index]
    is_reflection_free = examples["is_reflection_free"][:, repeat_index]
    assert is_reflection_free.mean() == pytest.approx(0.25, abs=0.12)
    assert not difference[is_reflection_free].any()
    assert np.median(difference[~is_reflection_free].mean((1, 2, 3))) > 3


def test_repeats_are_distinct_single_view_examples(examples):
    first_counts, repeat_counts = examples["view_count"][:, 0], examples["view_count"][:, 1:]
    assert set(first_counts) == {1, 2, 3, 4, 5} and (repeat_counts == 1).all()
    assert (first_counts > 1).mean() == pytest.approx(0.5, abs=0.15)
    blended = examples["blended"][~examples["is_reflection_free"]]
    assert len(np.unique(blended, axis=0)) == len(blended)


@pytest.mark.parametrize(
    "probabilities",
    [
        {"strong_reflection_probability": 1, "shadow_probability": 1},
        {"distant_reflection_probability": 1, "darkening_probability": 1},
    ],
    ids=["strong", "distant"],
)
def test_optional_stages_sharpen_reflection_and_darken_ground_truth(examples, probabilities):
    config = SynthesisConfig(reflection_free_probability=0.25, **probabilities)
    actual = map_over_keys(functools.partial(synthesize_example, CROPS, config=config, max_views=1))
    baseline = {name: values[:, 0] for name, values in examples.items()}
    assert compute_reflection_sharpness(actual) > 1.2 * compute_reflection_sharpness(baseline)
    assert actual["transmission"].mean() < 0.8 * baseline["transmission"].mean()
    is_reflection_free = actual["is_reflection_free"]
    assert is_reflection_free.any()
    np.testing.assert_array_equal(actual["blended"][is_reflection_free], actual["transmission"][is_reflection_free])


def test_grayscale_applies_to_all_images_of_an_example(examples):
    blended, transmission, auxiliary_views = (
        ~np.ptp(examples[name][:, 0], axis=-1).any((1, 2)) for name in ("blended", "transmission", "auxiliary_views")
    )
    # A reflection-free example may also be fully desaturated.
    has_reflection = ~examples["is_reflection_free"][:, 0]
    assert blended[has_reflection].mean() == pytest.approx(0.4, abs=0.15)
    assert np.array_equal(blended, transmission) and np.array_equal(blended, auxiliary_views)


def test_distant_view_fills_frame_without_period():
    noise = np.random.default_rng(0).uniform(0.5, 1, IMAGE.shape).astype(np.float32)
    views = run_stage(structures.create_distant_view, noise)[..., 0]
    assert views.min() > 0.5 * structures.TILE_GAIN_RANGE[0] - 1e-3 and views.max() <= 1
    # The mixed derivative removes the tiles' gains. Periodic tiling would have a peak near 1 at half the size.
    detail = np.diff(np.diff(views, axis=1), axis=2)
    autocorrelation = np.fft.ifft2(np.abs(np.fft.fft2(detail, views.shape[1:])) ** 2).real
    autocorrelation /= autocorrelation[:, :1, :1]
    assert max(autocorrelation[:, 4:-4].max(), autocorrelation[:, :, 4:-4].max()) < 0.6


def test_panes_only_darken_and_have_sharp_edges():
    masks = run_stage(structures.add_panes, np.ones((64, 64, 3), np.float32))[..., 0]
    assert masks.min() >= 0 and (masks.max((1, 2)) == 1).mean() > 0.95
    is_edge = (masks > masks.min((1, 2), keepdims=True)) & (masks < 1)
    assert np.median(np.ptp(masks, axis=(1, 2))) > 0.5 and np.median(is_edge.mean((1, 2))) < 0.1


def test_lights_are_small_and_saturated():
    images = run_stage(structures.add_lights, np.full((128, 128, 3), 0.5, np.float32))[..., 0]
    assert np.median(images.max((1, 2))) == 1 and np.median(images) < 0.45
    assert 0.001 < np.median((images > 0.5).mean((1, 2))) < 0.05


def test_shadows_are_multiplicative_and_nonuniform():
    gains, half_gains = (
        run_stage(augmentation.add_shadows, np.full_like(IMAGE, level), IMAGE) / level for level in (1, 0.5)
    )
    np.testing.assert_allclose(gains, half_gains, atol=1e-6)
    assert gains.min() > 0.25 and gains.max() <= 1 and np.median(np.ptp(gains, axis=(1, 2))) > 0.2


def test_config_reads_documented_keys_and_rejects_unknown_keys():
    actual = SynthesisConfig.from_config({"clean_share": 0.1, "echoes": 2})
    assert actual == SynthesisConfig(reflection_free_probability=0.1, augmentation_repeats=2)
    with pytest.raises(ValueError, match="unknown keys: shadow_shar"):
        SynthesisConfig.from_config({"shadow_shar": 0.1})
