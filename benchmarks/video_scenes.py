"""Synthetic videos through glass, with ground truth, for benchmarks/video.py and the tests."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np

from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.imaging.pixels import convert_dtype, to_float
from reflect_jax.imaging.resizing import resize
from reflect_jax.media.transfer import linear_to_srgb, srgb_to_linear

FRAME_RATE = 30


def render_mixed_frames(
    transmission: np.ndarray, reflection: np.ndarray, shape: tuple[int, int], frame_count: int, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields uint8 (blended, transmission) frames of two RGB photos that move differently, mixed in linear light.

    The layers share a random camera shake. Each also slides, zooms and rolls at its own rate, with a common speed
    that varies as a hand's does. In two seconds, they move apart by 5 to 12% of the width.
    """
    rng, (height, width) = np.random.default_rng(seed), shape
    layers = [
        srgb_to_linear(to_float(resize(image, (height * 3 // 2, width * 3 // 2))))
        for image in (transmission, reflection)
    ]
    layers[1] = rng.uniform(0.15, 0.35) * gaussian_blur(layers[1], rng.uniform(0.5, 3) * width / 640)
    velocity = rng.uniform(0.01, 0.04) * np.array([1, rng.uniform(-0.2, 0.2)])
    velocities = velocity, velocity - rng.uniform(0.025, 0.06) * np.array([1, rng.uniform(-0.3, 0.3)])
    zooms, rolls = rng.uniform(-0.01, 0.01, 2), rng.uniform(-0.5, 0.5, 2)
    shake = cv2.GaussianBlur(rng.normal(0, 0.01, (frame_count, 2)), (1, 0), 0, sigmaY=3)
    for index in range(frame_count):
        time = (index - frame_count / 2) / FRAME_RATE
        position = time + 0.1 * np.sin(3 * time)
        views = []
        for layer, speed, zoom, roll in zip(layers, velocities, zooms, rolls, strict=True):
            matrix = cv2.getRotationMatrix2D((width * 0.75, height * 0.75), roll * position, 1 + zoom * position)
            matrix[:, 2] += width * (speed * position + shake[index]) - (width / 4, height / 4)
            views.append(cv2.warpAffine(layer, matrix, (width, height), borderMode=cv2.BORDER_REFLECT))
        blended, target = (linear_to_srgb(image.clip(0, 1)) for image in (0.9 * views[0] + views[1], 0.9 * views[0]))
        yield convert_dtype(blended, np.uint8), convert_dtype(target, np.uint8)


def write_video(path: Path, frames: Iterable[np.ndarray], crf: int = 14) -> Path:
    """Writes uint8 RGB frames as H.264 with BT.709 tags."""
    with av.open(path, "w") as container:
        stream: Any = container.add_stream("libx264", FRAME_RATE, options={"crf": str(crf), "preset": "veryfast"})
        stream.codec_context.colorspace = 1
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            container.mux(stream.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        container.mux(stream.encode(None))
    return path


def read_frames(path: Path) -> Sequence[np.ndarray]:
    """Decodes all frames to uint8 RGB with FFmpeg's own color conversion, without rotation."""
    flags = av.video.reformatter.Interpolation
    interpolation: Any = flags.BILINEAR | flags.ACCURATE_RND | flags.FULL_CHR_H_INT
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24", interpolation=interpolation) for frame in container.decode(video=0)]
