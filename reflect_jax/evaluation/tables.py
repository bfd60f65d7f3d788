"""Formats rows of scores as table cells and as CSV."""

import csv
import io
import itertools
from collections.abc import Sequence

from reflect_jax.evaluation.scoring import METRIC_COLUMNS, Row
from reflect_jax.media.listing import escape_control_characters

TABLE_HEADINGS = ["Set", "Method", *(heading for heading, _ in METRIC_COLUMNS.values()), "Degraded"]


def format_table_cells(rows: Sequence[Row]) -> list[list[str]]:
    """Cells under `TABLE_HEADINGS`: for each dataset, a line for the input, and then one for each method."""

    def format_metrics(row: Row, prefix: str) -> list[str]:
        return [format(row[prefix + name], number_format) for name, (_, number_format) in METRIC_COLUMNS.items()]

    lines = []
    for dataset_name, group in itertools.groupby(rows, lambda row: row["set"]):
        method_rows = list(group)
        lines.append([dataset_name, "input", *format_metrics(method_rows[0], "input_"), ""])
        for row in method_rows:
            lines.append(["", row["method"], *format_metrics(row, ""), f"{row['harmed_pairs']}/{row['pairs']}"])
    return [[escape_control_characters(cell) for cell in line] for line in lines]


def format_csv(rows: Sequence[Row]) -> str:
    """CSV with a header line."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({key: _escape_name(value) if isinstance(value, str) else value for key, value in row.items()})
    return text.getvalue()


def _escape_name(name: str) -> str:
    """A spreadsheet would evaluate some names as formulas. The prefix ./ keeps them text, and the same path."""
    name = escape_control_characters(name)
    return f"./{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
