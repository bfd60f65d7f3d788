"""Downloads and converts the pretrained weights of ClearNet's two encoders."""

import math
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from reflect_jax.methods.clearnet.dinov2 import PATCH_SIZE, POSITION_GRID_SIZE, WIDTH
from reflect_jax.nn.pretrained import fetch_tensors, fold_batch_norm

RESNET_REPOSITORY = "timm/resnet18.a1_in1k"
DINOV2_REPOSITORY = "facebook/dinov2-small"
DINOV2_BLOCK_COUNT = 12


def download_encoders(dinov2_block_count: int) -> dict[str, Any]:
    """Returns the parameters of `ResNet18Encoder` and `DinoV2Encoder`, from Hugging Face or its local cache."""
    if dinov2_block_count > DINOV2_BLOCK_COUNT:
        raise ValueError(
            f"model.context_blocks is {dinov2_block_count}, but {DINOV2_REPOSITORY} has {DINOV2_BLOCK_COUNT} blocks"
        )
    params: dict[str, Any] = {"backbone": fold_norms(fetch_tensors(RESNET_REPOSITORY))}
    if dinov2_block_count:
        params["context"] = convert_dinov2(fetch_tensors(DINOV2_REPOSITORY), dinov2_block_count)
    return params


def fold_norms(resnet: Mapping[str, np.ndarray]) -> dict[str, dict[str, np.ndarray]]:
    """Folds each batch norm of a PyTorch ResNet-18 into the convolution before it."""
    layers = {"conv1": ("conv1", "bn1")}
    for stage in (1, 2, 3):
        for block in (0, 1):
            flax_name, torch_name = f"layer{stage}_{block}", f"layer{stage}.{block}"
            layers |= {f"{flax_name}_conv{i}": (f"{torch_name}.conv{i}", f"{torch_name}.bn{i}") for i in (1, 2)}
            if stage > 1 and block == 0:
                layers[f"{flax_name}_downsample"] = f"{torch_name}.downsample.0", f"{torch_name}.downsample.1"
    return {name: fold_batch_norm(resnet, *layer) for name, layer in layers.items()}


def convert_dinov2(dino: Mapping[str, np.ndarray], block_count: int) -> dict[str, Any]:
    """Converts the first `block_count` blocks of a PyTorch DINOv2, and resamples its embeddings to `PATCH_SIZE`."""

    def convert_dense(*names: str) -> dict[str, np.ndarray]:
        kernel, bias = (np.concatenate([dino[f"{name}.{part}"] for name in names]) for part in ("weight", "bias"))
        return {"kernel": kernel.T, "bias": bias}

    def convert_block(name: str) -> dict[str, Any]:
        layers: dict[str, Any] = {
            "qkv": convert_dense(*(f"{name}.attention.attention.{part}" for part in ("query", "key", "value"))),
            "out": convert_dense(f"{name}.attention.output.dense"),
        }
        for i in (1, 2):
            layers[f"norm{i}"] = {"scale": dino[f"{name}.norm{i}.weight"], "bias": dino[f"{name}.norm{i}.bias"]}
            layers[f"mlp{i}"] = convert_dense(f"{name}.mlp.fc{i}")
            layers[f"scale{i}"] = dino[f"{name}.layer_scale{i}.lambda1"]
        return layers

    kernel, bias = (dino[f"embeddings.patch_embeddings.projection.{part}"] for part in ("weight", "bias"))
    # Composing the kernel with a downsampling matrix embeds a patch as DINOv2 embeds its downsampled copy.
    identity = np.eye(PATCH_SIZE, dtype=np.float32)
    downsampling = np.asarray(jax.image.resize(identity, (kernel.shape[-1], PATCH_SIZE), "cubic"))
    kernel = np.einsum("ay,bx,ocab->yxco", downsampling, downsampling, kernel, optimize=True).reshape(-1, WIDTH)
    positions = dino["embeddings.position_embeddings"][0]
    position_grid = positions[1:].reshape(math.isqrt(len(positions)), -1, WIDTH)
    return {f"block{i}": convert_block(f"encoder.layer.{i}") for i in range(block_count)} | {
        "patches": {"kernel": kernel, "bias": bias},
        "token": dino["embeddings.cls_token"][0, 0] + positions[0],
        "positions": np.asarray(
            jax.image.resize(position_grid, (POSITION_GRID_SIZE, POSITION_GRID_SIZE, WIDTH), "cubic", antialias=False)
        ),
    }
