"""RmNet at the paper's size compared with eager PyTorch, both in float32: `python benchmarks/rmnet_speed.py`."""

import os
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch_reference
from timing import print_table, time_interleaved

from reflect_jax.main import set_compiler_flags
from reflect_jax.methods.beyond_linearity.method import predict_layers
from reflect_jax.methods.beyond_linearity.rmnet import OUTPUTS, RmNet
from reflect_jax.methods.beyond_linearity.rmnet_recipe import RmNetRecipe
from reflect_jax.training.config import load_config
from reflect_jax.training.recipe import DEVICE_AXIS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Calls = dict[str, Callable[[], object]]


def create_images(batch_size: int, size: int) -> tuple[jax.Array, torch.Tensor]:
    values = np.random.default_rng(0).random((batch_size, size, size, 3), np.float32)
    return jnp.asarray(values), torch.from_numpy(2 * values - 1).permute(0, 3, 1, 2).contiguous().to(DEVICE)


def create_inference_calls(size: int, decoder_count: int) -> Calls:
    jax_images, torch_images = create_images(1, size)
    model, baseline = RmNet(), torch_reference.RmNet().to(DEVICE).eval()
    variables = jax.jit(model.init)(jax.random.key(0), jax_images)

    @torch.inference_mode()
    def run_baseline() -> object:
        return [output.cpu() for output in baseline(torch_images, torch_reference.DECODERS[:decoder_count])]

    return {
        "reflect_jax": lambda: jax.device_get(predict_layers(model, variables, jax_images, OUTPUTS[:decoder_count])),
        "baseline": run_baseline,
    }


def create_training_calls(size: int, batch_size: int) -> Calls:
    (jax_images, torch_images), baseline = create_images(batch_size, size), torch_reference.RmNet().to(DEVICE)
    recipe = RmNetRecipe(load_config("rmnet", {"synnet": "linear"}))
    recipe.model = recipe.model.clone(dtype=jnp.float32)
    batch = dict.fromkeys(("blended", *OUTPUTS), jax_images) | {"captured": jnp.zeros(batch_size, bool)}
    state, batch = jax.tree.map(lambda x: x[None], (jax.jit(recipe.init)(jax.random.key(0)), batch))
    step = jax.pmap(recipe.train_step, DEVICE_AXIS, donate_argnums=0)
    adam = torch.optim.Adam(baseline.parameters(), 2e-4, (0.5, 0.999))

    def run_jax() -> object:
        nonlocal state
        state, metrics = jax.block_until_ready(step(state, batch, np.zeros((1, batch_size, 2), np.uint32)))
        return metrics

    def run_baseline() -> object:
        adam.zero_grad()
        loss = torch_reference.compute_rmnet_loss(baseline(torch_images), torch_images, [torch_images] * 3)
        loss.backward()
        adam.step()
        return loss.item()

    return {"reflect_jax": run_jax, "baseline": run_baseline}


def measure_rows() -> Iterator[list[str]]:
    cases: dict[str, Callable[[], Calls]] = {
        "Inference, 512x512, transmission only": lambda: create_inference_calls(512, 1),
        "Inference, 512x512, all three decoders": lambda: create_inference_calls(512, 3),
        "Training step, 2 of 256x256": lambda: create_training_calls(256, 2),
    }
    for name, create_calls in cases.items():
        seconds = time_interleaved(create_calls(), repeat_count=3)
        yield [
            name,
            *(f"{1000 * seconds[implementation]:.1f} ms" for implementation in ("baseline", "reflect_jax")),
            f"{seconds['baseline'] / seconds['reflect_jax']:.1f}x",
        ]


if __name__ == "__main__":
    set_compiler_flags()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    print_table([f"On {jax.devices()[0].device_kind}", "PyTorch", "reflect_jax", "Speed"], measure_rows())
