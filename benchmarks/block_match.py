"""`block_match` compared with OpenCV's StereoBM in speed and accuracy: `python benchmarks/block_match.py`."""

from collections.abc import Iterator

import cv2
import jax
import numpy as np
from timing import get_data_directory, print_table, time_interleaved

from reflect_jax import block_match
from reflect_jax.media.listing import match_by_stem

BLOCK_SIZE = 9
SIZES = ((256, 256, 32), (480, 640, 64), (1080, 1920, 128), (2160, 3840, 256))


def compare_speed(left: np.ndarray, right: np.ndarray, disparity_count: int) -> dict[str, float]:
    baseline = cv2.StereoBM.create(disparity_count, BLOCK_SIZE)
    calls = {
        "reflect_jax": lambda: np.asarray(block_match(left, right, disparity_count, BLOCK_SIZE)),
        "baseline": lambda: baseline.compute(left, right),
    }
    return time_interleaved(calls, repeat_count=int(np.clip(5e7 / left.size, 5, 200)))


def measure_speed_rows(views: list[np.ndarray]) -> Iterator[list[object]]:
    for height, width, disparity_count in SIZES:
        left, right = (cv2.resize(view, (width, height)) for view in views)
        seconds = compare_speed(left, right, disparity_count)
        times = [f"{1000 * seconds[name]:.2f} ms" for name in ("baseline", "reflect_jax")]
        yield [f"{width}x{height}", disparity_count, *times, f"{seconds['baseline'] / seconds['reflect_jax']:.1f}x"]


def compute_error_rates(left: np.ndarray, right: np.ndarray, target: np.ndarray) -> list[float]:
    """Returns four fractions: the bad-1 error rates of `block_match` and StereoBM where StereoBM is valid, that of
    `block_match` on all pixels with ground truth, and StereoBM's coverage of those pixels.
    """
    disparity_count = 16 * (int(target.max()) // 16 + 1)
    baseline_disparity = cv2.StereoBM.create(disparity_count, BLOCK_SIZE).compute(left, right) / 16
    predicted_disparity = np.asarray(block_match(left, right, disparity_count, BLOCK_SIZE))
    has_target = target > 0
    is_valid = has_target & (baseline_disparity >= 0)
    # The ground truth and `block_match` are integers, so round StereoBM's subpixel disparities too.
    is_error, is_baseline_error = (
        np.abs(disparity - target) > 1 for disparity in (predicted_disparity, np.rint(baseline_disparity))
    )
    coverage = is_valid.sum() / has_target.sum()
    return [is_error[is_valid].mean(), is_baseline_error[is_valid].mean(), is_error[has_target].mean(), coverage]


def main() -> None:
    files = match_by_stem(get_data_directory() / "stereo" / "middlebury", "left", "right", "disparity")
    scenes = [
        [np.asarray(cv2.imread(str(path), cv2.IMREAD_GRAYSCALE)) for path in paths.values()] for paths in files.values()
    ]
    print(f"On {jax.devices()[0].device_kind}, from NumPy to NumPy\n")
    print_table(["Size", "Disparities", "StereoBM", "block_match", "Speed"], measure_speed_rows(scenes[0][:2]))
    scene_rates = [compute_error_rates(*scene) for scene in scenes]
    error_rate, baseline_error_rate, dense_error_rate, coverage = np.mean(scene_rates, axis=0)
    print(f"\nOn {len(scenes)} Middlebury scenes StereoBM is valid at {coverage:.1%} of the pixels with ground truth.")
    print(f"Bad-1 error rate there: StereoBM {baseline_error_rate:.2%}, block_match {error_rate:.2%}.")
    print(f"On all pixels with ground truth: block_match {dense_error_rate:.2%}.")


if __name__ == "__main__":
    main()
