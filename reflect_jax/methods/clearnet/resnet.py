"""ClearNet's ImageNet encoder."""

import flax.linen as nn
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from reflect_jax.nn.layers import Conv, normalize_imagenet


class ResNet18Encoder(nn.Module):
    """The first three stages of ResNet-18, with batch norm folded into the convolutions."""

    widths: tuple[int, ...]
    dtype: DTypeLike

    @nn.compact
    def __call__(self, images: Float[Array, "n h w 3"]) -> list[Array]:
        """Returns features at strides 4, 8 and 16 for sRGB images in [0, 1]."""

        def create_conv(features: int, kernel_size: int, stride: int, name: str) -> Conv:
            return Conv(
                features, kernel_size, stride, kernel_size // 2, kernel_init=nn.initializers.lecun_normal(), name=name
            )

        x = nn.relu(create_conv(self.widths[0], 7, 2, "conv1")(normalize_imagenet(images).astype(self.dtype)))
        x = nn.max_pool(x, (3, 3), (2, 2), ((1, 1), (1, 1)))
        features = []
        for stage, width in enumerate(self.widths, 1):
            for block in range(2):
                name, stride = f"layer{stage}_{block}", 2 if stage > 1 and block == 0 else 1
                y = nn.relu(create_conv(width, 3, stride, f"{name}_conv1")(x))
                y = create_conv(width, 3, 1, f"{name}_conv2")(y)
                if stride == 2:
                    x = create_conv(width, 1, 2, f"{name}_downsample")(x)
                x = nn.relu(x + y)
            features.append(x)
        return features
