"""SynNet, which predicts the blending mask, and its PatchGAN discriminator. The defaults are the paper's size."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from reflect_jax.nn.layers import Conv, FeatureMap, instance_norm, leaky_relu, pad_spatial

SIZE_MULTIPLE = 4


class SynNet(nn.Module):
    width: int = 64
    blocks: int = 9
    side: int = 512
    """The training crop size. Inputs are resized to it, and the mask is resized back."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, transmission: FeatureMap, reflection: FeatureMap) -> FeatureMap:
        """Returns the transmission's weight per pixel and channel. Inputs and output are square, in [0, 1]."""
        x = jnp.concatenate([transmission, reflection], -1)
        x = (2 * jax.image.resize(x, (len(x), self.side, self.side, 6), "linear") - 1).astype(self.dtype)
        x = nn.relu(instance_norm(Conv(self.width, 7, name="first")(pad_spatial(x, 3, "reflect"))))
        for i in range(2):
            x = nn.relu(instance_norm(Conv(2 * x.shape[-1], 3, 2, 1, name=f"down{i}")(x)))
        for i in range(self.blocks):
            y = nn.relu(instance_norm(Conv(x.shape[-1], 3, name=f"block{i}_0")(pad_spatial(x, 1, "reflect"))))
            x += instance_norm(Conv(x.shape[-1], 3, name=f"block{i}_1")(pad_spatial(y, 1, "reflect")))
        for i in range(2):
            x = nn.relu(instance_norm(Conv(x.shape[-1] // 2, 3, transposed=True, name=f"up{i}")(x)))
        mask = nn.sigmoid(Conv(3, 7, name="last")(pad_spatial(x, 3, "reflect")).astype(jnp.float32))
        return jax.image.resize(mask, transmission.shape, "linear")


class PatchDiscriminator(nn.Module):
    width: int = 64
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, images: FeatureMap) -> FeatureMap:
        """Scores each 70x70 patch of images in [0, 1]. The target is 1 for real and 0 for synthetic images."""
        x = leaky_relu(Conv(self.width, 4, 2, 1, name="Conv_0")((2 * images - 1).astype(self.dtype)))
        for index, stride in enumerate((2, 2, 1), 1):
            x = leaky_relu(instance_norm(Conv(2 * x.shape[-1], 4, stride, 1, name=f"Conv_{index}")(x)))
        return Conv(1, 4, 1, 1, name="Conv_4")(x).astype(jnp.float32)
