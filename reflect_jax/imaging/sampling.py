"""Random sampling for data augmentation under `jit`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

MAX_SCALAR_COUNT = 256


class OptionalUniform(NamedTuple):
    """A distribution that is uniform in [`low`, `high`) with `probability`, and otherwise `default`."""

    probability: float
    low: float
    high: float
    default: float = 0


class RandomSampler:
    """Draws a sequence of random values from one PRNG key, in the order of the calls.

    All scalars are drawn at once, because one hash for each scalar makes compilation slow.
    """

    def __init__(self, key: jax.Array) -> None:
        self._key, scalar_key = jax.random.split(key)
        self._scalars = jax.random.uniform(scalar_key, (MAX_SCALAR_COUNT,))
        self._scalar_count = 0

    def uniform(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> jax.Array:
        if self._scalar_count == MAX_SCALAR_COUNT:
            raise IndexError(f"a RandomSampler yields at most {MAX_SCALAR_COUNT} scalars")
        self._scalar_count += 1
        return self._scalars[self._scalar_count - 1] * jnp.subtract(high, low) + low

    def log_uniform(self, low: float, high: float) -> jax.Array:
        return jnp.exp(self.uniform(jnp.log(low), jnp.log(high)))

    def normal(self, *shape: int) -> jax.Array:
        self._key, key = jax.random.split(self._key)
        return jax.random.normal(key, shape)

    def sample_bernoulli(self, probability: ArrayLike) -> jax.Array:
        return self.uniform() < probability

    def sample_optional(self, distribution: OptionalUniform) -> jax.Array:
        probability, low, high, default = distribution
        return self.select_with_probability(probability, self.uniform(low, high), default)

    def select_with_probability(self, probability: float, value: ArrayLike, default: ArrayLike) -> jax.Array:
        return jnp.where(self.sample_bernoulli(probability), value, default)

    def sample_vector(self, length: int, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> jax.Array:
        """Returns `length` independent uniform values."""
        return jnp.stack([self.uniform(low, high) for _ in range(length)])

    def sample_channel_gains(self, max_deviation: float) -> jax.Array:
        """Returns one gain for each RGB channel, within `max_deviation` of one."""
        return self.sample_vector(3, 1 - max_deviation, 1 + max_deviation)

    def sample_smooth_noise(self, size: int, grid_size: int) -> jax.Array:
        """Upsamples a (grid_size, grid_size) standard normal array to (size, size, 1)."""
        return jax.image.resize(self.normal(grid_size, grid_size), (size, size), "cubic")[..., None]
