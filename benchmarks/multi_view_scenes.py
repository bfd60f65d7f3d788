"""Multi-view scenes with ground truth: the test clips, and mixtures of real camera motion with known reflections."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from timing import get_data_directory

from reflect_jax.imaging.alignment import estimate_alignment
from reflect_jax.imaging.flow import create_pixel_grid, gaussian_blur
from reflect_jax.imaging.pixels import GAMMA, convert_dtype, to_float
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.reading import load_photo

# Training clips whose own reflection is faint. They supply depth, moving objects, compression and exposure changes.
TRANSMISSION_CLIPS = (26, 42, 46, 48, 50, 54, 65, 33, 19, 32, 56, 67, 49, 9, 64, 35)
# Scenes that share objects are on the same side of the split.
TUNING_STEREO_SCENES = ("aloe", "art", "baby1", "bowling1", "cloth1", "dolls", "midd1", "wood1")
TEST_STEREO_SCENES = (
    *("books", "cones", "flowerpots", "lampshade1", "laundry", "moebius"),
    *("monopoly", "plastic", "reindeer", "rocks1", "teddy"),
)


class Scene(NamedTuple):
    """uint8 RGB images. The first view is the reference view."""

    name: str
    views: list[np.ndarray]
    transmission: np.ndarray


def read_clip(path: Path) -> list[np.ndarray]:
    """Returns the frames, with the middle one first."""
    capture, frames = cv2.VideoCapture(str(path)), []
    while (decoded := capture.read())[0]:
        frames.append(cv2.cvtColor(decoded[1], cv2.COLOR_BGR2RGB))
    return [frames.pop(len(frames) // 2), *frames]


def load_test_clips(target_name: str) -> Iterator[Scene]:
    """Yields the test clips that have the file `target_name`."""
    for path in sorted(get_data_directory().glob(f"clips/test/*/{target_name}")):
        yield Scene(path.parent.name, read_clip(path.with_name("input.mp4")), load_photo(path).pixels)


def load_stereo_pair(name: str) -> list[np.ndarray]:
    directory = get_data_directory() / "stereo" / "middlebury"
    return [load_photo(directory / side / f"{name}.jpg").pixels for side in ("left", "right")]


def load_light_fields() -> Iterator[Scene]:
    """Yields five views of each light field. They have no glass."""
    for directory in sorted((get_data_directory() / "light_fields").iterdir()):
        paths = sorted(directory.iterdir())
        views = [load_photo(path).pixels for path in paths[:: len(paths) // 4]]
        yield Scene(directory.name, [views[2], *views[:2], *views[3:]], views[2])


def mix_stereo_pairs(names: Sequence[str]) -> Iterator[Scene]:
    """Adds a sharp reflection with a disparity of 2 pixels to Middlebury pairs, in linear light."""
    for name in names:
        pair = load_stereo_pair(name)
        height, width = pair[0].shape[:2]
        reflection = _sample_photo(np.random.default_rng(list(name.encode())), (height, width + 2)) ** GAMMA
        layers = [0.75 * to_float(view) ** GAMMA for view in pair]
        views = [layers[0] + 0.25 * reflection[:, :-2], layers[1] + 0.25 * reflection[:, 2:]]
        yield Scene(name, [_encode(view, GAMMA) for view in views], _encode(layers[0], GAMMA))


def mix_bursts(seed: int) -> Iterator[Scene]:
    """Adds moving reflections to training clips, to light fields and to planar photos."""
    rng = np.random.default_rng(seed)
    for number in TRANSMISSION_CLIPS:
        yield _add_reflection(rng, f"huang{number}", read_clip(get_data_directory() / f"clips/train/huang{number}.mp4"))
    for scene in load_light_fields():
        yield _add_reflection(rng, scene.name, scene.views)
    for index in range(5):
        photo = convert_dtype(_sample_photo(rng, (540, 720)), np.uint8)
        yield _add_reflection(rng, f"plane{index}", [photo, *(_warp_randomly(rng, photo, 0.02) for _ in range(4))])


def mix_painting(seed: int, shape: tuple[int, int] = (900, 1200)) -> Scene:
    """Four hand-held shots of a flat image, with a room and two clipped lamps that move far between shots."""
    rng, (height, width) = np.random.default_rng(seed), shape
    painting = 0.8 * _sample_photo(rng, shape) ** GAMMA
    room = 0.06 * gaussian_blur(_sample_photo(rng, (2 * height, 2 * width)), 2) ** GAMMA
    for x, y in rng.uniform(0.75, 1.25, (2, 2)):
        cv2.circle(room, (int(x * width), int(y * height)), height // 20, (3, 2.7, 2), -1)
    room = gaussian_blur(room, 2)
    views: list[np.ndarray] = []
    for x, y in np.array([[0.4, 0.4], [0.6, 0.42], [0.58, 0.6], [0.41, 0.62]]) + rng.normal(0, 0.01, (4, 2)):
        view = painting + room[int(y * height) :, int(x * width) :][:height, :width]
        views.append(_warp_randomly(rng, view * rng.uniform(0.85, 1.15), 0.04) if views else view)
    return Scene(f"painting{seed}", [_encode(view, GAMMA) for view in views], _encode(painting, GAMMA))


def _add_reflection(rng: np.random.Generator, name: str, frames: list[np.ndarray]) -> Scene:
    """The reflection follows the camera's motion, plus a parallax that varies smoothly over the image."""
    height, width = frames[0].shape[:2]
    size, gamma, weight = (height * width) ** 0.5, rng.uniform(1.5, 2.2), rng.uniform(0.12, 0.45)
    reflection = _sample_photo(rng, (height * 5 // 4, width * 5 // 4)) ** (gamma * rng.uniform(1, 1.5))
    reflection = weight * gaussian_blur(reflection, size * rng.choice([0.001, 0.001, 0.002, 0.006]))
    parallax = size * rng.uniform(0.008, 0.03) * np.exp(1j * rng.uniform(0, 2 * np.pi))
    inverse_depth = cv2.resize(rng.uniform(0.8, 1.2, (3, 3)), (width, height), interpolation=cv2.INTER_CUBIC)
    views, layers = [], [(1 - weight / 2) * to_float(frame) ** gamma for frame in frames]
    for step, frame, layer in zip((0, -2, -1, 1, 2), frames, layers, strict=True):
        points = cv2.perspectiveTransform(create_pixel_grid(frame), estimate_alignment(frame, frames[0]).homography)
        shift = inverse_depth * parallax * (step + bool(step) * complex(*rng.normal(0, 0.2, 2)))
        points += np.dstack([shift.real + width / 8, shift.imag + height / 8])
        view = layer + cv2.remap(reflection, points, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
        encoded = cv2.imencode(".jpg", _encode(view, gamma), [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
        views.append(np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR)))
    return Scene(name, views, _encode(layers[0], gamma))


def _sample_photo(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    paths = sorted(get_data_directory().glob("photos/coco/*")) + sorted(get_data_directory().glob("photos/sunhays80/*"))
    return to_float(resize(np.asarray(cv2.imread(str(paths[rng.integers(len(paths))]), cv2.IMREAD_COLOR_RGB)), shape))


def _warp_randomly(rng: np.random.Generator, image: np.ndarray, amplitude: float) -> np.ndarray:
    """Applies a homography that moves each corner by about `amplitude` times the image's size."""
    size = image.shape[1::-1]
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size
    targets = corners + size * (rng.normal(0, amplitude / 2, (4, 2)) + rng.normal(0, amplitude, 2))
    homography = cv2.getPerspectiveTransform(corners.astype(np.float32), targets.astype(np.float32))
    return cv2.warpPerspective(image, homography, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)


def _encode(linear_image: np.ndarray, gamma: float) -> np.ndarray:
    return convert_dtype(linear_image.clip(0, 1) ** (1 / gamma), np.uint8)
