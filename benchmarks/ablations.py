"""Ablations of ClearNet on its validation scenes: `python benchmarks/ablations.py RUNS`.

The first rows disable components of the bundled model. The others train small models in the directory RUNS.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from timing import get_data_directory, print_table
from training_runs import run_training
from validation_scenes import Scene, compute_mean_psnr, load_validation_scenes

from reflect_jax.methods.clearnet.method import ClearNetMethod
from reflect_jax.methods.interface import Method
from reflect_jax.methods.registry import load_method, load_networks
from reflect_jax.storage.weights import Network

COLUMNS = {"Real": "real", "Synthetic": "synthetic", "Reflection-free": "reflection_free"}
SHORT_RUN = {"steps": 400, "data.size": 96, "validate_every": 400, "validation_examples": 8}
SHORT_RUN |= {"synthesis.dark_share": 0, "synthesis.distant_share": 0}  # To match the validation scenes.
TRAINING_OVERRIDES: dict[str, dict[str, object]] = {
    "Small model, short run": {},
    "with another seed": {"seed": 1},
    "without DINOv2": {"model.context_blocks": 0},
    "with random encoders": {"start_from": "random", "optimiser.encoder_rate": 5e-4},
    "without attention": {"model.attention_blocks": 0},
    "without real pairs": {"data.captured_share": 0},
}


def create_variants(runs: Path) -> Iterator[tuple[str, Method]]:
    """Yields each row's name and method."""
    bundled = load_networks("clearnet", None, ClearNetMethod.network_names)
    yield "Bundled", ClearNetMethod(bundled)
    module_kwargs, variables = bundled["clearnet"].module_kwargs, bundled["clearnet"].variables
    changes = {
        "without the gate": {"caution": -np.inf},
        "at half the inference pixel count": {"working_pixels": module_kwargs["working_pixels"] // 2},
        "at twice the inference pixel count": {"working_pixels": module_kwargs["working_pixels"] * 2},
    }
    for name, change in changes.items():
        network = Network(module_kwargs | change, variables)
        yield name, ClearNetMethod(bundled | {"clearnet": network})
    data = {"data.photos": get_data_directory() / "photos", "data.pairs": get_data_directory() / "pairs" / "train"}
    for name, overrides in TRAINING_OVERRIDES.items():
        workdir = run_training(runs / name.replace(" ", "_"), "clearnet:small", SHORT_RUN | data | overrides)
        yield name, load_method("clearnet", workdir)


def format_row(name: str, method: Method, scenes: dict[str, list[Scene]]) -> list[str]:
    def format_cell(set_name: str) -> str:
        if set_name == "reflection_free":
            return f"{np.median([scene.compute_psnr(method) for scene in scenes[set_name]]):.1f}"
        input_psnr = compute_mean_psnr(scenes[set_name], None)
        return f"{compute_mean_psnr(scenes[set_name], method) - input_psnr:.2f}"

    return [name, *map(format_cell, COLUMNS.values())]


if __name__ == "__main__":
    validation_scenes = load_validation_scenes()
    variants = create_variants(Path(sys.argv[1]))
    print_table(["", *COLUMNS], (format_row(*variant, validation_scenes) for variant in variants))
