"""The stereo method's networks: two U-Nets, for edge regeneration and for reconstruction, and the critic.

Layer names and the fields of `UNet` are stored in weight files and checkpoints, so they must not change.
"""

import functools
import itertools
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from reflect_jax.methods.stereo_wgan.integration import integrate_gradients
from reflect_jax.methods.stereo_wgan.parallax import PARALLAX_CHANNELS
from reflect_jax.nn.layers import DCGAN_INIT, NORM_EPSILON, Conv, FeatureMap, leaky_relu

# A generated pixel is a transmission edge if all of its channels exceed this value.
GENERATED_EDGE_THRESHOLD = 0.05
# The transmission's weight in a mixture, assumed where there are no edges.
PRIOR_TRANSMISSION_WEIGHT = 0.6
_UnbiasedConv = functools.partial(Conv, use_bias=False)


def _initialize_norm_scale(key: Array, shape: Any, dtype: Any) -> Array:
    return 1 + DCGAN_INIT(key, shape, dtype)


class _SyncBatchNormModule(nn.Module):
    """A module whose batch norms average their statistics over the `pmap` axis `axis_name`."""

    dtype: DTypeLike = jnp.float32
    axis_name: str | None = None

    def apply_batch_norm(self, x: FeatureMap, index: int, train: bool) -> FeatureMap:
        return nn.BatchNorm(
            use_running_average=not train,
            momentum=0.9,
            epsilon=NORM_EPSILON,
            dtype=self.dtype,
            scale_init=_initialize_norm_scale,
            axis_name=self.axis_name,
            name=f"BatchNorm_{index}",
        )(x)


class UNet(_SyncBatchNormModule):
    """The defaults are the paper's size. Height and width are multiples of 2 ** len(widths), at least 4 times that."""

    widths: tuple[int, ...] = (64, 64, 128, 256, 512)
    middle: int = 4000
    """The channel count of the bottleneck."""
    up_widths: tuple[int, ...] = (256, 128, 128, 64, 64)
    guided: bool = False
    """Whether the output modulates the input image. A narrow network cannot reproduce fine detail otherwise."""
    uses_parallax: bool = False
    """Whether the network also takes the output of `compute_parallax_inputs`, which the paper does not."""

    def append_parallax(self, inputs: list[FeatureMap], parallax: FeatureMap | None) -> FeatureMap:
        """Concatenates `inputs`, and `parallax` if the network takes it. Training simulates None by zeros."""
        if self.uses_parallax:
            inputs = [*inputs, jnp.zeros((*inputs[0].shape[:3], PARALLAX_CHANNELS)) if parallax is None else parallax]
        return jnp.concatenate(inputs, -1)

    def apply_unet(self, x: FeatureMap, train: bool) -> FeatureMap:
        layer_indices = itertools.count()

        def apply_conv_norm(x: FeatureMap, features: int, kernel_size: int, **options: Any) -> FeatureMap:
            index = next(layer_indices)
            x = _UnbiasedConv(features, kernel_size, **options, name=f"Conv_{index}")(x)
            return self.apply_batch_norm(x, index, train)

        x, skips = x.astype(self.dtype), []
        for width in self.widths:
            x = nn.relu(apply_conv_norm(x, x.shape[-1], 4, stride=2, padding=1))
            for _ in range(2):
                x = nn.relu(apply_conv_norm(x, width, 5, padding=2))
            skips.append(x)
        x = nn.relu(apply_conv_norm(x, self.middle, 4))
        # A transposed convolution with stride 1 equals a convolution with full padding.
        x = leaky_relu(apply_conv_norm(x, self.widths[-1], 4, padding=3))
        for width, skip in zip(self.up_widths, reversed(skips), strict=True):
            x = jnp.concatenate([skip, x], -1)
            x = leaky_relu(apply_conv_norm(x, x.shape[-1], 4, transposed=True))
            for _ in range(2):
                x = leaky_relu(apply_conv_norm(x, width, 5, padding=2))
        kernel_init = nn.initializers.zeros if self.guided else DCGAN_INIT
        output_conv = _UnbiasedConv(3, 5, padding=2, kernel_init=kernel_init, name=f"Conv_{next(layer_indices)}")
        return output_conv(x).astype(jnp.float32)


class EdgeGenerator(UNet):
    """Regenerates the transmission's edge image from all edges and the two seed masks (the paper's equation 4)."""

    @nn.compact
    def __call__(
        self,
        blended: FeatureMap,
        edges: FeatureMap,
        seeds: tuple[FeatureMap, FeatureMap],
        parallax: FeatureMap | None = None,
        *,
        train: bool = False,
    ) -> tuple[FeatureMap, FeatureMap]:
        """Returns the edge image, and the weight in [0, 1] with which each edge pixel belongs to the transmission."""
        output = self.apply_unet(self.append_parallax([blended * mask for mask in (edges, *seeds)], parallax), train)
        if self.guided:
            transmission_edges = edges * nn.sigmoid(output.sum(-1, keepdims=True) + seeds[0] - seeds[1])
            return blended * transmission_edges, transmission_edges
        return output, (edges & (output > GENERATED_EDGE_THRESHOLD).all(-1, keepdims=True)).astype(jnp.float32)


class Reconstructor(UNet):
    """Reconstructs the transmission from the blended image and the edge mask of each layer."""

    @nn.compact
    def __call__(
        self,
        blended: FeatureMap,
        transmission_edges: FeatureMap,
        reflection_edges: FeatureMap,
        parallax: FeatureMap | None = None,
        *,
        train: bool = False,
    ) -> FeatureMap:
        inputs = [blended - blended * reflection_edges, blended * transmission_edges]
        if not self.guided:
            return self.apply_unet(self.append_parallax(inputs, parallax), train)
        # A U-Net learns long-range integration slowly, so it only refines the Poisson solution.
        prior = PRIOR_TRANSMISSION_WEIGHT
        edge_weights = (1 - prior) * transmission_edges - prior * reflection_edges
        residual = integrate_gradients(blended, edge_weights)
        features = self.append_parallax([*inputs, 4 * residual], parallax)
        output = self.apply_unet(features, train)
        if not self.uses_parallax:
            return prior * blended + residual + 0.1 * output
        # The three outputs weight the gradients of `blended` and of both aligned differences, weak ones included.
        images = jnp.stack([blended, *jnp.split(features[..., -PARALLAX_CHANNELS:-1], 2, -1)])
        weights = 0.1 * jnp.moveaxis(output, -1, 0)[..., None]
        return prior * blended + residual + integrate_gradients(images, weights)


class Critic(_SyncBatchNormModule):
    """The WGAN critic, which scores real edge images higher than generated ones. It always runs in training mode."""

    widths: tuple[int, ...] = (64, 128, 256, 512, 512, 512)

    @nn.compact
    def __call__(self, edge_images: FeatureMap) -> Float[Array, " n"]:
        x = leaky_relu(_UnbiasedConv(self.widths[0], 4, 2, 1, name="Conv_0")(edge_images.astype(self.dtype)))
        for index, width in enumerate(self.widths[1:]):
            x = _UnbiasedConv(width, 4, 2, 1, name=f"Conv_{index + 1}")(x)
            x = leaky_relu(self.apply_batch_norm(x, index, train=True))
        return _UnbiasedConv(1, 4, name=f"Conv_{len(self.widths)}")(x).astype(jnp.float32).mean((1, 2, 3))
