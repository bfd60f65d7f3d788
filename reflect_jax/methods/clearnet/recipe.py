"""The training recipe of ClearNet."""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from reflect_jax.methods.clearnet.initialization import load_initial_params
from reflect_jax.methods.clearnet.losses import compute_loss_terms
from reflect_jax.methods.clearnet.model import ClearNet, Prediction
from reflect_jax.methods.clearnet.optimizer import create_optimizer, freeze_encoders
from reflect_jax.methods.clearnet.parallax import WARP_CHANNELS, compute_parallax_features, merge_views
from reflect_jax.methods.clearnet.resolution import SIZE_MULTIPLE
from reflect_jax.methods.clearnet.synthesis.config import SynthesisConfig
from reflect_jax.methods.clearnet.synthesis.example import synthesize_with_repeats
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


class ClearNetRecipe(Recipe):
    """Supervised training on synthetic and real pairs. Validation and export use the EMA of the parameters."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.check_crop_size(SIZE_MULTIPLE)
        self.model: Any = ClearNet(**config.model.to_dict(), dtype=self.dtype)
        self.optimizer = create_optimizer(config)
        self.ema_decay = config.average_decay
        self.gate_logit_threshold = config.model.caution
        self.has_frozen_encoders = config.optimiser.encoder_rate == 0
        synthesis_config = SynthesisConfig.from_config(config.synthesis.to_dict())
        self._synthesize = jax.jit(jax.vmap(functools.partial(synthesize_with_repeats, config=synthesis_config)))
        self._alignment_executor = ThreadPoolExecutor()

    def init(self, key: jax.Array) -> TrainState:
        shape = (1, SIZE_MULTIPLE, SIZE_MULTIPLE)
        variables = self.model.init(key, jnp.zeros((*shape, 3)), jnp.zeros((*shape, WARP_CHANNELS)))
        return TrainState.create(variables, self.optimizer).reset_ema()

    def warm_start(self, state: TrainState) -> TrainState:
        return state.with_variables(params=load_initial_params(self.config, state.params)).reset_ema()

    def preprocess_batch(self, batch: Batch, keys: jax.Array) -> Batch:
        """Synthesizes on the devices, then aligns the auxiliary views on the host, as inference does."""
        examples, auxiliary_views = self._synthesize(*shard_to_local_devices((batch, keys)))
        blended, view_counts, auxiliary_views = jax.device_get(
            (examples["blended"][:, 0], examples["view_count"][:, 0], auxiliary_views)
        )
        valid_views = [[*views[: count - 1]] for views, count in zip(auxiliary_views, view_counts, strict=True)]
        return examples | {"warps": np.stack(list(self._alignment_executor.map(merge_views, blended, valid_views)))}

    def train_step(self, state: TrainState, batch: Batch, keys: jax.Array) -> tuple[TrainState, Metrics]:
        batch = _flatten_repeats(batch)
        blended, target = batch["blended"] / 255, batch["transmission"] / 255

        def compute_loss(params: Any) -> tuple[jax.Array, Metrics]:
            params = freeze_encoders(params) if self.has_frozen_encoders else params
            prediction = self._predict(params, blended, batch["warps"])
            terms = compute_loss_terms(prediction.compute_transmission(blended), prediction.gate_logit, blended, target)
            return compute_weighted_loss(terms, self.config.loss)

        grads, metrics = jax.grad(compute_loss, has_aux=True)(state.params)
        return state.apply_gradients(self.optimizer, grads).update_ema(self.ema_decay), metrics

    def evaluate(self, state: TrainState, batch: Batch) -> tuple[Metrics, jax.Array]:
        batch = _flatten_repeats(batch)
        blended, target = batch["blended"] / 255, batch["transmission"] / 255
        prediction = self._predict(state.ema.params, blended, batch["warps"])
        transmission = prediction.apply_gate(self.gate_logit_threshold).compute_transmission(blended)
        psnr = compute_batch_psnr(transmission, target)
        psnr_improvement = psnr - compute_batch_psnr(blended, target)
        is_synthetic, view_count = ~batch["is_real"] & ~batch["is_reflection_free"], batch["view_count"]
        metrics = {
            "gain_db/captured": jnp.where(batch["is_real"], psnr_improvement, jnp.nan),
            "gain_db/one_view": jnp.where(is_synthetic & (view_count == 1), psnr_improvement, jnp.nan),
            "gain_db/two_views": jnp.where(is_synthetic & (view_count == 2), psnr_improvement, jnp.nan),
            "gain_db/burst": jnp.where(is_synthetic & (view_count > 2), psnr_improvement, jnp.nan),
            "psnr/clean": jnp.where(batch["is_reflection_free"], psnr, jnp.nan),
        }
        return metrics, jnp.concatenate([blended, transmission, target], axis=2)

    def export(self, state: TrainState) -> Weights:
        return Weights("clearnet", {"clearnet": Network(self.config.model.to_dict(), {"params": state.ema.params})})

    def _predict(self, params: Any, blended: jax.Array, warps: jax.Array) -> Prediction:
        return self.model.apply({"params": params}, blended, compute_parallax_features(blended, warps))


def _flatten_repeats(batch: Batch) -> Batch:
    """Merges the axis of augmentation repeats into the batch axis. A repeat has one view, so its `warps` are zero."""
    repeat_count = batch["blended"].shape[1] - 1
    warps = jnp.pad(batch["warps"][:, None], [(0, 0), (0, repeat_count), (0, 0), (0, 0), (0, 0)])
    return {name: jax.lax.collapse(values, 0, 2) for name, values in (batch | {"warps": warps}).items()}
