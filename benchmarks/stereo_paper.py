"""The stereo paper's Table 1: `python benchmarks/stereo_paper.py [--weights FILE] [--ablation RUNS]`."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from stereo_scenes import split_scenes, write_test_sets
from timing import get_data_directory, print_table
from training_runs import run_training

from reflect_jax.evaluation.layouts import Pair, list_pairs
from reflect_jax.evaluation.predictors import MethodPredictor
from reflect_jax.evaluation.scoring import predict_example
from reflect_jax.imaging.metrics import mse, normalize_min_max, psnr, ssim
from reflect_jax.imaging.pixels import to_float
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.interface import Method
from reflect_jax.methods.registry import load_method, load_networks
from reflect_jax.methods.stereo_wgan.method import StereoWganMethod
from reflect_jax.storage.weights import Network, load_weights

PAPER_SCORES = {
    "Paper: its method": (16.02, 0.05, 0.61),
    "Paper: five views (Li and Lun)": (16.62, 0.04, 0.60),
    "Paper: one view (Li and Lun)": (13.99, 0.05, 0.52),
    "Paper: one view (Wen et al.)": (11.01, 0.06, 0.34),
}


def create_methods(networks: dict[str, Network]) -> dict[str, Method | None]:
    return {
        "Input": None,
        "Seeds only": StereoWganMethod(networks, regenerate_edges=False),
        "Full method": StereoWganMethod(networks),
        "Full method, histogram step": StereoWganMethod(networks, match_histograms=True),
        "ClearNet": load_method("clearnet"),
    }


def train_critic_ablation(runs: Path, scenes: Path, networks: dict[str, Network]) -> dict[str, Method | None]:
    """Trains a generator with each number of critics. All share the reconstructor in `networks`."""
    data: dict[str, object] = {f"data.{kind}": scenes / "train" / kind for kind in ("stereo", "light_fields")}
    data["data.photos"] = get_data_directory() / "photos"
    methods: dict[str, Method | None] = {"Input": None}
    for count, name in enumerate(("No critics", "One critic", "Two critics")):
        workdir = run_training(runs / f"critics_{count}", "edge_wgan:small", data | {"critics": count})
        methods[name] = StereoWganMethod(networks | load_weights(workdir).networks)
    return methods


def compute_scores(method: Method | None, pair: Pair) -> list[float]:
    """Returns min-max scaled PSNR, MSE and SSIM, and unscaled PSNR. A rejected pair gets the input's scores."""
    image = load_photo(pair.blended).pixels
    try:
        image = predict_example(MethodPredictor(method), pair).prediction.transmission.pixels if method else image
    except ValueError as error:
        print(f"{pair.blended}: {error}", file=sys.stderr)
    target = load_photo(pair.transmission).pixels
    scaled = [normalize_min_max(to_float(pixels)) for pixels in (image, target)]
    return [psnr(*scaled), mse(*scaled), ssim(*scaled), psnr(image, target)]


def print_scores(directory: Path, weights: Path | None, runs: Path | None) -> None:
    """`directory` receives the synthetic test sets. With `runs`, the rows are the ablation of the critics."""
    scenes = split_scenes((runs or directory) / "scenes")
    networks = load_networks("wgan", weights, StereoWganMethod.network_names)
    methods = train_critic_ablation(runs, scenes, networks) if runs else create_methods(networks)
    directories = write_test_sets(scenes, directory / "pairs") | {"real": get_data_directory() / "pairs" / "two_view"}
    sets = [list_pairs(directory) for directory in directories.values()]
    rows = []
    for name, method in methods.items():
        narrow, *other_means = (np.mean([compute_scores(method, pair) for pair in pairs], axis=0) for pairs in sets)
        cells = [f"{x:.{digits}f}" for x, digits in zip(narrow, (2, 3, 3, 2), strict=True)]
        rows.append([name, *cells, *(f"{means[0]:.2f} / {means[3]:.2f}" for means in other_means)])
    rows += [[name, *(f"{x:.2f}" for x in figures), "", "", ""] for name, figures in PAPER_SCORES.items()]
    print_table(["", "PSNR", "MSE", "SSIM", "Unscaled PSNR", "Wide, scaled / not", "Real, scaled / not"], rows)
    print("\nThe first four columns are on the narrow set. The paper's figures are on its own, different data.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights", type=Path, help="a weight file or workdir, instead of the bundled networks")
    parser.add_argument("--ablation", type=Path, metavar="RUNS", help="compare the critics, after training in RUNS")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_scores(Path(temporary_directory), options.weights, options.ablation and options.ablation.resolve())
