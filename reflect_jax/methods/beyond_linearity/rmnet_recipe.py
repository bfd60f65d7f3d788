"""The training recipe of RmNet, on SynNet's images and on real pairs."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from reflect_jax.imaging.filters import sobel
from reflect_jax.imaging.pixels import GAMMA
from reflect_jax.methods.beyond_linearity.blending import blend
from reflect_jax.methods.beyond_linearity.optimizer import create_optimizer
from reflect_jax.methods.beyond_linearity.rmnet import RmNet
from reflect_jax.methods.beyond_linearity.synthesis import Synthesizer
from reflect_jax.methods.initialization import load_initial_variables, load_trained_network
from reflect_jax.nn.pretrained import VggFeatures
from reflect_jax.storage.weights import Network, Weights
from reflect_jax.training.recipe import (
    Batch,
    Metrics,
    Recipe,
    compute_batch_psnr,
    compute_weighted_loss,
    shard_to_local_devices,
)
from reflect_jax.training.train_state import TrainState

VGG_DEPTH = 8  # Up to relu3_4 in VGG19. The paper names no layer.


def compute_loss_terms(
    predictions: Batch, targets: Batch, extract_features: Callable[[jax.Array], jax.Array]
) -> Metrics:
    """Returns equations 7 to 9, as means. Image errors are scaled to [-1, 1], as the released loss weights assume.

    A real pair, marked by `targets["captured"]`, has no ground truth for the reflection and mask terms.
    """
    is_synthetic = ~targets["captured"][:, None, None, None]
    error = 2 * (predictions["transmission"] - targets["transmission"])
    return {
        "transmission": jnp.abs(error).mean(),
        "reflection": jnp.abs(is_synthetic * 2 * (predictions["reflection"] - targets["reflection"])).mean(),
        "mask": jnp.abs(is_synthetic * (predictions["mask"] - targets["mask"])).mean(),
        "gradients": jnp.abs(jnp.stack(sobel(error.sum(-1, keepdims=True), "constant"))).sum(0).mean(),
        "reconstruction": jnp.abs(extract_features(blend(**predictions)) - extract_features(targets["blended"])).mean(),
    }


def transfer_reflection(
    transmission: jax.Array, blended: jax.Array, other_image: jax.Array, key: jax.Array, probability: float
) -> Batch:
    """With `probability`, adds the linear reflection of a real pair to `other_image`. Otherwise returns the pair.

    This augmentation is not in the paper. It limits overfitting to the few real pairs.
    """
    is_transferred = jax.random.uniform(key) < probability
    linear_reflection = jax.nn.relu(blended**GAMMA - transmission**GAMMA)
    transferred = (other_image**GAMMA + linear_reflection).clip(0, 1) ** (1 / GAMMA)
    return {
        "transmission": jnp.where(is_transferred, other_image, transmission),
        "blended": jnp.where(is_transferred, transferred, blended),
    }


class RmNetRecipe(Recipe):
    """Supervised training of all three decoders."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.size_multiple = 2 ** len(config.model.widths)
        self.check_crop_size(self.size_multiple)
        self.module_kwargs = config.model.to_dict() | {"side": config.data.size}
        self.model: Any = RmNet(**self.module_kwargs, dtype=self.dtype)
        self.optimizer = create_optimizer(config)
        self.reflection_transfer_probability = config.lent_share
        synnet = None if config.synnet == "linear" else load_trained_network("rmnet", "synnet", config.synnet)
        self._synthesize = Synthesizer(synnet, dtype=self.dtype)
        self._build_batch_jitted = jax.jit(self._build_batch)
        self._extract_features = VggFeatures(config.vgg, VGG_DEPTH) if config.vgg else lambda images: 2 * images

    def init(self, key: jax.Array) -> TrainState:
        images = jnp.zeros((1, self.size_multiple, self.size_multiple, 3))
        return TrainState.create(self.model.init(key, images), self.optimizer)

    def warm_start(self, state: TrainState) -> TrainState:
        return state.with_variables(**load_initial_variables(self.config.start_from, "rmnet", "rmnet", state.variables))

    def preprocess_batch(self, batch: Batch, keys: jax.Array) -> Batch:
        crops = {name: batch[name][:, 0] for name in ("transmission", "reflection", "blended")}
        return jax.device_get(self._build_batch_jitted(*shard_to_local_devices((crops, batch["captured"], keys))))

    def train_step(self, state: TrainState, batch: Batch, keys: jax.Array) -> tuple[TrainState, Metrics]:
        def compute_loss(params: Any) -> tuple[jax.Array, Metrics]:
            predictions = self.model.apply({"params": params}, batch["blended"])
            terms = compute_loss_terms(predictions, batch, self._extract_features)
            return compute_weighted_loss(terms, self.config.loss)

        grads, metrics = jax.grad(compute_loss, has_aux=True)(state.params)
        return state.apply_gradients(self.optimizer, grads), metrics

    def evaluate(self, state: TrainState, batch: Batch) -> tuple[Metrics, jax.Array]:
        blended, target, is_real = batch["blended"], batch["transmission"], batch["captured"]
        predictions = self.model.apply(state.variables, blended)
        psnr_improvement = compute_batch_psnr(predictions["transmission"], target) - compute_batch_psnr(blended, target)
        metrics = {
            "gain_db/captured": jnp.where(is_real, psnr_improvement, jnp.nan),
            "gain_db/made": jnp.where(is_real, jnp.nan, psnr_improvement),
        }
        images = [blended, predictions["transmission"], target, predictions["reflection"], predictions["mask"]]
        return metrics, jnp.concatenate(images, axis=2)

    def export(self, state: TrainState) -> Weights:
        return Weights("rmnet", {"rmnet": Network(self.module_kwargs, state.variables)})

    def _build_batch(self, crops: Batch, is_real: jax.Array, keys: jax.Array) -> Batch:
        transmission, reflection, blended = (crops[name] / 255 for name in ("transmission", "reflection", "blended"))
        # An example is either synthetic or real, so only one of the two branches consumes its key.
        synthetic = self._synthesize(transmission, reflection, keys)
        real = jax.vmap(transfer_reflection, (0, 0, 0, 0, None))(
            transmission, blended, reflection, keys, self.reflection_transfer_probability
        )
        selected = {name: jnp.where(is_real[:, None, None, None], real[name], synthetic[name]) for name in real}
        return synthetic | selected | {"captured": is_real}
