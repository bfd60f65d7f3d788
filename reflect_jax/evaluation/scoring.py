"""Scores predictions against the ground truth, with the unprocessed input as the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from reflect_jax.errors import attribute_errors_to
from reflect_jax.evaluation.layouts import Pair
from reflect_jax.evaluation.predictors import Prediction, Predictor, limit_longer_edge
from reflect_jax.imaging.metrics import lmse, ncc, psnr, ssim, tone_matched_psnr
from reflect_jax.imaging.pixels import to_rgb
from reflect_jax.media.photo import Photo
from reflect_jax.media.reading import load_photo

METRICS = {"psnr": psnr, "ssim": ssim, "tone_matched_psnr": tone_matched_psnr, "ncc": ncc, "lmse": lmse}
METRIC_COLUMNS = {
    "psnr": ("PSNR", ".2f"),
    "ssim": ("SSIM", ".3f"),
    "tone_matched_psnr": ("Tone-matched", ".2f"),
    "ncc": ("NCC", ".3f"),
    "lmse": ("LMSE", ".4f"),
}
"""The heading and the number format of each metric in a table."""
DEGRADATION_THRESHOLD_DB = 0.5

Row = dict[str, Any]


class Example(NamedTuple):
    """The decoded images of one pair, and a prediction."""

    pair: Pair
    blended: Photo
    target: Photo
    prediction: Prediction


@dataclass(frozen=True)
class Score:
    """`METRICS` of one pair's input and output."""

    pair: Pair
    view_count: int
    input: dict[str, float]
    output: dict[str, float]

    @property
    def psnr_improvement(self) -> float:
        """In dB."""
        return self.output["psnr"] - self.input["psnr"]


def predict_example(predictor: Predictor, pair: Pair, longer_edge: int | None = None) -> Example:
    """Loads the pair, downsampled to `longer_edge` if that is given, and predicts its transmission."""
    blended, target = (limit_longer_edge(load_photo(path), longer_edge) for path in (pair.blended, pair.transmission))
    with attribute_errors_to(pair.blended):
        return Example(pair, blended, target, predictor(pair, blended, longer_edge))


def score_example(example: Example) -> Score:
    """Scores at the images' resolution and bit depth. Linear and PQ images are scored as sRGB."""
    target = to_rgb(example.target.srgb_pixels)
    with attribute_errors_to(example.pair.blended):
        input_metrics, output_metrics = (
            {name: metric(to_rgb(photo.srgb_pixels), target) for name, metric in METRICS.items()}
            for photo in (example.blended, example.prediction.transmission)
        )
    return Score(example.pair, example.prediction.view_count, input_metrics, output_metrics)


def summarize_scores(dataset_name: str, method_name: str, scores: Sequence[Score]) -> Row:
    """The counts and the mean of each metric, for one method on one dataset."""
    row: Row = {"set": dataset_name, "pairs": len(scores)}
    row["two_view_pairs"] = sum(score.view_count > 1 for score in scores)
    row |= _average_metrics(scores, ("psnr", "ssim", "tone_matched_psnr"))
    row["harmed_pairs"] = sum(score.psnr_improvement < -DEGRADATION_THRESHOLD_DB for score in scores)
    return row | _average_metrics(scores, ("ncc", "lmse")) | {"method": method_name}


def list_image_rows(dataset_name: str, method_name: str, scores: Sequence[Score]) -> list[Row]:
    """The metrics of each pair."""
    return [
        {"set": dataset_name, "method": method_name, "image": score.pair.name, "views": score.view_count}
        | _average_metrics([score], list(METRICS))
        for score in scores
    ]


def _average_metrics(scores: Sequence[Score], names: Sequence[str]) -> Row:
    row = {}
    for name in names:
        row[f"input_{name}"] = float(np.mean([score.input[name] for score in scores]))
        row[name] = float(np.mean([score.output[name] for score in scores]))
    return row
