"""The reconstruction network of Wang, Pan and Lun's stereo method. See docs/stereo_wgan.md.

    python -m reflect_jax.main --config=configs/reconstructor.py --workdir=runs/rebuild --config.data.light_fields=DIR

(none)  The paper's size, for a GPU. It downloads VGG16, and has no measured score yet.
:small  A narrow model for a CPU, on the generator's edges. It trained the bundled reconstructor.
:tiny   A smoke test on the bundled samples. No download.
"""

from ml_collections import ConfigDict

from reflect_jax.methods.settings import variant_of
from reflect_jax.methods.stereo_wgan.settings import SMALL, TINY, stage_config

VARIANTS = {
    "small": SMALL | {"steps": 900, "loss.features": 0.0, "loss.scaled": 8.0, "edges_from": "shipped"},
    "tiny": TINY | {"loss.features": 0.0},
}


def get_config(variant: str = "") -> ConfigDict:
    config = stage_config("reconstructor")
    config.edges_from = "truth"  # Or a generator: "shipped", a weight file or a workdir.
    config.vgg = "timm/vgg16_bn.tv_in1k"  # A Hugging Face repository, or a .safetensors file.
    # The weights of the MSE, the perceptual loss, and the MSE after min-max normalization.
    config.loss = {"pixels": 7.92, "features": 9.95, "scaled": 0.0}
    config.optimiser.rate = 2e-3
    return variant_of(config, VARIANTS, variant)
