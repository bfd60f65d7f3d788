"""ClearNet: a U-Net with two pretrained encoders and an attention bottleneck. See docs/clearnet.md.

Layer names and the fields of `ClearNet` are stored in weight files and checkpoints, so they must not change.
"""

import functools
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from reflect_jax.methods.clearnet.dinov2 import DinoV2Encoder
from reflect_jax.methods.clearnet.parallax import RESIDUAL_SCALE, WARP_CHANNELS
from reflect_jax.methods.clearnet.resnet import ResNet18Encoder
from reflect_jax.methods.clearnet.resolution import DEFAULT_PIXEL_COUNT
from reflect_jax.nn.layers import Conv, FeatureMap, depth_to_space, space_to_depth

ATTENTION_HEAD_WIDTH = 64
_ZEROS = nn.initializers.zeros
_Conv3x3 = functools.partial(Conv, kernel_size=3, padding=1, kernel_init=nn.initializers.lecun_normal())


class Prediction(NamedTuple):
    """A float32 per-pixel affine transform, such that `transmission = blended * (1 + gain) + offset`."""

    gain: Float[Array, "n h w 3"]
    offset: Float[Array, "n h w 3"]
    gate_logit: Float[Array, " n"]
    """The log odds that the image contains a reflection, under equal class priors."""

    def apply_gate(self, logit_threshold: float) -> "Prediction":
        """Attenuates the gain and the offset exponentially as `gate_logit` falls below `logit_threshold`."""
        weight = jnp.exp(jnp.minimum(self.gate_logit - logit_threshold, 0))[:, None, None, None]
        return self._replace(gain=weight * self.gain, offset=weight * self.offset)

    def compute_transmission(self, blended: Array) -> Array:
        return blended * (1 + self.gain) + self.offset


class ConvBlock(nn.Module):
    """A pre-norm residual block of two 3x3 convolutions, initialized to the identity."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        conv = functools.partial(_Conv3x3, x.shape[-1])
        y = nn.silu(conv(name="conv1")(nn.RMSNorm(dtype=self.dtype, name="norm")(x)))
        return x + conv(name="conv2", kernel_init=_ZEROS)(y)


class AttentionBlock(nn.Module):
    """A transformer block with global attention and QK norm. It has no position embedding, so it accepts any size."""

    dtype: DTypeLike

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        n, h, w, c = x.shape
        norm = functools.partial(nn.RMSNorm, dtype=self.dtype)
        dense = functools.partial(nn.Dense, dtype=self.dtype)
        heads = dense(3 * c, name="qkv")(norm(name="norm1")(x)).reshape(n, h * w, -1, min(ATTENTION_HEAD_WIDTH, c))
        q, k, v = jnp.split(heads, 3, axis=2)
        y = jax.nn.dot_product_attention(norm(name="q_norm")(q), norm(name="k_norm")(k), v)
        x = x + dense(c, name="out", kernel_init=_ZEROS)(y.reshape(x.shape))
        # Without the barrier, XLA's CPU backend computes the gradient of silu three times.
        y = nn.silu(jax.lax.optimization_barrier(dense(2 * c, name="mlp1")(norm(name="norm2")(x))))
        return x + dense(c, name="mlp2", kernel_init=_ZEROS)(y)


class ClearNet(nn.Module):
    """Predicts a gain and an offset per pixel. Both are zero at initialization."""

    widths: tuple[int, ...] = (48, 64, 128, 256)
    """Channel counts of the U-Net at strides 2, 4, 8 and 16."""
    encoder_widths: tuple[int, ...] = (64, 128, 256)
    """Channel counts of the three ResNet-18 stages."""
    context_blocks: int = 0
    """The number of DINOv2-small blocks, from 0 to 12."""
    attention_blocks: int = 4
    working_pixels: int = DEFAULT_PIXEL_COUNT
    """The pixel count at inference. Any size is valid, but accuracy is best at the scale of the training data."""
    caution: float = 0.0
    """The `logit_threshold` of `Prediction.apply_gate`. In the gate's bias, fine-tuning would undo it."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(
        self, blended: Float[Array, "n h w 3"], parallax: Float[Array, "n h w 16"] | None = None
    ) -> Prediction:
        """Predicts the correction.

        Args:
            blended: sRGB in [0, 1]. Height and width are multiples of `SIZE_MULTIPLE`.
            parallax: the output of `compute_parallax_features`, or None for a single view.
        """
        if parallax is None:
            parallax = jnp.zeros((*blended.shape[:3], WARP_CHANNELS))
        conv = functools.partial(nn.Conv, dtype=self.dtype)
        zero_dense = functools.partial(nn.Dense, dtype=self.dtype, kernel_init=_ZEROS)
        resnet_features = ResNet18Encoder(self.encoder_widths, self.dtype, name="backbone")(blended)
        mean_features, minimum_features = jnp.split(parallax.astype(self.dtype), 2, -1)
        x = space_to_depth(jnp.concatenate([(2 * blended - 1).astype(self.dtype), mean_features], -1))
        x = _Conv3x3(self.widths[0], name="stem")(x)
        x += zero_dense(self.widths[0], name="darkest")(space_to_depth(minimum_features))
        skips = []
        for level, (width, features) in enumerate(zip(self.widths[1:], resnet_features, strict=True)):
            x = self._apply_conv_blocks(x, "encode", level)
            skips.append(x)
            features = nn.RMSNorm(dtype=self.dtype, name=f"feature_norm{level}")(features)
            x = conv(width, (1, 1), name=f"down{level}")(jnp.concatenate([space_to_depth(x), features], -1))
        if self.context_blocks:
            dinov2_features = DinoV2Encoder(self.context_blocks, self.dtype, name="context")(blended)
            dinov2_features = nn.LayerNorm(name="context_norm")(dinov2_features)
            x += nn.Dense(x.shape[-1], dtype=self.dtype, name="from_context")(dinov2_features)
        for i in range(self.attention_blocks):
            if i % 2 == 0:
                x = ConvBlock(self.dtype, name=f"middle{i}")(x)
            x = AttentionBlock(self.dtype, name=f"attention{i}")(x)
        pooled = nn.RMSNorm(use_scale=False, name="gate_norm")(x).mean((1, 2))
        gate_logit = zero_dense(1, dtype=jnp.float32, name="presence")(pooled)[:, 0]
        for level, skip in reversed(list(enumerate(skips))):
            x = skip + depth_to_space(conv(4 * skip.shape[-1], (1, 1), name=f"up{level}")(x))
            x = self._apply_conv_blocks(x, "decode", level)
        # 3 gain channels, 12 offset channels, and 1 unused channel that pads the width for tensor cores.
        maps = 0.1 * conv(16, (3, 3), name="head", kernel_init=_ZEROS)(x).astype(jnp.float32)
        # Weighting each composite's residual converges much faster than regressing its detail.
        weights = jax.lax.optimization_barrier(_upsample_2x(zero_dense(4, name="trust")(x).astype(jnp.float32)))
        view_residual = sum(weights[..., i, None] * parallax[..., 4 * i : 4 * i + 3] for i in range(4)) / RESIDUAL_SCALE
        return Prediction(_upsample_2x(maps[..., :3]), depth_to_space(maps[..., 3:15]) + view_residual, gate_logit)

    def _apply_conv_blocks(self, x: FeatureMap, name_prefix: str, level: int) -> FeatureMap:
        """Applies one block at level 0, which is the most expensive, and two at the other levels."""
        for i in range(min(level + 1, 2)):
            x = ConvBlock(self.dtype, name=f"{name_prefix}{level}_{i}")(x)
        return x


def _upsample_2x(x: FeatureMap) -> FeatureMap:
    """Upsamples bilinearly. `jax.image.resize` gives the same result with dense matrices, and is much slower."""
    h, w = x.shape[1:3]
    padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "edge")
    rows = [0.75 * padded[:, 1:-1] + 0.25 * padded[:, i : i + h] for i in (0, 2)]
    phases = [0.75 * row[:, :, 1:-1] + 0.25 * row[:, :, i : i + w] for row in rows for i in (0, 2)]
    return depth_to_space(jnp.concatenate(phases, -1))
