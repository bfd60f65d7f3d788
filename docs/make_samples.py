"""Generates the bundled samples: `python docs/make_samples.py`. Needs scikit-image and PyAV."""

import av
import cv2
import numpy as np
import skimage.data
from PIL import Image

from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize
from reflect_jax.samples import DIRECTORY

REFLECTION_SOURCES = {"coffee": "chelsea", "rocket": "coffee", "astronaut": "rocket"}


def save_sample(pixels: np.ndarray, subdirectory: str, name: str) -> None:
    (DIRECTORY / subdirectory).mkdir(parents=True, exist_ok=True)
    Image.fromarray(convert_dtype(pixels, np.uint8)).save(DIRECTORY / subdirectory / f"{name}.jpg", quality=90)


def synthesize_right_view(transmission: np.ndarray) -> np.ndarray:
    """Shifts each row by a disparity that grows from 6 pixels at the top to 10 at the bottom, as for a ground plane."""
    shear = np.array([[1, 4 / len(transmission), 6], [0, 1, 0]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(transmission, shear, transmission.shape[1::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)


def add_reflection(transmission: np.ndarray, reflection: np.ndarray) -> np.ndarray:
    """Adds a defocused reflection in linear light."""
    linear_reflection = cv2.GaussianBlur(
        resize(reflection, (transmission.shape[0], transmission.shape[1])) ** 2.2, (0, 0), 4
    )
    return (transmission**2.2 + 0.3 * linear_reflection).clip(0, 1) ** (1 / 2.2)


def save_clip(transmission: np.ndarray, reflection: np.ndarray) -> None:
    """Writes 0.8 seconds at 20 frames per second, in which the layers slide in opposite directions."""
    with av.open(DIRECTORY / "clip.mp4", "w") as container:
        stream = container.add_stream("libx264", 20, options={"crf": "20"}, width=480, height=360)
        for index in range(16):
            layers = transmission[20:380, 40 + index :][:, :480], reflection[:360, 30 - 2 * index :][:, :480]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(convert_dtype(add_reflection(*layers), np.uint8))))
        container.mux(stream.encode(None))


def main() -> None:
    photos = {name: to_float(getattr(skimage.data, name)()) for name in (*REFLECTION_SOURCES, "chelsea")}
    save_clip(photos["coffee"], photos["astronaut"])
    for name, transmission in photos.items():
        save_sample(transmission, "stereo/left", name)
        save_sample(synthesize_right_view(transmission), "stereo/right", name)
    for name, reflection_name in REFLECTION_SOURCES.items():
        save_sample(photos[name], "pairs/transmission", name)
        save_sample(add_reflection(photos[name], photos[reflection_name]), "pairs/blended", name)
        save_sample(add_reflection(synthesize_right_view(photos[name]), photos[reflection_name]), "pairs/second", name)


if __name__ == "__main__":
    main()
