"""Block matching on rectified views (the paper's equation 2).

Every intermediate of the matching cost fits in a byte, so one SIMD instruction processes 32 or 64 pixels:

1. Each view is replaced by its clipped horizontal gradient, which also tolerates exposure changes.
2. The absolute differences are truncated and summed over each column of the block.
3. The column sums are scaled down, truncated again and summed horizontally.

Truncation also makes the cost robust to outliers from another layer or depth.
"""

import functools
import operator
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Int32, UInt8

from reflect_jax.imaging.filters import rgb_to_gray, sobel

MAX_BLOCK_SIZE = 31
GRADIENT_LIMIT = 63
# Pixels per band of rows, chosen so that a band's buffers fit in one core's cache.
BAND_PIXEL_COUNT = 70_000
# Disparities per pass over the running minimum, which is the largest buffer.
UNROLL_FACTOR = 2
# XLA's intra-op parallelism costs more than these small ops do. Partitions run in parallel instead.
_SINGLE_THREAD_OPTIONS = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}
_CORE_COUNT = os.cpu_count() or 1
_EXECUTOR = ThreadPoolExecutor(_CORE_COUNT)


def block_match(left: ArrayLike, right: ArrayLike, max_disparity: int = 128, block: int = 9) -> Int32[Array, "... h w"]:
    """Returns disparities in [0, max_disparity), such that `left[y, x]` matches `right[y, x - d]`.

    It may be called under `jit` and `vmap`. A tie goes to the smallest disparity, and d never exceeds x.
    Gradients that involve an infinite or NaN pixel count as zero.

    Args:
        left: integers or floats on any scale, (..., height, width) or (..., height, width, 1, 3 or 4).
        right: the same scene from the right, rectified, with the same shape and scale.
        max_disparity: the number of disparities to search. Time is linear in it, and memory is constant.
        block: the window size, odd and at most 31.
    """
    left, right = (view if isinstance(view, jax.Array) else np.asarray(view) for view in (left, right))
    plan = _create_plan(left, right, operator.index(max_disparity), operator.index(block))
    if not plan.on_cpu or isinstance(left, jax.core.Tracer) or isinstance(right, jax.core.Tracer):
        return _match_images_jit(left, right, plan)
    if plan.partition_count == 1:
        return _match_images_single_thread_jit(left, right, plan)
    features = _compute_features_jit(left, right, plan)

    def run_partition(index: int) -> Array:
        return _match_partition_jit(features, index, plan).block_until_ready()

    return _unpack_disparities(list(_EXECUTOR.map(run_partition, range(plan.partition_count))), plan)


def match_features(left: UInt8[Array, "h w"], right: UInt8[Array, "h w"], max_disparity: int, block_size: int) -> Array:
    """Like `block_match`, but matches the given uint8 features instead of clipped gradients."""
    plan = _create_plan(left, right, max_disparity, block_size)._replace(use_gradients=False)
    return _match_images_jit(left, right, plan)


class _MatchPlan(NamedTuple):
    """The images are stacked vertically, split into one partition per thread, and each partition into bands."""

    shape: tuple[int, ...]
    disparity_count: int
    block_size: int
    on_cpu: bool
    partition_count: int
    bands_per_partition: int
    rows_per_band: int
    use_gradients: bool = True

    @property
    def row_stride(self) -> int:
        return self.shape[-1] + self.block_size - 1

    @property
    def packed_dtype(self) -> np.dtype:
        """A packed cost has the cost in its top byte and the disparity below it, so `minimum` is also an argmin."""
        return np.dtype(np.uint16 if self.disparity_count <= 256 and self.row_stride < 2**16 else np.uint32)


def _create_plan(
    left: Array | np.ndarray, right: Array | np.ndarray, disparity_count: int, block_size: int
) -> _MatchPlan:
    if left.shape != right.shape:
        raise ValueError(f"left and right must have the same shape, not {left.shape} and {right.shape}")
    if left.ndim < 2 or 0 in left.shape:
        raise ValueError(f"left and right must be (..., height, width) or (..., height, width, 3), not {left.shape}")
    if left.dtype != right.dtype and not all(jnp.issubdtype(view.dtype, jnp.floating) for view in (left, right)):
        raise ValueError(
            f"left and right must have the same dtype or both be floats, not {left.dtype} and {right.dtype}"
        )
    if disparity_count < 1:
        raise ValueError(f"max_disparity must be at least 1, not {disparity_count}")
    if block_size % 2 == 0 or not 1 <= block_size <= MAX_BLOCK_SIZE:
        raise ValueError(f"block must be odd, from 1 to {MAX_BLOCK_SIZE}, not {block_size}")
    shape = left.shape[:-1] if left.ndim > 2 and left.shape[-1] in (1, 3, 4) else left.shape
    row_count = int(np.prod(shape[:-2])) * (shape[-2] + block_size - 1)
    on_cpu = jax.default_backend() == "cpu"
    band_count = -(-row_count // max(BAND_PIXEL_COUNT // shape[-1], 2 * block_size)) if on_cpu else 1
    partition_count = min(band_count, _CORE_COUNT)
    bands_per_partition = -(-band_count // partition_count)
    rows_per_band = -(-row_count // (partition_count * bands_per_partition))
    disparity_count = min(disparity_count, shape[-1])
    return _MatchPlan(shape, disparity_count, block_size, on_cpu, partition_count, bands_per_partition, rows_per_band)


def _materialize(compute: Callable[[], Array], opaque_true: Array, plan: _MatchPlan) -> Array:
    """Forces the result of `compute` into a buffer. `opaque_true` is a predicate that XLA cannot constant-fold.

    On a CPU, XLA would fuse the computation into its consumer, recompute it for every filter tap, and often fail to
    vectorize the result. It removes `optimization_barrier` before fusion, but does not fuse across a conditional.
    """
    return lax.cond(opaque_true, compute, lambda: jnp.zeros_like(jax.eval_shape(compute))) if plan.on_cpu else compute()


def _zero_non_finite(x: Array) -> Array:
    return jnp.nan_to_num(x, nan=0, posinf=0, neginf=0)


def _compute_features(left: Array, right: Array, plan: _MatchPlan) -> tuple[UInt8[Array, " n"], ...]:
    """Returns both views' clipped gradients, flattened, with each image padded by half a block of zero gradient."""
    views = [view.reshape(-1, *plan.shape[-2:], view.size // np.prod(plan.shape)) for view in (left, right)]
    peak = jnp.maximum(*(_zero_non_finite(jnp.abs(view[..., :3])).max((1, 2, 3), keepdims=True) for view in views))
    peak = peak.astype(jnp.float32)
    scale = 255 / jnp.where(peak > 0, peak, 1)
    margin = plan.block_size // 2 + plan.use_gradients  # The outermost pixels have no gradient.

    def quantize_gradient(view: Array) -> Array:
        values = view.astype(jnp.float32)
        gradient = scale * sobel(rgb_to_gray(values) if view.shape[-1] > 1 else values, border=None)[0]
        if jnp.issubdtype(view.dtype, jnp.floating):
            gradient = _zero_non_finite(gradient)
        # Adding 0.501 instead of 0.5 makes exact halves round the same way for integer and float inputs.
        return (gradient.clip(-GRADIENT_LIMIT, GRADIENT_LIMIT) + (GRADIENT_LIMIT + 0.501)).astype(jnp.uint8)[..., 0]

    def pad_and_flatten(view: Array) -> Array:
        opaque_true = scale.sum() >= 0
        if plan.use_gradients:
            features = _materialize(functools.partial(quantize_gradient, view), opaque_true, plan)
        else:
            features = view[..., 0]
        padded = jnp.full((len(view), plan.shape[-2] + plan.block_size - 1, plan.row_stride), GRADIENT_LIMIT, jnp.uint8)
        flat = _materialize(lambda: lax.dynamic_update_slice(padded, features, (0, margin, margin)), opaque_true, plan)
        # One leading row keeps every shifted slice in bounds. The last band reads one block past its end.
        row_count = plan.partition_count * plan.bands_per_partition * plan.rows_per_band + plan.block_size
        tail_padding = row_count * plan.row_stride - flat.size
        return jnp.pad(flat.ravel(), (plan.row_stride, tail_padding), constant_values=GRADIENT_LIMIT)

    return tuple(map(pad_and_flatten, views))


def _match_band(left: Array, right: Array, band_index: Array, plan: _MatchPlan) -> Array:
    """Returns the minimum packed cost for each pixel of one band. Every op is one loop over contiguous bytes."""
    block_size, row_stride, packed_type = plan.block_size, plan.row_stride, plan.packed_dtype.type
    output_length = plan.rows_per_band * row_stride
    sum_length = output_length + block_size - 1
    input_length = sum_length + (block_size - 1) * row_stride
    start = row_stride + band_index * output_length
    left = lax.dynamic_slice_in_dim(left, start, input_length)
    columns = jnp.arange(row_stride, dtype=packed_type)
    max_disparities = jnp.tile(columns.clip(max=plan.disparity_count - 1), plan.rows_per_band)
    max_cost = packed_type(np.iinfo(packed_type).max)
    shift = (block_size + 1).bit_length() - 1

    def compute_packed_costs(d: Array) -> Array:
        def compute_differences() -> Array:
            shifted = lax.dynamic_slice_in_dim(right, start - d.astype(start.dtype), input_length)
            return jnp.minimum(jnp.maximum(left, shifted) - jnp.minimum(left, shifted), (256 - 2**shift) // block_size)

        def sum_columns() -> Array:
            # Round up, so that only an exact match has zero cost.
            rounding = jnp.uint8(2**shift - 1)
            total = sum((errors[i * row_stride :][:sum_length] for i in range(block_size)), start=rounding)
            return jnp.minimum(total >> shift, 255 // block_size)

        def sum_blocks() -> Array:
            return functools.reduce(jnp.add, (column_costs[i : i + output_length] for i in range(block_size)))

        opaque_true = d < max_cost
        errors = _materialize(compute_differences, opaque_true, plan)
        column_costs = _materialize(sum_columns, opaque_true, plan)
        block_costs = _materialize(sum_blocks, opaque_true, plan)
        packed_costs = (block_costs.astype(packed_type) << (8 * plan.packed_dtype.itemsize - 8)) | d
        return jnp.where(d <= max_disparities, packed_costs, max_cost)

    def update_minimum(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        iteration, best = carry
        costs = (compute_packed_costs(iteration * UNROLL_FACTOR + i) for i in range(UNROLL_FACTOR))
        return iteration + 1, functools.reduce(jnp.minimum, costs, best)

    # `fori_loop` would count in 32 bits, which would promote the packed costs to 32 bits.
    initial_carry = jnp.zeros((), packed_type), jnp.full(output_length, max_cost, packed_type)
    iteration_count = -(-plan.disparity_count // UNROLL_FACTOR)
    return lax.while_loop(lambda carry: carry[0] < iteration_count, update_minimum, initial_carry)[1]


def _match_partition(features: tuple[Array, Array], partition_index: ArrayLike, plan: _MatchPlan) -> Array:
    band_indices = partition_index * plan.bands_per_partition + jnp.arange(plan.bands_per_partition)
    return lax.map(lambda band_index: _match_band(*features, band_index, plan), band_indices)


@functools.partial(jax.jit, static_argnums=1)
def _unpack_disparities(partitions: list[Array], plan: _MatchPlan) -> Array:
    *batch, height, width = plan.shape
    row_count = int(np.prod(batch)) * (height + plan.block_size - 1)
    rows = jnp.concatenate(partitions).reshape(-1, plan.row_stride)[:row_count]
    packed_costs = rows.reshape(*batch, -1, plan.row_stride)[..., :height, :width]
    return (packed_costs & (np.iinfo(plan.packed_dtype).max >> 8)).astype(jnp.int32)


def _match_images(left: Array, right: Array, plan: _MatchPlan) -> Array:
    plan = plan._replace(partition_count=1, bands_per_partition=plan.partition_count * plan.bands_per_partition)
    return _unpack_disparities([_match_partition(_compute_features_jit(left, right, plan), 0, plan)], plan)


_compute_features_jit = jax.jit(_compute_features, static_argnums=2)
_match_partition_jit = jax.jit(_match_partition, static_argnums=2, compiler_options=_SINGLE_THREAD_OPTIONS)
_match_images_jit = jax.jit(_match_images, static_argnums=2)
_match_images_single_thread_jit = jax.jit(_match_images, static_argnums=2, compiler_options=_SINGLE_THREAD_OPTIONS)
