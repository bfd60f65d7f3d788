"""Warm latency on JAX's default device, such as a GPU: `python benchmarks/latency.py [WEIGHTS]`."""

import functools
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from timing import print_table, time_interleaved, write_photo

import reflect_jax
from reflect_jax.imaging.resizing import resize, select_resolution_bucket
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.clearnet.parallax import WARP_CHANNELS
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.registry import load_networks
from reflect_jax.nn.compilation import CONVOLUTION_OPTIONS

SHAPES = (480, 832), (3000, 4000)


def create_calls(photo: Path, weights: str | None) -> dict[str, Callable[[], object]]:
    network = load_networks("clearnet", weights, ("clearnet",))["clearnet"]
    model = ClearNet(**network.module_kwargs)
    shape = select_resolution_bucket(*SHAPES[0], model.working_pixels, SIZE_MULTIPLE)
    image = jax.random.uniform(jax.random.key(0), (1, *shape, 3))
    inputs = jax.device_put(network.variables), image, jnp.zeros((1, *shape, WARP_CHANNELS))
    apply, pixels = jax.jit(model.apply, compiler_options=CONVOLUTION_OPTIONS), load_photo(photo).pixels
    return {f"The network alone, at {shape[1]}x{shape[0]}": lambda: jax.block_until_ready(apply(*inputs))} | {
        f"`remove`, {w}x{h}": functools.partial(reflect_jax.remove, resize(pixels, (h, w)), weights=weights)
        for h, w in SHAPES
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        calls = create_calls(write_photo(Path(temporary_directory) / "photo.jpg", 12), next(iter(sys.argv[1:]), None))
    rows = (
        [name, f"{1000 * time_interleaved({name: call}, repeat_count=31)[name]:.1f} ms"] for name, call in calls.items()
    )
    print_table(["", jax.devices()[0].device_kind], rows)
