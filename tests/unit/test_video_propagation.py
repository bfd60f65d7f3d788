"""Propagation between keyframes, frame selection and tone mapping, on arrays."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from reflect_jax import samples
from reflect_jax.imaging.correction import Correction
from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.color import HLG, PQ
from reflect_jax.media.reading import load_photo
from reflect_jax.media.tone_mapping import map_hdr_to_srgb, map_srgb_to_hdr
from reflect_jax.video import frame_selection
from reflect_jax.video.propagation import MAX_MEAN_STEP, propagate_corrections
from reflect_jax.video.tracking import convert_to_gray

COFFEE, ASTRONAUT = (
    resize_to_float_rgb(load_photo(samples.PAIRS / "transmission" / name).pixels, (96, 240))
    for name in ("coffee.jpg", "astronaut.jpg")
)


def crop_frame(image, shift):
    return np.ascontiguousarray(image[:, shift : shift + 160])


def create_offset_correction(blended, offset):
    return Correction(np.zeros_like(blended), np.full_like(blended, offset))


def test_correction_follows_reflection_that_moves_against_transmission():
    reflections = [0.2 * gaussian_blur(crop_frame(ASTRONAUT, 40), 1) for index in range(17)]
    frames = [0.8 * crop_frame(COFFEE, index) + reflection for index, reflection in enumerate(reflections)]
    keyframe_indices = []

    def predict(blended):
        keyframe_indices.append(next(index for index, frame in enumerate(frames) if frame is blended))
        return create_offset_correction(blended, -reflections[keyframe_indices[-1]])

    offsets = [correction.offset for _, correction in propagate_corrections(frames, predict, 8)]
    error_of_transmission_motion = np.abs(np.roll(reflections[12], -4, axis=1) - reflections[12]).mean()
    assert keyframe_indices == [0, 8, 16]
    assert np.abs(offsets[12] + reflections[12]).mean() < error_of_transmission_motion / 2


def test_cut_restarts_correction():
    frames = [crop_frame(COFFEE, index) for index in range(5)] + [crop_frame(ASTRONAUT, index) for index in range(6)]

    def predict(blended):
        return create_offset_correction(blended, -0.2 if any(blended is frame for frame in frames[:5]) else 0)

    means = [correction.offset.mean() for _, correction in propagate_corrections(frames, predict, 8)]
    np.testing.assert_allclose(means, [-0.2] * 5 + [0] * 6, atol=0.005)


@given(frame_count=st.integers(1, 14), interval=st.integers(1, 8), seed=st.integers(0, 99))
def test_noisy_predictions_give_steady_corrections_with_bounded_lookahead(frame_count, interval, seed):
    rng, frame, read_indices = np.random.default_rng(seed), 0.4 + COFFEE[:48, :64] / 2, []
    frames = (read_indices.append(index) or frame for index in range(frame_count))
    corrections = propagate_corrections(
        frames, lambda image: create_offset_correction(image, -rng.uniform(0.1, 0.13)), interval
    )
    means = []
    for _, correction in corrections:
        means.append(correction.offset.mean())
        assert len(read_indices) - len(means) <= interval
    assert len(means) == frame_count and (np.abs(np.diff(means)) < MAX_MEAN_STEP + 1e-5).all()


def test_selection_prefers_sharp_frames_and_stops_at_cuts_and_large_motion():
    images = [crop_frame(ASTRONAUT, 0)] * 3 + [crop_frame(COFFEE, 3 * index) for index in range(25)]
    frames = [
        convert_to_gray(image if index in (10, 14) else gaussian_blur(image, 0.7)) for index, image in enumerate(images)
    ]
    sharpness = [frame_selection.compute_sharpness(frame) for frame in frames]
    assert frame_selection.select_reference_frame(sharpness) in (10, 14)
    assert frame_selection.find_matching_frame(frames, frames[12] // 2) == 12
    selected = frame_selection.select_auxiliary_frames(frames, sharpness, 10)
    assert len(selected) == 10 and 14 in selected and min(selected) >= 3 and max(selected) <= 21


@pytest.mark.parametrize(("transfer", "reference_white"), [(HLG, 0.75), (PQ, 0.58)])
def test_tone_mapping_is_invertible_and_keeps_reference_white_bright(transfer, reference_white):
    image = 0.02 + 0.93 * COFFEE
    np.testing.assert_allclose(map_hdr_to_srgb(map_srgb_to_hdr(image, transfer), transfer), image, atol=2e-3)
    np.testing.assert_allclose(
        map_hdr_to_srgb(np.full((1, 1, 3), reference_white, np.float32), transfer), 0.88, atol=0.01
    )
