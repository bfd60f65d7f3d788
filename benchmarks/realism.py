"""Scores the realism of synthetic reflections with a classifier trained on real photos with and without glass."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reflect_jax.imaging.resizing import resize_to_float_rgb
from reflect_jax.media.reading import load_photo
from reflect_jax.methods.clearnet.pretrained import download_encoders
from reflect_jax.methods.clearnet.resnet import ResNet18Encoder

IMAGE_SIZE = 160
Classifier = Callable[[list[Path]], np.ndarray]


def train_classifier(reflection_paths: list[Path], reflection_free_paths: list[Path]) -> Classifier:
    """Fits logistic regression on frozen ResNet-18 features. The classifier returns each photo's P(reflection)."""
    encoder: Any = ResNet18Encoder((64, 128, 256), jnp.float32)
    variables = {"params": download_encoders(0)["backbone"]}
    pool_features = jax.jit(
        lambda x: jnp.concatenate([features.mean((0, 1, 2)) for features in encoder.apply(variables, x[None])])
    )

    def extract_features(paths: list[Path]) -> np.ndarray:
        return np.stack(
            [pool_features(resize_to_float_rgb(load_photo(path).pixels, (IMAGE_SIZE, IMAGE_SIZE))) for path in paths]
        )

    training_features = extract_features(reflection_paths + reflection_free_paths)
    labels = np.arange(len(training_features)) < len(reflection_paths)
    mean, std = training_features.mean(0), training_features.std(0) + 1e-3
    inputs, weights = (training_features - mean) / std, np.zeros(training_features.shape[1])
    for _ in range(500):
        weights -= 0.02 * (inputs.T @ (_sigmoid(inputs @ weights) - labels) / len(labels) + 0.05 * weights)
    return lambda paths: _sigmoid((extract_features(paths) - mean) / std @ weights)


def compute_inception_score(probabilities: np.ndarray) -> float:
    """Returns the exponential of the mean KL divergence between each two-class prediction and their marginal."""
    predictions = np.stack([probabilities, 1 - probabilities]).clip(1e-9)
    return float(np.exp((predictions * np.log(predictions / predictions.mean(1, keepdims=True))).sum(0).mean()))


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))
