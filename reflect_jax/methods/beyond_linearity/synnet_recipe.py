"""The training recipe of SynNet: adversarial, against unpaired real photos through glass."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from ml_collections import ConfigDict

from reflect_jax.imaging.filters import ImageBatch
from reflect_jax.methods.beyond_linearity.blending import apply_kernels, blend
from reflect_jax.methods.beyond_linearity.optimizer import create_optimizer
from reflect_jax.methods.beyond_linearity.synnet import SIZE_MULTIPLE, PatchDiscriminator, SynNet
from reflect_jax.methods.beyond_linearity.synthesis import get_reflection_type_weights
from reflect_jax.methods.initialization import load_initial_variables
from reflect_jax.storage.weights import Network, Weights
from reflect_jax.training.recipe import DEVICE_AXIS, Batch, Metrics, Recipe, compute_weighted_loss
from reflect_jax.training.train_state import TrainState

# The discriminator's output is empty for a smaller crop.
MIN_CROP_SIZE = 24
REAL_LABEL, FAKE_LABEL = 1, 0


class ImageHistoryBuffer(struct.PyTreeNode):
    """Earlier generated images, which are replayed to the discriminator. It is replicated across devices."""

    images: jax.Array
    count: jax.Array


class SynNetState(NamedTuple):
    synnet: TrainState
    discriminator: TrainState
    history_buffer: ImageHistoryBuffer


def query_history_buffer(
    buffer: ImageHistoryBuffer, fakes: jax.Array, keys: jax.Array
) -> tuple[ImageHistoryBuffer, jax.Array]:
    """Appends `fakes` until `buffer` is full, then swaps each with a random stored image with probability 0.5.

    Returns the new buffer, and the images for the discriminator.
    """
    capacity = len(buffer.images)

    def swap_image(buffer: ImageHistoryBuffer, inputs: tuple[jax.Array, jax.Array]) -> tuple[ImageHistoryBuffer, Any]:
        fake, key = inputs
        is_full = buffer.count >= capacity
        # An index past the end means no swap.
        index = jnp.where(is_full, jax.random.randint(key, (), 0, 2 * capacity), buffer.count)
        replayed = jnp.where(is_full & (index < capacity), buffer.images[index % capacity], fake)
        return ImageHistoryBuffer(buffer.images.at[index].set(fake, mode="drop"), buffer.count + ~is_full), replayed

    return jax.lax.scan(swap_image, buffer, (fakes, keys))


def compute_smoothness_loss(mask: ImageBatch) -> jax.Array:
    """Sums the mean squared vertical and horizontal differences. As in the released code, neighbors are detached."""
    detached = jax.lax.stop_gradient(mask)
    vertical, horizontal = mask[:, 1:] - detached[:, :-1], mask[:, :, 1:] - detached[:, :, :-1]
    return jnp.square(vertical).mean() + jnp.square(horizontal).mean()


def compute_mask_prior_loss(mask: ImageBatch, target_mean: float) -> jax.Array:
    """Penalizes the variance across channels, and the deviation of each mask's mean from `target_mean`.

    This term is not in the paper. With few real photos, the generator otherwise collapses to no reflection or to
    a color cast.
    """
    return mask.var(-1).mean() + jnp.square(mask.mean((1, 2, 3)) - target_mean).mean()


class SynNetRecipe(Recipe):
    """A least-squares GAN, with a smoothness loss on the mask."""

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.check_crop_size(SIZE_MULTIPLE, MIN_CROP_SIZE)
        if not config.data.reflections:
            raise ValueError("SynNet requires real photos through glass: set --config.data.reflections")
        if config.pool_size < 1:
            raise ValueError(f"pool_size must be at least 1, not {config.pool_size}")
        self.history_buffer_size = config.pool_size
        self.module_kwargs = config.model.to_dict() | {"side": config.data.size}
        self.model: Any = SynNet(**self.module_kwargs, dtype=self.dtype)
        self.discriminator: Any = PatchDiscriminator(config.critic_width, self.dtype)
        self.optimizer = create_optimizer(config)

    def init(self, key: jax.Array) -> SynNetState:
        image_shape = (self.config.data.size, self.config.data.size, 3)
        images = jnp.zeros((1, *image_shape))
        generator_key, discriminator_key = jax.random.split(key)
        history_images = jnp.zeros((self.history_buffer_size, *image_shape), jnp.uint8)
        return SynNetState(
            TrainState.create(self.model.init(generator_key, images, images), self.optimizer),
            TrainState.create(self.discriminator.init(discriminator_key, images), self.optimizer),
            ImageHistoryBuffer(history_images, jnp.zeros((), jnp.int32)),
        )

    def warm_start(self, state: SynNetState) -> SynNetState:
        variables = load_initial_variables(self.config.start_from, "rmnet", "synnet", state.synnet.variables)
        return state._replace(synnet=state.synnet.with_variables(**variables))

    def preprocess_batch(self, batch: Batch, keys: jax.Array) -> Batch:
        reflection, _ = apply_kernels(batch["reflection"][:, 0] / jnp.float32(255), keys, get_reflection_type_weights())
        return {"transmission": batch["transmission"][:, 0], "reflection": reflection, "real": batch["unpaired"]}

    def train_step(self, state: SynNetState, batch: Batch, keys: jax.Array) -> tuple[SynNetState, Metrics]:
        generator, fakes, metrics = self._update_generator(state, batch)
        history_buffer, replayed_fakes = _replay_fakes(state.history_buffer, fakes, keys)
        discriminator, loss = self._update_discriminator(state.discriminator, batch["real"] / 255, replayed_fakes)
        return SynNetState(generator, discriminator, history_buffer), metrics | {"critic": loss}

    def evaluate(self, state: SynNetState, batch: Batch) -> tuple[Metrics, jax.Array]:
        fakes, mask = self._generate(state.synnet.params, batch)
        metrics = {"mask_mean": mask.mean((1, 2, 3)), "mask_spread": mask.std((1, 2)).mean(1)}
        return metrics, jnp.concatenate([batch["transmission"] / 255, batch["reflection"], mask, fakes], axis=2)

    def export(self, state: SynNetState) -> Weights:
        return Weights("rmnet", {"synnet": Network(self.module_kwargs, state.synnet.variables)})

    def _update_generator(self, state: SynNetState, batch: Batch) -> tuple[TrainState, jax.Array, Metrics]:
        """Returns the updated generator, its images from before the update, and its metrics."""

        def compute_loss(params: Any) -> tuple[jax.Array, tuple[jax.Array, Metrics]]:
            fakes, mask = self._generate(params, batch)
            terms = {
                "adversarial": self._compute_lsgan_loss(state.discriminator.params, fakes, REAL_LABEL),
                "smoothness": compute_smoothness_loss(mask),
                "balance": compute_mask_prior_loss(mask, self.config.mask_mean),
            }
            loss, metrics = compute_weighted_loss(terms, self.config.loss)
            return loss, (fakes, metrics | {"mask": mask.mean()})

        grads, (fakes, metrics) = jax.grad(compute_loss, has_aux=True)(state.synnet.params)
        return state.synnet.apply_gradients(self.optimizer, grads), fakes, metrics

    def _update_discriminator(
        self, discriminator: TrainState, reals: jax.Array, fakes: jax.Array
    ) -> tuple[TrainState, jax.Array]:
        def compute_loss(params: Any) -> jax.Array:
            real_loss = self._compute_lsgan_loss(params, reals, REAL_LABEL)
            return (real_loss + self._compute_lsgan_loss(params, fakes, FAKE_LABEL)) / 2

        loss, grads = jax.value_and_grad(compute_loss)(discriminator.params)
        return discriminator.apply_gradients(self.optimizer, grads), loss

    def _generate(self, params: Any, batch: Batch) -> tuple[jax.Array, jax.Array]:
        transmission = batch["transmission"] / 255
        mask = self.model.apply({"params": params}, transmission, batch["reflection"])
        return blend(transmission, batch["reflection"], mask), mask

    def _compute_lsgan_loss(self, params: Any, images: jax.Array, label: int) -> jax.Array:
        return jnp.square(self.discriminator.apply({"params": params}, images) - label).mean()


def _replay_fakes(
    buffer: ImageHistoryBuffer, fakes: jax.Array, keys: jax.Array
) -> tuple[ImageHistoryBuffer, jax.Array]:
    """Queries `buffer` with the global batch, so that its replicas stay equal. Returns this device's shard."""
    # `preprocess_batch` has consumed `keys`, so the swaps need derived ones.
    swap_keys = jax.vmap(jax.random.fold_in, (0, None))(keys, 1)
    quantized = jnp.round(255 * fakes).astype(jnp.uint8)
    buffer, replayed = query_history_buffer(
        buffer, *jax.lax.all_gather((quantized, swap_keys), DEVICE_AXIS, tiled=True)
    )
    return buffer, replayed.reshape(-1, *fakes.shape)[jax.lax.axis_index(DEVICE_AXIS)] / 255
