"""RmNet and SynNet in PyTorch, written from their layer tables, with the tensor names of the authors' checkpoints.

Images are (n, 3, h, w) in [-1, 1], and the mask weights the reflection. Tests and benchmarks use them as baselines.
"""

import torch
from torch import Tensor, nn

LEVELS = ("0", "1", "2", "3", "4", "inner")
DECODERS = ("back", "refl", "W")


def _create_stage(*layers: nn.Module) -> nn.Module:
    """Nests the layers so that their tensors are named `0.model.N`."""
    return nn.Sequential(nn.ModuleDict({"model": nn.Sequential(*layers)}))


class RmNet(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        widths = [3, width, 2 * width, 4 * width, 8 * width, 8 * width, 8 * width]
        for i, level in enumerate(LEVELS):
            before = [nn.LeakyReLU(0.2)] if i else []
            after = [nn.InstanceNorm2d(widths[i + 1])] if 0 < i < 5 else []
            self.add_module(
                f"model_d_{level}", _create_stage(*before, nn.Conv2d(widths[i], widths[i + 1], 4, 2, 1), *after)
            )
            for name in DECODERS:
                conv = nn.ConvTranspose2d(widths[i + 1] * (1 if i == 5 else 2), widths[i], 4, 2, 1)
                last = nn.InstanceNorm2d(widths[i]) if i else nn.Sigmoid() if name == "W" else nn.Tanh()
                self.add_module(f"model_u_{level}_{name}", _create_stage(nn.ReLU(), conv, last))

    def forward(self, x: Tensor, decoders: tuple[str, ...] = DECODERS) -> list[Tensor]:
        feature_maps = []
        for level in LEVELS:
            x = self.get_submodule(f"model_d_{level}.0.model")(x)
            feature_maps.append(x)
        outputs = []
        for name in decoders:
            x = self.get_submodule(f"model_u_inner_{name}.0.model")(feature_maps[5])
            for i in range(4, -1, -1):
                x = self.get_submodule(f"model_u_{i}_{name}.0.model")(torch.cat([feature_maps[i], x], 1))
            outputs.append(x)
        return outputs


def _add_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> list[nn.Module]:
    return [conv, nn.InstanceNorm2d(conv.out_channels), nn.ReLU()]


class _ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        halves = [
            layer for _ in range(2) for layer in (nn.ReflectionPad2d(1), *_add_norm_relu(nn.Conv2d(width, width, 3)))
        ]
        self.conv_block = nn.Sequential(*halves[:-1])

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv_block(x)


class SynNet(nn.Module):
    def __init__(self, width: int = 64) -> None:
        super().__init__()
        self.model = nn.Sequential(
            nn.ReflectionPad2d(3),
            *_add_norm_relu(nn.Conv2d(6, width, 7)),
            *_add_norm_relu(nn.Conv2d(width, 2 * width, 3, 2, 1)),
            *_add_norm_relu(nn.Conv2d(2 * width, 4 * width, 3, 2, 1)),
            *(_ResidualBlock(4 * width) for _ in range(9)),
            *_add_norm_relu(nn.ConvTranspose2d(4 * width, 2 * width, 3, 2, 1, 1)),
            *_add_norm_relu(nn.ConvTranspose2d(2 * width, width, 3, 2, 1, 1)),
            nn.ReflectionPad2d(3),
            nn.Conv2d(width, 3, 7),
            nn.Sigmoid(),
        )

    def forward(self, transmission: Tensor, reflection: Tensor) -> Tensor:
        return self.model(torch.cat([transmission, reflection], 1))


def compute_rmnet_loss(predictions: list[Tensor], blended: Tensor, targets: list[Tensor]) -> Tensor:
    """Computes the loss of the authors' code, for [transmission, reflection, mask]."""
    sobel_x = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]], device=blended.device)
    error = (predictions[0] - targets[0]).sum(1, keepdim=True)
    gradients = nn.functional.conv2d(error, torch.stack([sobel_x, sobel_x.T])[:, None], padding=1)
    loss = 50 * gradients.abs().sum(1).mean()
    for weight, prediction, target in zip((100, 50, 100), predictions, targets, strict=True):
        loss = loss + weight * (prediction - target).abs().mean()
    return loss + 50 * ((1 - predictions[2]) * predictions[0] + predictions[2] * predictions[1] - blended).abs().mean()
