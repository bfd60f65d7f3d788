import numpy as np
import pytest
from PIL import Image

import reflect_jax


@pytest.fixture(scope="module")
def result(scene):
    return reflect_jax.remove(scene)


def create_left_half_mask(height, width):
    return np.broadcast_to(np.arange(width) < width // 2, (height, width))


@pytest.mark.parametrize(
    "convert",
    [
        lambda mask: mask,
        lambda mask: mask.astype(float),
        lambda mask: Image.fromarray(mask),
        lambda mask: np.dstack([mask | True] * 3 + [mask]) * np.uint16(65535),
    ],
)
def test_mask_applies_correction_only_where_white(convert, scene, result):
    mask = create_left_half_mask(*scene.shape[:2])
    masked = reflect_jax.remove(scene, mask=convert(mask)).transmission
    np.testing.assert_array_equal(masked[~mask], scene[~mask])
    np.testing.assert_allclose(masked[mask], result.transmission[mask], atol=1)


def test_gray_mask_of_any_size_scales_strength(result):
    actual = result.with_mask(np.full((2, 3), 0.5)).transmission
    np.testing.assert_allclose(actual.astype(int), result.with_strength(0.5).transmission, atol=1)


def test_with_mask_rejects_ambiguous_masks(result):
    with pytest.raises(ValueError, match="aspect ratio"):
        result.with_mask(np.ones((120, 80)))
    with pytest.raises(ValueError, match="black on transparent"):
        result.with_mask(np.dstack([np.zeros((80, 120)), create_left_half_mask(80, 120)]))


def test_remove_command_applies_mask(cli, scene):
    Image.fromarray(scene).save("photo.png")
    Image.fromarray(create_left_half_mask(*scene.shape[:2])).save("mask.png")
    assert cli("remove", "photo.png", "--mask", "mask.png").exit_code == 0
    changed = (np.asarray(Image.open("photo_clean.png")) != scene).any((0, 2))
    assert changed[:60].any() and not changed[60:].any()
