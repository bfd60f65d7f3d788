"""Structure that is common in reflections and rare in photo collections. Lengths are fractions of the crop size."""

import itertools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from reflect_jax.imaging.sampling import OptionalUniform, RandomSampler
from reflect_jax.methods.clearnet.synthesis.color import Image

MOSAIC_SEAM_RANGE = (0.3, 0.7)
TILE_ZOOM_RANGE = (1, 1.3)
TILE_GAIN_RANGE = (0.7, 1)

PANE_SIZE_RANGE = (0.24, 0.9)
MAX_PANES_PER_AXIS = 3
PANE_SURROUND_GAIN = OptionalUniform(probability=0.5, low=0, high=0.43)

LIGHT_SIZE_RANGE = (0.01, 0.17)
MAX_LIGHTS_PER_AXIS = 4
ROUND_LIGHT_PROBABILITY = 0.35
ROUND_LIGHT_ASPECT_RATIO = 0.7
LIGHT_SURROUND_GAIN_RANGE = (0.3, 0.9)

GRID_CENTER_RANGE = (-0.4, 0.4)  # From the center of the crop.
GRID_GAP_RANGE = (0.014, 0.24)
MAX_HOMOGRAPHY_DEVIATION = 0.4  # Of each matrix entry from the identity. The divisor stays positive below 1.


def create_distant_view(sampler: RandomSampler, image: Image) -> Image:
    """Fills the frame with four downscaled crops of `image`. The seams resemble window frames.

    A periodic tiling would be a cue that real reflections lack. So the tiles have four different flips, which no
    translation maps onto each other, and their scales, offsets and gains are independent.
    """
    seam = jnp.round(len(image) * sampler.sample_vector(2, *MOSAIC_SEAM_RANGE))
    tiles = []
    for row, column in itertools.product((0, 1), repeat=2):
        is_past_seam, flipped = jnp.array([row, column], bool), image[:: (-1) ** row, :: (-1) ** column]
        origin, extent = jnp.where(is_past_seam, seam, 0), jnp.where(is_past_seam, len(image) - seam, seam)
        tiles.append(_render_tile(sampler, flipped, origin, extent))
    is_top, is_left = jnp.arange(len(image)) < seam[:, None]
    top, bottom = (jnp.where(is_left[:, None], left, right) for left, right in (tiles[:2], tiles[2:]))
    return jnp.where(is_top[:, None, None], top, bottom)


def add_panes(sampler: RandomSampler, image: Image) -> Image:
    """Darkens `image` outside a grid of straight-edged panes or window openings."""
    pane_size = _sample_lengths(sampler, PANE_SIZE_RANGE)
    mask = _render_grid(sampler, len(image), pane_size, MAX_PANES_PER_AXIS, is_elliptic=jnp.array(False))
    return image * jnp.maximum(mask, sampler.sample_optional(PANE_SURROUND_GAIN))


def add_lights(sampler: RandomSampler, image: Image) -> Image:
    """Dims `image`, and draws a grid of saturated rectangular or round ceiling lights on it."""
    light_size, is_round = _sample_lengths(sampler, LIGHT_SIZE_RANGE), sampler.sample_bernoulli(ROUND_LIGHT_PROBABILITY)
    light_size = jnp.where(is_round, light_size[1] * jnp.array([ROUND_LIGHT_ASPECT_RATIO, 1]), light_size)
    mask = _render_grid(sampler, len(image), light_size, MAX_LIGHTS_PER_AXIS, is_elliptic=is_round)
    return jnp.maximum(image * sampler.uniform(*LIGHT_SURROUND_GAIN_RANGE), mask)


def _render_tile(sampler: RandomSampler, image: Image, origin: Array, extent: Array) -> Image:
    """Downscales and moves `image` so that it covers the rectangle of `origin` and `extent`, in (y, x) pixels."""
    scaled_size = extent.max() * sampler.uniform(*TILE_ZOOM_RANGE)
    translation = origin - sampler.sample_vector(2) * (scaled_size - extent)
    scale = jnp.full(2, scaled_size / len(image))
    tile = jax.image.scale_and_translate(image, image.shape, (0, 1), scale, translation, "linear")
    return tile * sampler.uniform(*TILE_GAIN_RANGE)


def _sample_lengths(sampler: RandomSampler, length_range: tuple[float, float]) -> Float[Array, " 2"]:
    return jnp.stack([sampler.log_uniform(*length_range) for _ in range(2)])


def _render_grid(
    sampler: RandomSampler, size: int, cell_size: Array, max_cells_per_axis: int, is_elliptic: Array
) -> Float[Array, "size size 1"]:
    """Returns the antialiased mask of a random grid of rectangles or ellipses, seen in perspective."""
    pitch = cell_size + _sample_lengths(sampler, GRID_GAP_RANGE)
    last_index = jnp.floor(sampler.sample_vector(2, 0, max_cells_per_axis))
    first_center = sampler.sample_vector(2, *GRID_CENTER_RANGE) - last_index * pitch / 2
    offsets = _sample_perspective_coordinates(sampler, size) - first_center
    offsets -= jnp.round(offsets / pitch).clip(0, last_index) * pitch
    radii = cell_size / 2
    rectangle_distance = (jnp.abs(offsets) - radii).max(-1)
    ellipse_distance = (jnp.linalg.norm(offsets / radii, axis=-1) - 1) * radii.min()
    signed_distance = size * jnp.where(is_elliptic, ellipse_distance, rectangle_distance)
    return (0.5 - signed_distance).clip(0, 1)[..., None]


def _sample_perspective_coordinates(sampler: RandomSampler, size: int) -> Float[Array, "size size 2"]:
    """Returns the (y, x) of each pixel, in [-0.5, 0.5], under a random homography."""
    deviation = sampler.uniform(0, MAX_HOMOGRAPHY_DEVIATION)
    y_column, x_column = jnp.eye(2, 3) + deviation * sampler.sample_vector(6, -1, 1).reshape(2, 3)
    coordinates = jnp.linspace(-0.5, 0.5, size)[:, None]
    projected = coordinates[:, None] * y_column + coordinates * x_column
    return projected[..., :2] / (1 + projected[..., 2:])
