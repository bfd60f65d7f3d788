"""One self-contained HTML page of scores and images."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np

from reflect_jax.evaluation.predictors import Predictor
from reflect_jax.evaluation.scoring import Score, predict_example, summarize_scores
from reflect_jax.evaluation.tables import TABLE_HEADINGS, format_table_cells
from reflect_jax.imaging.resizing import downsample_to_uint8_rgb
from reflect_jax.media.listing import escape_control_characters
from reflect_jax.media.photo import Photo
from reflect_jax.storage.atomic import atomic_write

EXAMPLE_COUNT = 3
"""The number of best pairs, and of worst pairs, shown for each dataset."""
THUMBNAIL_SHORTER_EDGE = 480


def write_report(
    path: Path,
    predictors: Mapping[str, Mapping[str, Predictor]],
    scores: Mapping[tuple[str, str], list[Score]],
    longer_edge: int | None,
    *,
    overwrite: bool,
) -> None:
    """Writes the table of means, each pair's PSNR improvement, and sliders for the best and worst pairs.

    `predictors` and `scores` are keyed by the dataset's name and then the method's. The first method ranks the pairs.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["escape_controls"] = escape_control_characters
    page = environment.get_template("report.html").render(
        title=", ".join(dict.fromkeys(method_name for _, method_name in scores)),
        headings=TABLE_HEADINGS,
        table=format_table_cells([summarize_scores(*key, scores[key]) for key in scores]),
        sections={
            dataset: _build_section(methods, {name: scores[dataset, name] for name in methods}, longer_edge)
            for dataset, methods in predictors.items()
        },
    )
    with atomic_write(path, overwrite=overwrite) as file:
        file.write(page.encode())


def _build_section(
    predictors: Mapping[str, Predictor], scores: dict[str, list[Score]], longer_edge: int | None
) -> dict[str, Any]:
    improvements = np.array([[score.psnr_improvement for score in values] for values in scores.values()])
    order = np.argsort(-improvements[0], stable=True)
    best = order[: min(EXAMPLE_COUNT, (len(order) + 1) // 2)]
    worst = order[len(best) :][::-1][:EXAMPLE_COUNT]

    def build_figures(indices: np.ndarray) -> list[dict[str, Any]]:
        return [_build_figure(name, predictors[name], scores[name][i], longer_edge) for i in indices for name in scores]

    return {
        "ranked": {name: [values[index] for index in order] for name, values in scores.items()},
        "top": max(np.ceil(improvements.max()), 1),
        "bottom": min(np.floor(improvements.min()), -1),
        "cases": {"Best": build_figures(best), "Worst": build_figures(worst)},
    }


def _build_figure(method_name: str, predictor: Predictor, score: Score, longer_edge: int | None) -> dict[str, Any]:
    example = predict_example(predictor, score.pair, longer_edge)
    return {
        "method": method_name,
        "score": score,
        "before": _encode_data_url(example.blended),
        "after": _encode_data_url(example.prediction.transmission),
        "target": _encode_data_url(example.target),
    }


def _encode_data_url(photo: Photo) -> str:
    thumbnail = downsample_to_uint8_rgb(photo.srgb_pixels, THUMBNAIL_SHORTER_EDGE)
    encoded = cv2.imencode(".jpg", thumbnail[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])[1]
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"
