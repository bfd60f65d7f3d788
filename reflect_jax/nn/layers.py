"""Layers that more than one method uses. The convolutions match PyTorch's, including its padding."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

NORM_EPSILON = 1e-5
# Up to this product of input and output channels, a convolution underuses the matrix multiplication kernel.
_MAX_NARROW_CHANNEL_PRODUCT = 16 * 16

DCGAN_INIT = nn.initializers.normal(0.02)
"""The kernel initializer of both papers."""

FeatureMap = Float[Array, "n h w c"]


def space_to_depth(x: FeatureMap) -> FeatureMap:
    """Moves each 2x2 block into the channels: (n, h, w, c) becomes (n, h/2, w/2, 4c)."""
    n, h, w, c = x.shape
    return x.reshape(n, h // 2, 2, w // 2, 2, c).swapaxes(2, 3).reshape(n, h // 2, w // 2, 4 * c)


def depth_to_space(x: FeatureMap) -> FeatureMap:
    """Inverts `space_to_depth`."""
    n, h, w, c = x.shape
    return x.reshape(n, h, w, 2, 2, c // 4).swapaxes(2, 3).reshape(n, 2 * h, 2 * w, c // 4)


def pad_spatial(x: FeatureMap, padding: int, mode: str = "constant") -> FeatureMap:
    """Pads both ends of the height and width axes."""
    return jnp.pad(x, ((0, 0), (padding, padding), (padding, padding), (0, 0)), mode)


def leaky_relu(x: Array) -> Array:
    """Uses both papers' negative slope of 0.2."""
    return nn.leaky_relu(x, 0.2)


def instance_norm(x: FeatureMap) -> FeatureMap:
    """Standardizes each channel of each image, without affine parameters."""
    centered = x - x.mean((1, 2), jnp.float32, keepdims=True)
    return (centered * jax.lax.rsqrt(jnp.square(centered).mean((1, 2), keepdims=True) + NORM_EPSILON)).astype(x.dtype)


def normalize_imagenet(images: FeatureMap) -> FeatureMap:
    """Standardizes sRGB in [0, 1] with ImageNet's mean and standard deviation."""
    return (images - jnp.array([0.485, 0.456, 0.406])) / jnp.array([0.229, 0.224, 0.225])


class Conv(nn.Module):
    """A 2D convolution that computes in the dtype of its input.

    Strided, transposed and narrow convolutions are rewritten as stride-1 convolutions with `space_to_depth` and
    `depth_to_space`. The result is the same, and neither pass multiplies by the zeros that a stride inserts.
    """

    features: int
    kernel_size: int
    stride: int = 1
    """1 or 2."""
    padding: int = 0
    transposed: bool = False
    """Upsamples by 2. It requires a `kernel_size` of 3 or 4, and implies a stride of 2 and a padding of 1."""
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer = DCGAN_INIT

    @nn.compact
    def __call__(self, x: FeatureMap) -> FeatureMap:
        kernel_shape = (self.kernel_size, self.kernel_size, x.shape[-1], self.features)
        kernel = self.param("kernel", self.kernel_init, kernel_shape).astype(x.dtype)
        has_even_size = x.shape[1] % 2 == x.shape[2] % 2 == 0
        is_narrow = x.shape[-1] * self.features <= _MAX_NARROW_CHANNEL_PRODUCT
        if self.transposed:
            y = depth_to_space(_convolve(x, _rewrite_transposed_kernel(kernel), 1))[:, 1:-1, 1:-1]
        elif self.stride == 2 and has_even_size:
            y = _convolve(space_to_depth(pad_spatial(x, self.padding)), _rewrite_strided_kernel(kernel), 0)
        elif self.stride == 1 and has_even_size and self.kernel_size % 2 and is_narrow:
            y = _convolve(space_to_depth(pad_spatial(x, self.padding)), _rewrite_narrow_kernel(kernel), 0)
            y = depth_to_space(y)
        else:
            y = _convolve(x, kernel, self.padding, self.stride)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return y


def _convolve(x: FeatureMap, kernel: Array, padding: int, stride: int = 1) -> FeatureMap:
    # If the output is larger than the input, XLA's implicit padding makes the kernel's gradient 30 times slower.
    if 2 * padding >= len(kernel):
        x, padding = jax.lax.optimization_barrier(pad_spatial(x, padding)), 0
    layout = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout)


def _rewrite_strided_kernel(kernel: Array) -> Array:
    """Converts a stride-2 kernel to the equivalent stride-1 kernel for a `space_to_depth` input."""
    size, _, in_channels, out_channels = kernel.shape
    padded = jnp.pad(kernel, ((0, size % 2), (0, size % 2), (0, 0), (0, 0)))
    half_size = len(padded) // 2
    blocks = padded.reshape(half_size, 2, half_size, 2, in_channels, out_channels).swapaxes(1, 2)
    return blocks.reshape(half_size, half_size, 4 * in_channels, out_channels)


def _rewrite_transposed_kernel(kernel: Array) -> Array:
    """Converts a transposed kernel to four 2x2 polyphase kernels, whose output `depth_to_space` interleaves."""
    in_channels = kernel.shape[2]
    phases = _rewrite_strided_kernel(kernel).reshape(2, 2, 4, in_channels, -1)
    return phases[::-1, ::-1].swapaxes(2, 3).reshape(2, 2, in_channels, -1)


def _rewrite_narrow_kernel(kernel: Array) -> Array:
    """Converts an odd-sized stride-1 kernel to the equivalent one between `space_to_depth` and `depth_to_space`."""
    phases = [jnp.pad(kernel, ((y, 1 - y), (x, 1 - x), (0, 0), (0, 0))) for y in (0, 1) for x in (0, 1)]
    return _rewrite_strided_kernel(jnp.concatenate(phases, -1))
