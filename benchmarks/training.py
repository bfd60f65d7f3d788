"""Throughput, data wait and memory of finished runs: `python benchmarks/training.py WORKDIR...`."""

import json
import sys
from pathlib import Path

import numpy as np
from timing import print_table


def format_row(workdir: Path) -> list[object]:
    """Excludes the first tenth of the run, which includes compilation."""
    records = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    steady_records = records[len(records) // 10 :]
    throughputs, wait_fractions = (
        np.array([record[key] for record in steady_records]) for key in ("images_per_second", "data_wait_share")
    )
    memory = [steady_records[index]["peak_memory_gib"] for index in (len(steady_records) // 4, -1)]
    mean_wait_fraction = np.average(wait_fractions, weights=1 / throughputs)
    return [
        workdir.name,
        records[-1]["step"],
        f"{np.median(throughputs):.1f}",
        f"{mean_wait_fraction:.1%}",
        *(f"{peak:.2f}" for peak in memory),
    ]


if __name__ == "__main__":
    header = ["Run", "Steps", "Images/s", "Data wait", "Peak GiB after a third", "At the end"]
    print_table(header, map(format_row, map(Path, sys.argv[1:] or sys.exit(__doc__))))
