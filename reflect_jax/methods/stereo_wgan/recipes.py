"""The training recipes of the edge WGAN and the reconstruction network."""

import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from reflect_jax.imaging.metrics import normalize_min_max
from reflect_jax.imaging.sampling import RandomSampler
from reflect_jax.methods.initialization import load_initial_variables, load_trained_network
from reflect_jax.methods.stereo_wgan.clustering import compute_seed_masks, estimate_signed_disparity
from reflect_jax.methods.stereo_wgan.edges import compute_target_masks, detect_strong_edges
from reflect_jax.methods.stereo_wgan.mixing import mix_layers
from reflect_jax.methods.stereo_wgan.networks import Critic, EdgeGenerator, Reconstructor, UNet
from reflect_jax.methods.stereo_wgan.parallax import compute_parallax_inputs
from reflect_jax.nn.pretrained import VggFeatures
from reflect_jax.storage.weights import Network, Weights
from reflect_jax.training.recipe import (
    DEVICE_AXIS,
    Batch,
    Metrics,
    Recipe,
    compute_batch_psnr,
    compute_weighted_loss,
    shard_to_local_devices,
)
from reflect_jax.training.schedules import apply_schedule
from reflect_jax.training.train_state import TrainState

LAYER_NAMES = ("transmission", "reflection")
MIN_BOTTLENECK_SIZE = 4
VGG_DEPTH = 4
# The probability that an example's parallax inputs are zero, as when a caller of `load_model` omits them.
PARALLAX_DROPOUT = 0.1


class StageState(NamedTuple):
    network: TrainState
    critics: dict[str, TrainState]
    """By layer name. It is empty for the reconstructor."""


def synthesize_example(crops: Batch, key: jax.Array, reflection_weights: tuple[float, float]) -> Batch:
    """Returns a mixture, its ground-truth edge masks, and the seeds that block matching finds, as in inference."""
    blended, second, transmission, reflection = mix_layers(crops, key, reflection_weights)
    edges, disparity = detect_strong_edges(blended), estimate_signed_disparity(blended, second)
    seeds = compute_seed_masks(disparity, edges)
    sampler = RandomSampler(jax.random.fold_in(key, 1))
    parallax = compute_parallax_inputs(blended, second, disparity, seeds)
    example = {
        "blended": blended,
        "transmission": transmission,
        "edges": edges,
        "target_masks": compute_target_masks(transmission, reflection),
        "seeds": seeds,
        "parallax": sampler.select_with_probability(PARALLAX_DROPOUT, 0.0, parallax),
    }
    # At inference, the parallax may have any direction.
    is_mirrored, is_transposed = sampler.sample_bernoulli(0.5), sampler.sample_bernoulli(0.25)
    example = jax.tree.map(lambda image: jnp.where(is_mirrored, image[:, ::-1], image), example)
    return jax.tree.map(lambda image: jnp.where(is_transposed, image.swapaxes(0, 1), image), example)


def create_optimizer(learning_rate: float, config: ConfigDict) -> optax.GradientTransformation:
    """Returns RMSprop with PyTorch's defaults, on the schedule of `config`."""
    return apply_schedule(optax.rmsprop(learning_rate, decay=0.99, eps=1e-8, eps_in_sqrt=False), config)


class _UNetRecipe(Recipe):
    """The data, the U-net configuration and the optimizer that both stages share."""

    network_name: ClassVar[str]
    module_class: ClassVar[type[UNet]]

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        level_count, up_level_count = len(config.model.widths), len(config.model.up_widths)
        if level_count != up_level_count:
            raise ValueError(f"model.widths has {level_count} elements, but model.up_widths has {up_level_count}")
        self.check_crop_size(2**level_count, MIN_BOTTLENECK_SIZE * 2**level_count)
        self.model: Any = self.module_class(**config.model.to_dict(), dtype=self.dtype, axis_name=DEVICE_AXIS)
        self.optimizer = create_optimizer(config.optimiser.rate, config)
        synthesize = functools.partial(synthesize_example, reflection_weights=config.reflection_weights)
        self._synthesize = jax.jit(jax.vmap(synthesize))

    def warm_start(self, state: StageState) -> StageState:
        variables = load_initial_variables(self.config.start_from, "wgan", self.network_name, state.network.variables)
        return state._replace(network=state.network.with_variables(**variables))

    def preprocess_batch(self, batch: Batch, keys: jax.Array) -> Batch:
        return jax.device_get(self._synthesize(*shard_to_local_devices((batch, keys))))

    def export(self, state: StageState) -> Weights:
        return Weights("wgan", {self.network_name: Network(self.config.model.to_dict(), state.network.variables)})

    def _create_dummy_inputs(self) -> tuple[jax.Array, jax.Array]:
        """Returns an image and a mask for shape inference."""
        shape = (1, self.config.data.size, self.config.data.size)
        return jnp.zeros((*shape, 3)), jnp.zeros((*shape, 1), bool)

    def _apply_in_train_mode(self, network: TrainState, params: Any, *inputs: Any) -> tuple[Any, Any]:
        """Returns the output, and the updated `batch_stats` collection."""
        return self.model.apply(network.variables | {"params": params}, *inputs, train=True, mutable="batch_stats")


class EdgeRecipe(_UNetRecipe):
    """Trains the generator against one critic for each layer's edges (the paper's equations 5 to 7)."""

    network_name, module_class = "generator", EdgeGenerator

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self.critic_count = config.critics
        if not 0 <= self.critic_count <= len(LAYER_NAMES):
            raise ValueError(f"critics must be 0, 1 or 2, not {self.critic_count}")
        self.check_crop_size(1, MIN_BOTTLENECK_SIZE * 2 ** len(config.critic_widths))
        self.critic: Any = Critic(self.dtype, DEVICE_AXIS, config.critic_widths)
        self.critic_optimizer = create_optimizer(config.optimiser.critic_rate, config)

    def init(self, key: jax.Array) -> StageState:
        image, mask = self._create_dummy_inputs()
        generator_key, *critic_keys = jax.random.split(key, 1 + len(LAYER_NAMES))
        critics = {
            name: TrainState.create(self.critic.init(critic_key, image), self.critic_optimizer)
            for name, critic_key in zip(LAYER_NAMES[: self.critic_count], critic_keys, strict=False)
        }
        variables = self.model.init(generator_key, image, mask, (mask, mask))
        return StageState(TrainState.create(variables, self.optimizer), critics)

    def train_step(self, state: StageState, batch: Batch, keys: jax.Array) -> tuple[StageState, Metrics]:
        blended, edges = batch["blended"], batch["edges"]
        reals = {name: blended * mask for name, mask in zip(LAYER_NAMES, batch["target_masks"], strict=True)}

        def generate_edges(params: Any) -> tuple[dict[str, jax.Array], Any]:
            outputs, collections = self._apply_in_train_mode(state.network, params, *_get_generator_inputs(batch))
            return {"transmission": outputs[0], "reflection": blended * edges - outputs[0]}, collections

        # The critics are updated first. The generator's update then reuses the same forward pass.
        fakes, generator_vjp, collections = jax.vjp(generate_edges, state.network.params, has_aux=True)
        critics, distances = {}, {}
        for name, critic in state.critics.items():
            critics[name], distances[f"distance/{name}"] = self._update_critic(critic, reals[name], fakes[name])

        def compute_loss(fakes: dict[str, jax.Array]) -> tuple[jax.Array, Metrics]:
            scores = [self._compute_score(critic, critic.params, fakes[name]) for name, critic in critics.items()]
            mse = jnp.square(fakes["transmission"] - reals["transmission"]).mean()
            return compute_weighted_loss({"pixels": mse, "critics": -sum(scores, jnp.zeros(()))}, self.config.loss)

        fake_grads, metrics = jax.grad(compute_loss, has_aux=True)(fakes)
        generator = state.network.apply_gradients(self.optimizer, *generator_vjp(fake_grads))
        return StageState(generator.with_variables(**collections), critics), metrics | distances

    def evaluate(self, state: StageState, batch: Batch) -> tuple[Metrics, jax.Array]:
        blended, seeds = batch["blended"], batch["seeds"]
        transmission_edges, reflection_edges = batch["target_masks"]
        generated, transmission_weight = self.model.apply(state.network.variables, *_get_generator_inputs(batch))

        def compute_accuracy(is_transmission: jax.Array) -> jax.Array:
            is_correct = jnp.where(is_transmission, transmission_edges, reflection_edges)
            return is_correct.sum((1, 2, 3)) / (transmission_edges | reflection_edges).sum((1, 2, 3))

        metrics = {
            "accuracy/seeds": compute_accuracy(seeds[0]),
            "accuracy/generated": compute_accuracy(transmission_weight > 0.5),
        }
        images = [blended, blended * seeds[0], blended * seeds[1], generated, blended * transmission_edges]
        return metrics, jnp.concatenate(images, axis=2)

    def _compute_score(self, critic: TrainState, params: Any, edge_images: jax.Array) -> jax.Array:
        """Returns the critic's mean output for a batch."""
        return self.critic.apply(critic.variables | {"params": params}, edge_images, mutable="batch_stats")[0].mean()

    def _update_critic(self, critic: TrainState, reals: jax.Array, fakes: jax.Array) -> tuple[TrainState, jax.Array]:
        """Applies one update and clips the weights. Also returns the estimate of the Wasserstein distance."""

        def compute_loss(params: Any) -> jax.Array:
            return self._compute_score(critic, params, fakes) - self._compute_score(critic, params, reals)

        loss, grads = jax.value_and_grad(compute_loss)(critic.params)
        updated, limit = critic.apply_gradients(self.critic_optimizer, grads), self.config.weight_clip
        return updated.with_variables(params=jax.tree.map(lambda leaf: leaf.clip(-limit, limit), updated.params)), -loss


class ReconstructorRecipe(_UNetRecipe):
    """Trains with pixel and perceptual losses, on the ground-truth edge masks or on those of a trained generator."""

    network_name, module_class = "reconstructor", Reconstructor

    def __init__(self, config: ConfigDict) -> None:
        super().__init__(config)
        self._vgg = VggFeatures(config.vgg, VGG_DEPTH) if config.loss.features else None
        edge_source = config.edges_from
        self._generator = None if edge_source == "truth" else load_trained_network("wgan", "generator", edge_source)

    def init(self, key: jax.Array) -> StageState:
        image, mask = self._create_dummy_inputs()
        return StageState(TrainState.create(self.model.init(key, image, mask, mask), self.optimizer), {})

    def train_step(self, state: StageState, batch: Batch, keys: jax.Array) -> tuple[StageState, Metrics]:
        target, inputs = batch["transmission"], self._compute_inputs(batch)

        def compute_loss(params: Any) -> tuple[jax.Array, tuple[Metrics, Any]]:
            prediction, collections = self._apply_in_train_mode(state.network, params, *inputs)
            terms = {"pixels": jnp.square(prediction - target).mean()}
            # A mixture does not determine the brightness of its layers. This term is invariant to it.
            terms["scaled"] = jnp.square(normalize_min_max(prediction) - normalize_min_max(target)).mean()
            if self._vgg:
                terms["features"] = jnp.square(self._vgg(prediction) - self._vgg(target)).mean()
            loss, metrics = compute_weighted_loss(terms, self.config.loss)
            return loss, (metrics, collections)

        grads, (metrics, collections) = jax.grad(compute_loss, has_aux=True)(state.network.params)
        network = state.network.apply_gradients(self.optimizer, grads).with_variables(**collections)
        return StageState(network, {}), metrics

    def evaluate(self, state: StageState, batch: Batch) -> tuple[Metrics, jax.Array]:
        blended, target = batch["blended"], batch["transmission"]
        prediction = self.model.apply(state.network.variables, *self._compute_inputs(batch))
        input_psnr, output_psnr = (
            compute_batch_psnr(normalize_min_max(images), normalize_min_max(target))
            for images in (blended, prediction.clip(0, 1))
        )
        metrics = {"psnr": compute_batch_psnr(prediction, target), "scaled_gain_db": output_psnr - input_psnr}
        return metrics, jnp.concatenate([blended, prediction, target], axis=2)

    def _compute_inputs(self, batch: Batch) -> tuple[jax.Array, ...]:
        """Returns the arguments of `Reconstructor`."""
        if self._generator is None:
            return batch["blended"], *batch["target_masks"], batch["parallax"]
        generator: Any = EdgeGenerator(**self._generator.module_kwargs, dtype=self.dtype)
        _, weight = generator.apply(self._generator.variables, *_get_generator_inputs(batch))
        return batch["blended"], weight, batch["edges"] - weight, batch["parallax"]


def _get_generator_inputs(batch: Batch) -> tuple[Any, ...]:
    return batch["blended"], batch["edges"], batch["seeds"], batch["parallax"]
