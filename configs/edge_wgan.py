"""The edge generator and two critics of Wang, Pan and Lun's stereo method. See docs/stereo_wgan.md.

    python -m reflect_jax.main --config=configs/edge_wgan.py --workdir=runs/edges --config.data.light_fields=DIR

(none)  The paper's size and learning rates, for a GPU. It has no measured score yet.
:small  A narrow model for a CPU. It trained the bundled generator; docs/stereo_wgan.md has its scores.
:tiny   A smoke test on the bundled samples. No download.
"""

from ml_collections import ConfigDict

from reflect_jax.methods.settings import variant_of
from reflect_jax.methods.stereo_wgan.settings import SMALL, TINY, stage_config

VARIANTS = {
    "small": SMALL | {"steps": 500, "critic_widths": (8, 16, 32, 64, 64), "optimiser.critic_rate": 2e-4},
    "tiny": TINY | {"critic_widths": (4, 4)},
}


def get_config(variant: str = "") -> ConfigDict:
    config = stage_config("edge_wgan")
    config.critics = 2  # 1 omits the reflection's critic, and 0 omits both.
    config.critic_widths = (64, 128, 256, 512, 512, 512)
    config.weight_clip = 0.01
    config.loss = {"pixels": 1.0, "critics": 2.5e-3}
    config.optimiser.rate, config.optimiser.critic_rate = 2e-4, 2e-5
    return variant_of(config, VARIANTS, variant)
