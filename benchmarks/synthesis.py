"""Compares ClearNet's synthetic reflections with real ones: `python benchmarks/synthesis.py [WEIGHTS]`.

No test set is read. The gap between the two rows of real pairs also measures overfitting.
"""

import sys

import numpy as np
from timing import print_table
from validation_scenes import Scene, compute_mean_psnr, load_real_scenes, synthesize_scenes

from reflect_jax.imaging.flow import gaussian_blur
from reflect_jax.imaging.resizing import resize_to_float_rgb, select_resolution_bucket
from reflect_jax.methods.clearnet.model import ClearNet
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.interface import Method
from reflect_jax.methods.registry import load_method
from reflect_jax.training.config import load_config

SCENE_COUNT = 80


def compute_statistics(scene: Scene) -> tuple[float, float]:
    """Returns the mean transmission intensity, and the band-pass fraction of the reflection's standard deviation."""
    shape = select_resolution_bucket(
        len(scene.transmission), scene.transmission.shape[1], ClearNet.working_pixels, SIZE_MULTIPLE
    )
    blended, transmission = (resize_to_float_rgb(pixels, shape) for pixels in (scene.views[0], scene.transmission))
    blended_detail, transmission_detail = (image - gaussian_blur(image, 2) for image in (blended, transmission))
    transmittance = np.vdot(blended_detail, transmission_detail) / np.vdot(transmission_detail, transmission_detail)
    reflection = blended - transmittance * transmission
    # Higher frequencies are mostly noise and residual misalignment.
    band_pass = gaussian_blur(reflection, 1.5) - gaussian_blur(reflection, 6)
    return transmission.mean(), band_pass.std() / reflection.std()


def format_row(name: str, scenes: list[Scene], method: Method) -> list[object]:
    medians = np.median([compute_statistics(scene) for scene in scenes], 0)
    psnr_improvement = compute_mean_psnr(scenes, method) - compute_mean_psnr(scenes, None)
    return [name, len(scenes), *(f"{median:.2f}" for median in medians), f"{psnr_improvement:.1f}"]


if __name__ == "__main__":
    clearnet = load_method("clearnet", *sys.argv[1:2])
    shares = {name: load_config("clearnet", {}).synthesis[name] for name in ("dark_share", "distant_share")}
    sets = {
        "Real, trained on": load_real_scenes(training=True),
        "Real, held out": load_real_scenes(),
        "Synthetic, with no grayscale, lights or panes": synthesize_scenes(
            SCENE_COUNT, two_view_share=0, clean_share=0, **shares
        ),
        "without `dark_share` and `distant_share`": synthesize_scenes(SCENE_COUNT, two_view_share=0, clean_share=0),
    }
    header = ["", "Pairs", "Transmission brightness", "Reflection detail", "PSNR improvement"]
    print_table(header, (format_row(*item, clearnet) for item in sets.items()))
