"""The motion separation and the transfer of detail, without the network."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from reflect_jax import samples
from reflect_jax.imaging.alignment import Alignment, estimate_alignment
from reflect_jax.imaging.correction import Correction, DetailSource, apply_correction
from reflect_jax.imaging.detail import render_detail
from reflect_jax.imaging.metrics import psnr, tone_matched_psnr
from reflect_jax.imaging.pixels import GAMMA, convert_dtype, to_float
from reflect_jax.imaging.resizing import resize, resize_to_float_rgb
from reflect_jax.imaging.view_selection import select_views
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.clearnet import parallax
from reflect_jax.methods.clearnet.separation import stereo
from reflect_jax.methods.clearnet.separation.assignment import order_transmission_first
from reflect_jax.methods.clearnet.separation.compositing import create_correction
from reflect_jax.methods.clearnet.separation.confidence import estimate_confidence
from reflect_jax.methods.clearnet.separation.motions import Motions
from reflect_jax.methods.clearnet.separation.separate import Predictions, estimate_all_motions, separate_layers
from reflect_jax.methods.clearnet.separation.solver import ViewConstraint, delinearize, linearize, solve_reflection
from reflect_jax.methods.clearnet.separation.spectral_shift import estimate_relative_shift
from reflect_jax.methods.interface import View

SHAPE = (160, 224)
TRANSMISSION, REFLECTION = (
    resize_to_float_rgb(load_photo(samples.PHOTOS / name).pixels, SHAPE) for name in ("coffee.jpg", "astronaut.jpg")
)
FULL_MASK = np.ones((*SHAPE, 1), bool)


def shift_image(image, shift):
    matrix = np.float32([[1, 0, shift[0]], [0, 1, shift[1]]])
    return cv2.warpAffine(image, matrix, SHAPE[::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT).clip(0, 1)


def blend_layers(transmission, reflection):
    return (0.7 * transmission**GAMMA + 0.25 * reflection**GAMMA) ** (1 / GAMMA)


def create_flow(shift):
    return np.tile(np.float32(shift), (*SHAPE, 1))


def create_view(blended, image):
    pixels = convert_dtype(image, np.uint8)
    return View(pixels, estimate_alignment(convert_dtype(blended, np.uint8), pixels))


def run_separation(blended, prediction, images, motions=None):
    views = [create_view(blended, image) for image in images]
    return separate_layers(
        blended,
        Predictions(prediction, prediction),
        views,
        motions or estimate_all_motions(blended, views),
        lambda x: x,
    )


BLENDED, TARGET = blend_layers(TRANSMISSION, REFLECTION), blend_layers(TRANSMISSION, 0)
LAYER_SHIFTS = [((1, 0), (-8, 3)), ((-2, 1), (14, 5))]
IMAGES = [blend_layers(shift_image(TRANSMISSION, t), shift_image(REFLECTION, r)) for t, r in LAYER_SHIFTS]


def test_motions_of_both_layers_are_found_in_most_mixtures():
    errors = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        first, angle = rng.uniform(-10, 10, 2), rng.uniform(0, 2 * np.pi)
        second = first + rng.uniform(8, 20) * np.array([np.cos(angle), np.sin(angle)])
        image = blend_layers(shift_image(TRANSMISSION, first), shift_image(REFLECTION, second))
        [actual] = estimate_all_motions(BLENDED, [create_view(BLENDED, image)])
        differences = np.stack([actual.transmission, actual.reflection]) - [[[[first]]], [[[second]]]]
        errors.append(np.median(np.linalg.norm(differences, axis=-1), (2, 3)).min(1).max())
    assert sum(error < 0.4 for error in errors) >= 6


def test_solver_improves_with_view_count_at_any_exposure():
    constraints = [
        ViewConstraint(
            gain * blend_layers(TRANSMISSION, shift_image(REFLECTION, -shift)), create_flow(shift), FULL_MASK, FULL_MASK
        )
        for gain, shift in zip((1.1, 0.95, 1), np.float32([[9, 1], [-4, 7], [2, -13]]), strict=True)
    ]
    schedule = ((8, 20), (4, 20), (2, 12), (1, 6))
    reflections = (solve_reflection(BLENDED, BLENDED, constraints[:n], 0 * BLENDED, schedule) for n in (1, 3))
    one, three = (
        tone_matched_psnr(delinearize(linearize(BLENDED) - reflection).clip(0, 1), TARGET) for reflection in reflections
    )
    assert tone_matched_psnr(BLENDED, TARGET) < one < three - 1


@settings(max_examples=10)
@given(st.floats(8, 24), st.floats(0, 2 * np.pi), st.floats(0.3, 1))
def test_spectral_shift_finds_blurred_reflection_from_weak_prediction(distance, angle, strength):
    shift, blurred = distance * np.float32([np.cos(angle), np.sin(angle)]), cv2.GaussianBlur(REFLECTION, (0, 0), 5)
    blended, view = blend_layers(TRANSMISSION, blurred), blend_layers(TRANSMISSION, shift_image(blurred, -shift))
    images = map(linearize, (blended, blended + strength * (TARGET - blended), view))
    assert np.abs(estimate_relative_shift(*images, FULL_MASK) - shift).max() < 4


def test_blurred_reflection_is_separated_despite_wrong_initial_motion():
    blurred, zero_flow = cv2.GaussianBlur(REFLECTION, (0, 0), 5), create_flow((0, 0))
    blended, image = blend_layers(TRANSMISSION, blurred), blend_layers(TRANSMISSION, shift_image(blurred, (14, -6)))
    prediction, wrong_motion = (
        (blended + TARGET) / 2,
        Motions(image, zero_flow, create_flow((-3, 20)), zero_flow, zero_flow),
    )
    assert (
        psnr(run_separation(blended, prediction, [image], [wrong_motion]).transmission, TARGET)
        > psnr(prediction, TARGET) + 2
    )


def test_alternation_corrects_biased_flows():
    motions = [
        Motions(image, create_flow(t) + 0.6, create_flow(r) - 0.8, create_flow(t) + 0.6, create_flow(t))
        for image, (t, r) in zip(IMAGES, LAYER_SHIFTS, strict=True)
    ]
    separation = run_separation(BLENDED, (BLENDED + TARGET) / 2, IMAGES, motions)
    for flow, constraint, (t, r) in zip(separation.flows, separation.constraints, LAYER_SHIFTS, strict=True):
        assert np.median(np.abs(flow - t)) < 0.15
        assert np.median(np.abs(constraint.relative_flow - np.subtract(t, r))) < 0.4


@pytest.mark.parametrize("expected", [TARGET, blend_layers(0, REFLECTION)], ids=["first", "second"])
def test_prediction_selects_the_retained_layer(expected):
    prediction = 0.7 * BLENDED + 0.3 * expected
    separation = run_separation(BLENDED, prediction, IMAGES)
    assert psnr(separation.transmission, expected) > psnr(prediction, expected) + 2
    assert estimate_confidence(BLENDED, prediction, separation)[0].mean() > 0.7


def test_ambiguous_assignment_erases_no_layer_and_says_so():
    prediction = 0.9 * BLENDED + 0.1 * blend_layers(0, REFLECTION)
    separation = run_separation(BLENDED, prediction, IMAGES)._replace(assignment_log_odds=0.1)
    confidence, note = estimate_confidence(BLENDED, prediction, separation)
    assert not confidence.any() and "either of two layers" in note


def test_opaque_occluder_gets_zero_confidence():
    images = [shift_image(TRANSMISSION, (step, 0)) for step in (0, 1, -2)]
    for image, left in zip(images, (80, 90, 60), strict=True):
        image[40:120, left : left + 60] = REFLECTION[40:120, 80:140]
    confidence, note = estimate_confidence(images[0], images[0], run_separation(images[0], images[0], images[1:]))
    assert not confidence.any() and "one-view result" in note


def test_bright_moving_subject_is_kept():
    background = 0.6 * TRANSMISSION
    images = [shift_image(background, (step, 0)) for step in (0, 1, -2, 2, -1)]
    for image, left in zip(images, (90, 102, 66, 114, 78), strict=True):
        image[50:110, left : left + 30] = 0.6 + 0.3 * REFLECTION[50:110, 90:120]
    separation = run_separation(images[0], images[0], images[1:])
    confidence, note = estimate_confidence(images[0], images[0], separation)
    assert not confidence.any() and "one-view result" in note


def test_rectified_pair_with_depth_edge_and_static_reflection_is_separated():
    right = np.vstack([shift_image(TRANSMISSION, (-14, 0))[:80], shift_image(TRANSMISSION, (-34, 0))[80:]])
    image, prediction = blend_layers(right, shift_image(REFLECTION, (-2, 0))), (BLENDED + TARGET) / 2
    separation = run_separation(BLENDED, prediction, [image])
    np.testing.assert_allclose(np.median(separation.flows[0][:, 40:, 0].reshape(2, -1), 1), (-14, -34), atol=0.5)
    assert tone_matched_psnr(separation.transmission, TARGET) > tone_matched_psnr(prediction, TARGET) + 1


def test_vertical_motion_is_not_rectified():
    image, flow = shift_image(TRANSMISSION, (5, 6)), create_flow((5, 6))
    assert not stereo.is_rectified(TRANSMISSION, Motions(image, flow, 0 * flow, flow, flow))


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.lists(st.booleans(), min_size=2, max_size=2))
def test_assignment_is_invariant_to_the_order_of_motions(seed, swaps):
    expected = []
    for t, r in np.random.default_rng(seed).uniform(2, 9, (2, 2, 2)) * [[1], [-1]]:
        image = blend_layers(shift_image(TRANSMISSION, t), shift_image(REFLECTION, r))
        expected.append(Motions(image, *map(create_flow, (t, r, t, t))))
    shuffled = [motion.swap_layers() if swap else motion for motion, swap in zip(expected, swaps, strict=True)]
    actual, _ = order_transmission_first(BLENDED, TARGET, shuffled)
    assert all(first.transmission is second.transmission for first, second in zip(actual, expected, strict=True))


@settings(max_examples=12)
@given(
    st.integers(0, 2**32 - 1), st.lists(st.sampled_from(["black", "white", "noise", "photo"]), min_size=3, max_size=4)
)
def test_degenerate_views_give_finite_correction(seed, kinds):
    rng, photo = np.random.default_rng(seed), TRANSMISSION[:64, :96]
    images = {"black": 0 * photo, "white": 0 * photo + 1, "noise": rng.random(photo.shape, "f"), "photo": photo}
    blended, prediction, *others = (images[kind] for kind in kinds)
    homography = np.eye(3) + rng.normal(size=(3, 3)) * rng.choice([0, 0.01, 1])
    views = [View(convert_dtype(x, np.uint8), Alignment(np.zeros((64, 96, 2), np.float32), homography)) for x in others]
    separation = separate_layers(
        blended, Predictions(prediction, prediction), views, estimate_all_motions(blended, views), lambda x: x
    )
    confidence, _ = estimate_confidence(blended, prediction, separation)
    correction = create_correction(
        blended, Correction.from_prediction(prediction, blended), separation, confidence, views
    )
    assert 0 <= separation.transmission.min() <= separation.transmission.max() <= 1
    assert 0 <= confidence.min() <= confidence.max() <= 1
    assert np.isfinite([correction.gain, correction.offset]).all()


@pytest.mark.parametrize(
    ("dtype", "zoom", "is_used"), [(np.uint8, 1, True), (np.uint16, 2, True), (np.uint8, 0.5, False)]
)
def test_detail_comes_from_views_of_sufficient_resolution(dtype, zoom, is_used):
    expected = resize_to_float_rgb(load_photo(samples.PHOTOS / "coffee.jpg").pixels, (320, 448))
    small, ones = resize(expected, (80, 112)), np.ones((80, 112, 3), np.float32)
    pixels = convert_dtype(resize(np.roll(expected, 8, 1), (int(320 * zoom), int(448 * zoom))), dtype)
    source = DetailSource(pixels, ones[..., :2] * np.float32([2, 0]), small, ones, ones[..., :1])
    correction = render_detail(Correction(0 * ones, 0 * ones, detail_sources=(source,)), small, (320, 448))
    blurred = resize(small, (320, 448))
    actual = apply_correction(blurred, correction)
    assert (psnr(actual[:, :-16], expected[:, :-16]) > psnr(blurred, expected) + 6) == is_used
    np.testing.assert_allclose(apply_correction(small, correction), small, atol=1e-3)
    np.testing.assert_array_equal(apply_correction(blurred, correction, mask=np.zeros((320, 448), np.uint8)), blurred)
    gray = convert_dtype(blurred[..., 0], np.uint16)
    assert (np.abs(to_float(apply_correction(gray, correction)) - to_float(gray)).max() > 0.05) == is_used


def test_view_selection_skips_duplicates_and_small_parallax():
    shifts = [(1, 0), (12, 0), (12, 0), (-12, 0), (0, 1)]
    images = [convert_dtype(blend_layers(TRANSMISSION, shift_image(REFLECTION, x)), np.uint8) for x in shifts]
    identity = Alignment(create_flow((0, 0)), np.eye(3))
    assert select_views(convert_dtype(BLENDED, np.uint8), images, [identity] * 5, 2) == [1, 3]


@given(st.integers(0, 2**32 - 1), st.integers(1, 4))
def test_composites_ignore_exposure_and_order_and_never_brighten(seed, count):
    rng = np.random.default_rng(seed)
    reference = rng.integers(40, 180, (48, 48, 3), np.uint8)
    identity = Alignment(np.zeros((48, 48, 2), np.float32), np.eye(3))
    views = [cv2.convertScaleAbs(reference, alpha=rng.uniform(0.75, 1.3)) for _ in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallax, "estimate_alignment", lambda *_: identity)
        merged = parallax.merge_views(reference, views)
        assert np.array_equal(merged, parallax.merge_views(reference, views[::-1]))
    composites = np.stack(np.dsplit(merged[2:-2, 2:-2], 4))
    difference = composites[..., :3].astype(int) - reference[2:-2, 2:-2]
    assert np.abs(difference).max() <= 2 and difference[2:].max() <= 0
    assert (composites[:2, ..., 3] == 255).all() and (composites[2:, ..., 3] == 63 * count).all()
