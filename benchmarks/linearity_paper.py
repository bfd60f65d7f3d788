"""The tables of "Beyond Linearity": `python benchmarks/linearity_paper.py [--weights FILE] [--ablation RUNS] ...`.

By default, it scores the weights on real pairs and on the three reflection types.
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from realism import compute_inception_score, train_classifier
from timing import get_data_directory, print_table
from training_runs import run_training

import reflect_jax
from reflect_jax.evaluation.layouts import list_pairs
from reflect_jax.evaluation.predictors import MethodPredictor
from reflect_jax.evaluation.scoring import predict_example, score_example
from reflect_jax.media.listing import list_photos
from reflect_jax.methods.beyond_linearity.blending import REFLECTION_TYPES
from reflect_jax.methods.registry import load_method

type Model = tuple[Sequence[Path | None], tuple[str, ...]]
"""The weights of each seed, where None is the bundled file, and the paper's scores."""

SHORT_RUN_STEPS = 300
SEEDS = 0, 1
# The paper's PSNR / SSIM.
PAPER_TYPE_SCORES = ("21.06 / 0.770", "22.90 / 0.840", "21.01 / 0.780", "21.66 / 0.796")
PAPER_COMPLETE_SCORES = ("21.28 / 0.818", "23.71 / 0.855", "21.66 / 0.796")
ABLATIONS: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    "pixels_only": (("gradients", "reconstruction"), ("18.68 / 0.727", "20.83 / 0.780", "19.41 / 0.762")),
    "no_reconstruction": (("reconstruction",), ("19.03 / 0.752", "21.01 / 0.805", "20.27 / 0.774")),
    "no_gradients": (("gradients",), ("19.30 / 0.748", "21.28 / 0.813", "20.23 / 0.766")),
    "complete": ((), PAPER_COMPLETE_SCORES),
}


def synthesize_pairs(runs: Path, name: str, **options: Any) -> Path:
    """Synthesizes pairs from the Kodak photos, which no model trains on."""
    reflect_jax.synthesize(get_data_directory() / "clean", runs / "pairs" / name, size=256, overwrite=True, **options)
    return runs / "pairs" / name


def synthesize_type_sets(runs: Path) -> dict[str, list[Path]]:
    return {
        kind: [synthesize_pairs(runs, kind, kind=kind, count=32, seed=seed)]
        for seed, kind in enumerate(REFLECTION_TYPES)
    }


def get_real_sets() -> dict[str, list[Path]]:
    return {
        "Real20": [get_data_directory() / "pairs" / "real20"],
        "SIR2 wild": [get_data_directory() / "pairs" / "wild"],
    }


def prepare_all_sets(runs: Path) -> dict[str, list[Path]]:
    return get_real_sets() | {
        "Synthetic": [directory for directories in synthesize_type_sets(runs).values() for directory in directories]
    }


def train_short_run(runs: Path, name: str, overrides: dict[str, object], seed: int = 0) -> Path:
    data = {"data.photos": get_data_directory() / "photos", "data.pairs": get_data_directory() / "pairs" / "train"}
    overrides = {"steps": SHORT_RUN_STEPS, "seed": seed, **data, **overrides}
    return run_training(runs / f"{name}_{seed}", "rmnet:small", overrides)


def print_comparison(sets: dict[str, list[Path]], models: dict[str, Model]) -> None:
    """Prints PSNR / SSIM of the input and of each model's weights, with the paper's figures for it."""
    rows: dict[str, list[str]] = {"Input": []}
    pair_sets = [[pair for directory in directories for pair in list_pairs(directory)] for directories in sets.values()]
    for name, (weight_files, paper) in models.items():
        for index, weights in enumerate(weight_files):
            predictor = MethodPredictor(load_method("rmnet", weights))
            scores = [[score_example(predict_example(predictor, pair)) for pair in pairs] for pairs in pair_sets]
            title = f"{name}, seed {SEEDS[index]}" if len(weight_files) > 1 else name
            rows["Input"] = [format_means([score.input for score in set_scores]) for set_scores in scores]
            rows[title] = [format_means([score.output for score in set_scores]) for set_scores in scores]
        if paper:
            rows[f"{name}, in the paper"] = list(paper)
    print_table(["PSNR / SSIM", *sets], ([name, *cells] for name, cells in rows.items()))


def format_means(scores: Sequence[Mapping[str, float]]) -> str:
    return "{:.2f} / {:.3f}".format(*(np.mean([score[key] for score in scores]) for key in ("psnr", "ssim")))


def print_scores(directory: Path, weights: Path | None) -> None:
    """The synthetic pairs come from the bundled SynNet, so that all `weights` get the same ones."""
    print_comparison(get_real_sets(), {"RmNet": ([weights], PAPER_COMPLETE_SCORES[:2])})
    print()
    sets = synthesize_type_sets(directory)
    sets["all"] = [directories[0] for directories in sets.values()]
    print_comparison(sets, {"RmNet": ([weights], PAPER_TYPE_SCORES)})


def print_loss_ablation(runs: Path) -> None:
    models: dict[str, Model] = {}
    for name, (dropped, paper) in ABLATIONS.items():
        overrides: dict[str, object] = {f"loss.{term}": 0.0 for term in dropped}
        models[name] = [train_short_run(runs, name, overrides, seed) for seed in SEEDS], paper
    print_comparison(prepare_all_sets(runs), models)


def print_synthesis_comparison(runs: Path) -> None:
    data = get_data_directory()
    reflection_paths = list_photos(data / "reflections") + list_photos(data / "pairs" / "train" / "blended")
    reflection_free_paths = list_photos(data / "pairs" / "train" / "transmission")
    reflection_free_paths += list_photos(data / "photos" / "coco")[: len(reflection_paths) - len(reflection_free_paths)]
    classify = train_classifier(reflection_paths, reflection_free_paths)
    linear, synnet = (synthesize_pairs(runs, blend, blend=blend, count=96) for blend in ("linear", "synnet"))
    groups = {
        "Reflection-free photos": (synnet / "transmission", "", ""),
        "Linear blends": (linear / "blended", "74% to 87%", "1.134 to 1.194"),
        "SynNet": (synnet / "blended", "93%", "1.272"),
        "Real photos (Real20)": (data / "pairs" / "real20" / "blended", "97%", ""),
    }
    rows = []
    for name, (directory, paper_fraction, paper_score) in groups.items():
        probabilities = classify(list_photos(directory))
        fraction, inception_score = (probabilities > 0.5).mean(), compute_inception_score(probabilities)
        rows.append([name, f"{fraction:.0%}", paper_fraction, f"{inception_score:.3f}", paper_score])
    print_table(["", "Classified as reflection", "In the paper", "Inception score", "In the paper"], rows)
    print()
    blends: dict[str, Model] = {
        "RmNet on linear blends": ([train_short_run(runs, "linear", {"synnet": "linear"})], ()),
        "RmNet on SynNet's": ([train_short_run(runs, "complete", {})], PAPER_COMPLETE_SCORES[:2]),
    }
    print_comparison(get_real_sets(), blends)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--weights", type=Path, help="a weight file or workdir, instead of the bundled RmNet")
    group.add_argument("--ablation", type=Path, metavar="RUNS", help="compare the losses, after training in RUNS")
    group.add_argument("--synthesis", type=Path, metavar="RUNS", help="compare SynNet with linear blends, likewise")
    options = parser.parse_args()
    if options.ablation:
        print_loss_ablation(options.ablation.resolve())
    elif options.synthesis:
        print_synthesis_comparison(options.synthesis.resolve())
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print_scores(Path(temporary_directory), options.weights)
    print("\nThe paper's figures come from its full-size networks and, except for Real20, from other test images.")
