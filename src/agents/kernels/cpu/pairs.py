"""Twins on arrays of the bookkeeping around attention, for acting without torch."""

from typing import Any

import numpy as np

from envs.batch import Bools, Floats, Ints
from envs.jit import array_jit


@array_jit
def pair_up(counts: Ints, asking_counts: Ints) -> tuple[Ints, Ints]:
    """For each query, the row of its frame's first token, and the bounds of its pairs."""
    first_key = np.repeat(counts.cumsum() - counts, asking_counts)
    bounds = np.zeros(len(first_key) + 1, np.int64)
    bounds[1:] = np.repeat(counts, asking_counts).cumsum()
    return first_key, bounds


@array_jit
def seen_pairs(rows: Ints, first_key: Ints, bounds: Ints, visible: Bools) -> Bools:
    """Hidden queries see everything."""
    allowed = np.empty(bounds[-1], np.bool_)
    for i, row in enumerate(rows):
        for pair in range(bounds[i], bounds[i + 1]):
            allowed[pair] = visible[first_key[i] + pair - bounds[i]] or not visible[row]
    return allowed


@array_jit
def grid_rows(
    rows: Ints, first_key: Ints, bounds: Ints, features: Floats, kinds: Ints,
    columns: Ints, extent: Ints, shrink: float, rows_a_type: int,
) -> tuple[Any, Any]:  # fmt: skip
    """The twin of `buckets.grid`: each pair's row of the key table, and of the value table."""
    keys, values = np.empty((bounds[-1], 1), np.int32), np.empty((bounds[-1], 1), np.int32)
    for i, row in enumerate(rows):
        for pair in range(bounds[i], bounds[i + 1]):
            j, bucket, stride = first_key[i] + pair - bounds[i], 0, 1
            for axis, reach in enumerate(extent):
                offset = (
                    features[row, columns[kinds[row], axis]] - features[j, columns[kinds[j], axis]]
                )
                limit = np.float32(reach)
                cell = min(max(offset * np.float32(shrink), -limit), limit) + limit
                bucket += stride * int(np.rint(cell))
                stride *= 2 * reach + 1
            keys[pair, 0], values[pair, 0] = bucket, bucket + rows_a_type * kinds[j]
    return keys, values


@array_jit
def frame_means(counts: Ints, x: Floats) -> Floats:
    """[B, d], with 0 for a frame without rows."""
    means, start = np.zeros((len(counts), x.shape[1]), np.float32), 0
    for frame, count in enumerate(counts):
        for row in range(start, start + count):
            for column in range(x.shape[1]):
                means[frame, column] += x[row, column] / count
        start += count
    return means


@array_jit
def rows_at(counts: Ints, own_counts: Ints, positions: Ints) -> Ints:
    """The rows at `own_counts` positions of each frame."""
    rows, start, filled = np.empty(own_counts.sum(), np.int64), 0, 0
    for frame, count in enumerate(counts):
        for i in range(own_counts[frame]):
            rows[filled + i] = start + positions[filled + i]
        start, filled = start + count, filled + own_counts[frame]
    return rows
