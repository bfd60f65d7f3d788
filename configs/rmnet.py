"""RmNet, from Wen et al., "Single Image Reflection Removal Beyond Linearity". See docs/beyond_linearity.md.

    python -m reflect_jax.main --config=configs/rmnet.py --workdir=runs/rmnet \\
        --config.data.photos=DIR --config.data.pairs=DIR --config.synnet=runs/synnet

(none)  The paper's size with the released code's losses, for a GPU. It has no measured score yet.
:vgg    The same with the paper's losses. It downloads VGG19, and has no measured score yet.
:small  A narrow model for a CPU. It trained the bundled RmNet; docs/beyond_linearity.md has its scores.
:tiny   A smoke test on the bundled samples. No download.
"""

from ml_collections import ConfigDict

from reflect_jax.methods.beyond_linearity.settings import paper_config
from reflect_jax.methods.settings import ON_CPU, ON_SAMPLES, variant_of

NARROW = {"model.guided": True, "optimiser.rate": 1e-3, "optimiser.momentum": 0.9, "optimiser.decay_share": 0.6}
VARIANTS = {
    "vgg": {"vgg": "timm/vgg19.tv_in1k", "loss.reflection": 100.0, "loss.reconstruction": 100.0},
    "small": ON_CPU
    | NARROW
    | {"steps": 3000, "batch_size": 8, "data.size": 128, "data.short_sides": (128, 208), "data.captured_share": 0.8}
    | {"model.widths": (16, 32, 64, 96, 96), "lent_share": 0.7},
    "tiny": ON_SAMPLES | NARROW | {"data.size": 32, "model.widths": (4, 8, 8)},
}


def get_config(variant: str = "") -> ConfigDict:
    config = paper_config("rmnet")
    config.data.captured_share = 0.1
    config.lent_share = 0.0  # The probability that a real pair's reflection is transferred to another image.
    config.synnet = "shipped"  # Or a weight file, a workdir, or "linear" for linear blends.
    config.vgg = ""  # A Hugging Face repository or a .safetensors file. If empty, reconstruction compares pixels.
    config.model = {"widths": (64, 128, 256, 512, 512, 512), "guided": False}
    config.loss = {"transmission": 100.0, "reflection": 50.0, "mask": 100.0, "gradients": 50.0, "reconstruction": 50.0}
    return variant_of(config, VARIANTS, variant)
