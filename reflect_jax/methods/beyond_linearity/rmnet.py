"""RmNet: one encoder, and a decoder for each of the transmission, the reflection and the mask."""

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import DTypeLike

from reflect_jax.nn.layers import DCGAN_INIT, Conv, FeatureMap, instance_norm, leaky_relu

OUTPUTS = ("transmission", "reflection", "mask")


class RmNet(nn.Module):
    """The defaults are the paper's size. Input height and width must be multiples of 2 ** len(widths)."""

    widths: tuple[int, ...] = (64, 128, 256, 512, 512, 512)
    guided: bool = False
    """Whether the transmission is predicted as a residual. A narrow network cannot reproduce fine detail otherwise."""
    side: int = 512
    """The training crop size. Instance norm makes the output depend on the input size, so inference stays near it."""
    dtype: DTypeLike = jnp.float32

    @nn.compact
    def __call__(self, blended: FeatureMap, output_names: tuple[str, ...] = OUTPUTS) -> dict[str, FeatureMap]:
        """Returns the requested outputs, all in [0, 1]. The other decoders do not run."""
        x = Conv(self.widths[0], 4, 2, 1, name="encoder0")((2 * blended - 1).astype(self.dtype))
        skips = []
        for level, width in enumerate(self.widths[1:], 1):
            skips.append(x)
            x = Conv(width, 4, 2, 1, name=f"encoder{level}")(leaky_relu(x))
            if level < len(self.widths) - 1:
                x = instance_norm(x)
        return {name: self._decode(name, blended, x, skips) for name in output_names}

    def _decode(self, name: str, blended: FeatureMap, x: FeatureMap, skips: list[FeatureMap]) -> FeatureMap:
        for level, skip in enumerate(reversed(skips)):
            x = instance_norm(Conv(skip.shape[-1], 4, transposed=True, name=f"{name}{level}")(nn.relu(x)))
            x = jnp.concatenate([skip, x], -1)
        predict_residual = self.guided and name == "transmission"
        kernel_init = nn.initializers.zeros if predict_residual else DCGAN_INIT
        output_conv = Conv(3, 4, transposed=True, kernel_init=kernel_init, name=f"{name}{len(skips)}")
        x = output_conv(nn.relu(x)).astype(jnp.float32)
        if name == "mask":
            return nn.sigmoid(x)
        return blended + jnp.tanh(x) / 2 if predict_residual else (jnp.tanh(x) + 1) / 2
