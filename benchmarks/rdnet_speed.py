"""ClearNet beside RDNet's architecture in PyTorch: `python benchmarks/rdnet_speed.py RDNET`.

RDNET is a checkout of github.com/lime-j/RDNet, by Zhao et al., which needs torch and timm. Its weights are random here.
"""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from unittest import mock

import jax
import numpy as np
import torch
from timing import print_table, time_interleaved

import reflect_jax
from reflect_jax.nn.compilation import CONVOLUTION_OPTIONS

SHAPES = (288, 384), (384, 512)


def create_rdnet(checkout: Path) -> Callable[[np.ndarray], object]:
    """Builds both of its networks at their published sizes."""
    sys.modules["imp"] = ModuleType("imp")  # It imports this unused module, which Python 3.12 removed.
    # An empty package replaces its `models/__init__.py`, which imports the training code.
    sys.modules["models"] = package = ModuleType("models")
    package.__path__ = [str(checkout / "models")]
    from models.arch.classifier import PretrainedConvNext
    from models.arch.RDnet_ import FullNet_NLP

    # The constructor reads a pretrained encoder from disk, which does not affect the time.
    with mock.patch("torch.load"), mock.patch("torch.nn.Module.load_state_dict"):
        network = FullNet_NLP([64, 128, 256, 512], [2, 2, 4, 2], num_subnet=4, loss_col=4).eval()
    prompt_network = PretrainedConvNext("convnext_small").eval()

    def predict_layers(images: np.ndarray) -> object:
        with torch.inference_mode():
            batch = torch.from_numpy(images).permute(0, 3, 1, 2).contiguous()
            return network(batch, prompt_network(batch))

    return predict_layers


def measure_rows(checkout: Path) -> Iterator[list[str]]:
    run_rdnet, (apply_fn, params) = create_rdnet(checkout), reflect_jax.load_model("clearnet")
    run_clearnet = jax.jit(apply_fn, compiler_options=CONVOLUTION_OPTIONS)

    def measure_row(height: int, width: int) -> list[str]:
        images = np.random.default_rng(0).random((1, height, width, 3), np.float32)
        calls = {
            "rdnet": lambda: run_rdnet(images),
            "clearnet": lambda: run_clearnet(params, images).block_until_ready(),
        }
        rdnet, clearnet = time_interleaved(calls, repeat_count=3).values()
        return [f"{width}x{height}", f"{rdnet:.2f} s", f"{clearnet:.2f} s", f"{rdnet / clearnet:.1f}x"]

    return (measure_row(*shape) for shape in SHAPES)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with jax.default_device(jax.devices("cpu")[0]):
        print_table(["On the CPU", "RDNet", "ClearNet", "Speed"], measure_rows(Path(sys.argv[1])))
