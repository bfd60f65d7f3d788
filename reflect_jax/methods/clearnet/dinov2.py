"""ClearNet's semantic encoder: a DINOv2 vision transformer."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from reflect_jax.nn.layers import normalize_imagenet

PATCH_SIZE = 16
WIDTH = 384
HEAD_COUNT = 6
POSITION_GRID_SIZE = 16
"""Height and width of the learned position embedding, which is interpolated to the patch grid."""


class TransformerBlock(nn.Module):
    """Pre-norm self-attention and MLP, each with LayerScale."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: Float[Array, "n tokens c"]) -> Float[Array, "n tokens c"]:
        norm = functools.partial(nn.LayerNorm, dtype=self.dtype)
        dense = functools.partial(nn.Dense, dtype=self.dtype)
        scale1, scale2 = (self.param(f"scale{i}", nn.initializers.constant(0.1), (WIDTH,)) for i in (1, 2))
        heads = dense(3 * WIDTH, name="qkv")(norm(name="norm1")(x)).reshape(*x.shape[:2], 3 * HEAD_COUNT, -1)
        y = jax.nn.dot_product_attention(*jnp.split(heads, 3, axis=2))
        x += scale1 * dense(WIDTH, name="out")(y.reshape(x.shape))
        y = nn.gelu(dense(4 * WIDTH, name="mlp1")(norm(name="norm2")(x)))
        return x + scale2 * dense(WIDTH, name="mlp2")(y)


class DinoV2Encoder(nn.Module):
    """The first `block_count` blocks of DINOv2-small. The patch size equals the stride of the U-Net's bottleneck."""

    block_count: int
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"]) -> Float[Array, "n rows columns c"]:
        n, rows, columns = len(images), images.shape[1] // PATCH_SIZE, images.shape[2] // PATCH_SIZE
        patches = normalize_imagenet(images).reshape(n, rows, PATCH_SIZE, columns, -1).swapaxes(2, 3)
        x = nn.Dense(WIDTH, dtype=self.dtype, name="patches")(patches.reshape(n, rows * columns, -1))
        position_embedding = self.param(
            "positions", nn.initializers.normal(0.02), (POSITION_GRID_SIZE, POSITION_GRID_SIZE, WIDTH)
        )
        x += jax.image.resize(position_embedding, (rows, columns, WIDTH), "cubic").reshape(-1, WIDTH)
        # The class token's output is unused, but the pretrained patch features degrade without it.
        class_token = self.param("token", nn.initializers.normal(0.02), (WIDTH,))
        x = jnp.concatenate([x, jnp.broadcast_to(class_token, (n, 1, WIDTH))], 1)
        for i in range(self.block_count):
            x = TransformerBlock(self.dtype, name=f"block{i}")(x)
        return x[:, :-1].reshape(n, rows, columns, WIDTH)
