"""Selects the middle row of a light field's views. Any two of them are a rectified stereo pair."""

import collections
import math
import re
from pathlib import Path

import numpy as np

MAX_VIEWS = 9
_NUMBER = re.compile(r"\d+")


def select_middle_row(paths: list[Path]) -> list[Path]:
    """Returns the middle row of a directory's views, in order.

    Names with two numbers that vary give a row and a column. With one number, a square count from 16 up is
    a grid in reading order, and any other count is a single row. Files named unlike the rest are not views.
    """
    name_groups = collections.defaultdict(list)
    for path in paths:
        name_groups[re.sub(r"[-\d.]+", "#", path.stem)].append(path)
    views = {tuple(map(int, _NUMBER.findall(p.stem))): p for p in max(name_groups.values(), key=len, default=[])}
    view_indices = sorted(views)
    varying_axes = [i for i, column in enumerate(zip(*view_indices, strict=False)) if len(set(column)) > 1]
    grid_size = math.isqrt(len(view_indices))
    if len(varying_axes) > 1:
        rows = sorted({index[varying_axes[0]] for index in view_indices})
        view_indices = [index for index in view_indices if index[varying_axes[0]] == rows[len(rows) // 2]]
    elif grid_size >= 4 and grid_size**2 == len(view_indices):
        view_indices = view_indices[grid_size // 2 * grid_size :][:grid_size]
    return [views[view_indices[i]] for i in _select_central_indices(len(view_indices))]


def parse_mosaic(layout: str) -> tuple[int, int, bool]:
    """Returns the row count, the column count, and whether the views are interleaved pixel by pixel."""
    match = re.fullmatch(r"([1-9]\d*)x([2-9]|[1-9]\d+)( lenslet)?", layout)
    if match is None:
        raise ValueError(
            f"light fields saved as one image need data.mosaic, such as '9x9' or '14x14 lenslet', not {layout!r}"
        )
    return int(match[1]), int(match[2]), bool(match[3])


def split_mosaic(mosaic: np.ndarray, layout: str) -> list[np.ndarray]:
    """Returns the middle row of the views in one image."""
    rows, columns, lenslet = parse_mosaic(layout)
    if mosaic.shape[0] % rows or mosaic.shape[1] % columns:
        raise ValueError(f"its {mosaic.shape[1]}x{mosaic.shape[0]} pixels do not divide into {layout} views")
    if lenslet:
        return [mosaic[rows // 2 :: rows, column::columns] for column in _select_central_indices(columns)]
    views = np.hsplit(np.vsplit(mosaic, rows)[rows // 2], columns)
    return [views[column] for column in _select_central_indices(columns)]


def _select_central_indices(count: int) -> range:
    """A plenoptic camera's outer views are dark, so at most `MAX_VIEWS` central ones are used."""
    first = max(count - MAX_VIEWS, 0) // 2
    return range(first, min(first + MAX_VIEWS, count))
