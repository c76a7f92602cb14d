"""Linear algebra within groups of channels, on `(slices, images, positions, channels)`.

Blocks have the shape `(slices, groups, size, size)`. `fused` says that XLA compiles the call: it
fuses the products of small groups into one pass over the data. Without XLA, matrix products over
tiles of several groups are faster.
"""

import functools

import numpy as np
from keras import ops

from keras_fact.backend import Tensor, call_without_tf32

# Outside XLA each matrix product has an overhead, which wider tiles amortize.
_TILE_CHANNELS = 64
_FUSED_TILE_CHANNELS = 16
_FUSED_GROUP_SIZES = (2, 4)
_PARTITION_COUNT = 16


def sum_outer_products(left: Tensor, right: Tensor, size: int, fused: bool) -> Tensor:
    """Return the blocks of `Σ left·rightᵀ`, summed over each slice."""
    slice_count, channels = left.shape[0], left.shape[-1]
    if size == 1:
        return ops.sum(left * right, axis=(1, 2))[..., None, None]
    if fused and size in _FUSED_GROUP_SIZES:
        pairs = zip(_partition_rows(left, size), _partition_rows(right, size), strict=True)
        partial_sums = sum(a[..., None] * b[..., None, :] for a, b in pairs)
        # The flip stops XLA from moving the products into the reduction, where they run slower.
        return ops.sum(ops.flip(partial_sums, axis=1), axis=1)
    tile = _get_tile_size(channels, size, fused)
    left, right = (ops.reshape(x, (slice_count, -1, channels // tile, tile)) for x in (left, right))
    tiles = call_without_tf32(functools.partial(ops.einsum, "snti,sntj->stij"), left, right)
    blocks = ops.reshape(tiles, (-1, tile // size, size, tile // size, size))
    blocks = ops.sum(blocks * _create_block_mask(blocks), axis=3)
    return ops.reshape(blocks, (slice_count, -1, size, size))


def apply_blocks(x: Tensor, blocks: Tensor, fused: bool) -> Tensor:
    """Multiply each group of channels by its slice's block."""
    slice_count, channels, size = x.shape[0], x.shape[-1], blocks.shape[-1]
    if size == 1:
        return x * ops.reshape(blocks, (slice_count, 1, 1, channels))
    if fused and size in _FUSED_GROUP_SIZES:
        return sum(_multiply_permuted(x, blocks, bit_mask) for bit_mask in range(size))
    tile = _get_tile_size(channels, size, fused)
    blocks = ops.reshape(blocks, (-1, tile // size, size, 1, size))
    tiles = ops.reshape(blocks * _create_block_mask(blocks), (slice_count, -1, tile, tile))
    rows = ops.reshape(x, (slice_count, -1, channels // tile, tile))
    product = call_without_tf32(functools.partial(ops.einsum, "sntj,stij->snti"), rows, tiles)
    return ops.reshape(product, ops.shape(x))


def apply_blocks_to_vectors(vectors: Tensor, blocks: Tensor) -> Tensor:
    """Like `apply_blocks`, for `(slices, channels)`."""
    products = blocks * _split_groups(vectors, blocks.shape[-1])
    return ops.reshape(ops.sum(products, axis=-1), vectors.shape)


def multiply_blocks(left: Tensor, right: Tensor) -> Tensor:
    return call_without_tf32(ops.matmul, left, right)


def transpose_blocks(blocks: Tensor) -> Tensor:
    return ops.swapaxes(blocks, -1, -2)


def compute_outer_blocks(left: Tensor, right: Tensor, size: int) -> Tensor:
    """Return the blocks of `left·rightᵀ`, for `(slices, channels)`."""
    return transpose_blocks(_split_groups(left, size)) * _split_groups(right, size)


def get_diagonal(blocks: Tensor) -> Tensor:
    """Return `(slices, channels)`."""
    return ops.reshape(ops.sum(blocks * create_identity(blocks), axis=-1), (blocks.shape[0], -1))


def create_diagonal_blocks(vectors: Tensor, size: int) -> Tensor:
    """Invert `get_diagonal`."""
    return _split_groups(vectors, size) * np.eye(size, dtype=ops.dtype(vectors))


def create_identity(blocks: Tensor) -> np.ndarray:
    return np.eye(blocks.shape[-1], dtype=ops.dtype(blocks))


def _partition_rows(x: Tensor, size: int) -> list[Tensor]:
    """Split each slice's zero-padded rows into interleaved `(slices, rows, groups, size)` parts."""
    rows = ops.reshape(x, (x.shape[0], -1, x.shape[-1]))
    rows = ops.pad(rows, [(0, 0), (0, -ops.shape(rows)[1] % _PARTITION_COUNT), (0, 0)])
    shape = x.shape[0], -1, _PARTITION_COUNT, x.shape[-1] // size, size
    return ops.unstack(ops.reshape(rows, shape), axis=2)


def _multiply_permuted(x: Tensor, blocks: Tensor, bit_mask: int) -> Tensor:
    """Return `block[i, i ^ bit_mask]·x[i ^ bit_mask]`. XLA permutes these within a register."""
    size = blocks.shape[-1]
    bit_count = size.bit_length() - 1
    entries = ops.sum(blocks * create_identity(blocks)[np.arange(size) ^ bit_mask], axis=-1)
    axes = [bit_count - bit for bit in range(bit_count) if bit_mask >> bit & 1]
    permuted = ops.flip(ops.reshape(x, (-1,) + (2,) * bit_count), axes) if bit_mask else x
    return ops.reshape(permuted, ops.shape(x)) * ops.reshape(entries, (x.shape[0], 1, 1, -1))


def _split_groups(vectors: Tensor, size: int) -> Tensor:
    return ops.reshape(vectors, (*vectors.shape[:-1], -1, 1, size))


def _create_block_mask(blocks: Tensor) -> np.ndarray:
    return np.eye(blocks.shape[1], dtype=ops.dtype(blocks))[:, None, :, None]


def _get_tile_size(channels: int, size: int, fused: bool) -> int:
    max_size = max(_FUSED_TILE_CHANNELS if fused else _TILE_CHANNELS, size)
    return max(tile for tile in range(size, max_size + 1, size) if channels % tile == 0)
