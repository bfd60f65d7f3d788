"""`reflect-jax evaluate`."""

import enum
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from reflect_jax.cli import console
from reflect_jax.evaluation.layouts import Pair, list_pairs
from reflect_jax.evaluation.predictors import DirectoryPredictor, MethodPredictor, Predictor
from reflect_jax.evaluation.scoring import (
    DEGRADATION_THRESHOLD_DB,
    Row,
    Score,
    list_image_rows,
    predict_example,
    score_example,
    summarize_scores,
)
from reflect_jax.evaluation.tables import TABLE_HEADINGS, format_csv, format_table_cells
from reflect_jax.media.writing import save_photo
from reflect_jax.methods.registry import DEFAULT_METHOD, METHOD_REGISTRY, load_method
from reflect_jax.storage.atomic import atomic_write, check_path_is_unused


class OutputFormat(enum.StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def evaluate(
    directories: Annotated[list[Path], typer.Argument(help="Directories of pairs, or of a public benchmark.")],
    output_format: Annotated[
        OutputFormat, typer.Option("--format", help="How to print the scores.")
    ] = OutputFormat.TABLE,
    method_names: Annotated[
        list[str] | None, typer.Option("--method", help=f"One of: {', '.join(METHOD_REGISTRY)}. May be repeated.")
    ] = None,
    weights: console.WeightsOption = None,
    predictions: Annotated[
        list[Path] | None, typer.Option(help="A directory of another method's outputs. May be repeated.")
    ] = None,
    one_view: Annotated[bool, typer.Option("--one-view", help="Ignore second/.")] = False,
    longer_edge: Annotated[
        int | None, typer.Option("--resize", min=32, help="First downsample to this longer edge, such as 512.")
    ] = None,
    per_image: Annotated[Path | None, typer.Option(help="Also write a CSV file with a row for each image.")] = None,
    save: Annotated[Path | None, typer.Option(help="Also write the method's outputs into this directory.")] = None,
    report: Annotated[Path | None, typer.Option(help="Also write an HTML page with plots and sliders.")] = None,
    overwrite: console.OverwriteOption = False,
) -> None:
    """Score methods on directories of pairs, with the unprocessed input as the baseline."""
    datasets = {directory: list_pairs(directory, one_view=one_view) for directory in directories}
    method_names = method_names or ([] if predictions and not weights else [DEFAULT_METHOD])
    if (weights or save) and len(method_names) != 1:
        raise ValueError(f"--weights and --save apply to one --method, not {len(method_names)}")
    output_paths = {
        (dataset, pair.name): _get_dataset_directory(save, dataset, datasets) / f"{pair.name}.png"
        for dataset, pairs in datasets.items()
        for pair in pairs
        if save
    }
    if not overwrite:
        for path in filter(None, (report, per_image, *output_paths.values())):
            check_path_is_unused(path)
    predictors = _create_predictors(datasets, method_names, weights, predictions or [])

    def score_pairs(dataset: Path, predictor: Predictor) -> list[Score]:
        def score_pair(pair: Pair) -> Score:
            example = predict_example(predictor, pair, longer_edge)
            if save and isinstance(predictor, MethodPredictor):
                save_photo(example.prediction.transmission, output_paths[dataset, pair.name], overwrite=overwrite)
            return score_example(example)

        with console.create_progress_bar() as progress_bar, ThreadPoolExecutor(2) as executor:
            return list(progress_bar.track(executor.map(score_pair, datasets[dataset]), len(datasets[dataset])))

    scores = {
        (str(dataset), name): score_pairs(dataset, predictor)
        for dataset in datasets
        for name, predictor in predictors[str(dataset)].items()
    }
    _print_rows([summarize_scores(*key, scores[key]) for key in scores], output_format)
    if per_image:
        with atomic_write(per_image, overwrite=overwrite) as file:
            file.write(format_csv([row for key in scores for row in list_image_rows(*key, scores[key])]).encode())
    if report:
        from reflect_jax.evaluation.report import write_report

        write_report(report, predictors, scores, longer_edge, overwrite=overwrite)


def _create_predictors(
    datasets: dict[Path, list[Pair]], method_names: list[str], weights: Path | None, prediction_roots: list[Path]
) -> dict[str, dict[str, Predictor]]:
    """The predictors by dataset name and then by label."""
    readers: dict[Path, dict[str, Predictor]] = {
        dataset: {
            f"{root}/": DirectoryPredictor(_get_dataset_directory(root, dataset, datasets), pairs)
            for root in prediction_roots
        }
        for dataset, pairs in datasets.items()
    }
    methods: dict[str, Predictor] = {
        f"{name} ({weights})" if weights else name: MethodPredictor(load_method(name, weights)) for name in method_names
    }
    return {str(dataset): methods | readers[dataset] for dataset in datasets}


def _get_dataset_directory(root: Path, dataset: Path, datasets: dict[Path, list[Pair]]) -> Path:
    """`root` itself for a single dataset. With several, each has a subdirectory of its own name."""
    names = [directory.resolve().name for directory in datasets]
    if len(set(names)) < len(names):
        raise ValueError(f"--predictions and --save need datasets with distinct names, not {', '.join(names)}")
    return root / dataset.resolve().name if len(datasets) > 1 else root


def _print_rows(rows: list[Row], output_format: OutputFormat) -> None:
    match output_format:
        case OutputFormat.JSON:
            print(json.dumps(rows, indent=2))
        case OutputFormat.CSV:
            print(format_csv(rows), end="")
        case OutputFormat.TABLE:
            table = Table(
                *(Column(heading, overflow="fold") for heading in TABLE_HEADINGS[:2]),
                *(Column(heading, justify="right", no_wrap=True) for heading in TABLE_HEADINGS[2:]),
                caption=f"degraded pairs lost over {DEGRADATION_THRESHOLD_DB} dB",
                box=box.SIMPLE_HEAD,
                pad_edge=False,
                collapse_padding=True,
            )
            for cells in format_table_cells(rows):
                table.add_row(*cells)
            Console(markup=False, emoji=False, highlight=False).print(table)
