"""SynNet, from Wen et al., "Single Image Reflection Removal Beyond Linearity". See docs/beyond_linearity.md.

    python -m reflect_jax.main --config=configs/synnet.py --workdir=runs/synnet \\
        --config.data.photos=DIR --config.data.reflections=DIR

(none)  The paper's size, for a GPU. It has no measured score yet.
:small  A narrow model for a CPU. It trained the bundled SynNet; docs/beyond_linearity.md has its scores.
:tiny   A smoke test on the bundled samples. No download.
"""

from ml_collections import ConfigDict

from reflect_jax import samples
from reflect_jax.methods.beyond_linearity.settings import paper_config
from reflect_jax.methods.settings import ON_CPU, ON_SAMPLES, variant_of

VARIANTS = {
    "small": ON_CPU
    | {"steps": 500, "batch_size": 8, "data.size": 80, "data.short_sides": (80, 160), "optimiser.rate": 5e-4}
    | {"model.width": 8, "model.blocks": 4, "critic_width": 16, "loss.smoothness": 100.0, "loss.balance": 30.0},
    "tiny": ON_SAMPLES
    | {"data.size": 32, "data.reflections": str(samples.PAIRS / "blended")}
    | {"model.width": 4, "model.blocks": 1, "critic_width": 4},
}


def get_config(variant: str = "") -> ConfigDict:
    config = paper_config("synnet")
    config.model = {"width": 64, "blocks": 9}
    config.critic_width, config.pool_size = 64, 50  # The discriminator's width, and its history buffer's size.
    config.loss = {"adversarial": 1.0, "smoothness": 10.0, "balance": 0.0}
    config.mask_mean = 0.72  # The target of the mask prior, `loss.balance`.
    return variant_of(config, VARIANTS, variant)
