"""Loading of pretrained ImageNet networks that are stored under PyTorch's tensor names."""

from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from reflect_jax.nn.layers import NORM_EPSILON, Conv, FeatureMap, normalize_imagenet, space_to_depth


def fetch_tensors(source: str) -> dict[str, np.ndarray]:
    """Loads tensors from `source`, which is a .safetensors path or a Hugging Face repository."""
    if source.endswith(".safetensors"):
        return load_file(Path(source).expanduser())
    try:
        return load_file(hf_hub_download(source, "model.safetensors"))
    except OSError as error:
        raise OSError(f"could not download {source} from Hugging Face: {error}") from error


def fold_batch_norm(tensors: Mapping[str, np.ndarray], conv: str, norm: str) -> dict[str, np.ndarray]:
    """Returns the Flax parameters of layer `conv`, with batch norm `norm` folded in if it exists."""
    kernel = tensors[f"{conv}.weight"].transpose(2, 3, 1, 0)
    bias = tensors.get(f"{conv}.bias", np.zeros(kernel.shape[-1], np.float32))
    if f"{norm}.running_var" not in tensors:
        return {"kernel": kernel, "bias": bias}
    scale = tensors[f"{norm}.weight"] / np.sqrt(tensors[f"{norm}.running_var"] + NORM_EPSILON)
    return {
        "kernel": kernel * scale,
        "bias": tensors[f"{norm}.bias"] + (bias - tensors[f"{norm}.running_mean"]) * scale,
    }


class VggFeatures:
    """The first `depth` convolutions of a VGG, with or without batch norm, for perceptual losses."""

    def __init__(self, source: str, depth: int) -> None:
        tensors = fetch_tensors(source)
        kernels = [name for name, tensor in tensors.items() if name.startswith("features.") and tensor.ndim == 4]
        layer_indices = sorted(int(name.split(".")[1]) for name in kernels)[:depth]
        if len(layer_indices) < depth:
            raise ValueError(
                f"{source}: expected {depth} VGG kernels named features.N.weight, found {len(layer_indices)}"
            )
        self._convs = [fold_batch_norm(tensors, f"features.{i}", f"features.{i + 1}") for i in layer_indices]
        # Layer indices are sequential, so a gap larger than the first one indicates a pooling layer.
        gaps = np.diff(layer_indices)
        self._follows_pooling = [False, *(gaps > gaps[:1])]

    def __call__(self, images: FeatureMap) -> FeatureMap:
        x = normalize_imagenet(images)
        for params, follows_pooling in zip(self._convs, self._follows_pooling, strict=True):
            if follows_pooling:
                x = space_to_depth(x).reshape(len(x), x.shape[1] // 2, x.shape[2] // 2, 4, -1).max(3)
            x = jax.nn.relu(Conv(len(params["bias"]), 3, padding=1).apply({"params": params}, x))  # type: ignore[arg-type]
        return x
