"""The compiled form of `ObservationEncoder`, and sparse batches.

A batch of inputs is `values` and `columns`, both (batch_size, n): row b holds ``values[b, j]`` at
``columns[b, j]`` and zero elsewhere. If `columns` has width 0, `values` is the dense batch.
"""

import numpy as np

from rvf_gym.jit import jit

#: Rows with at most this fraction of non-zeros are cheaper to multiply as row look-ups.
MAX_SPARSE_FRACTION = 0.125


@jit
def encode_indices(
    indices: np.ndarray, starts: np.ndarray, sizes: np.ndarray, output_gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sparse one-hot batch for discrete observations (batch_size, n_coordinates)."""
    columns = np.empty(indices.shape, np.int64)
    for row in range(len(indices)):
        offset = 0
        for coordinate in range(len(sizes)):
            index = indices[row, coordinate] - starts[coordinate]
            # The kernels would read and write outside the weights.
            if not 0 <= index < sizes[coordinate]:
                raise ValueError("An observation lies outside the discrete observation space.")
            columns[row, coordinate] = offset + index
            offset += sizes[coordinate]
    return np.full(indices.shape, output_gain, np.float32), columns


@jit
def encode_rows(
    rows: np.ndarray, center: np.ndarray, gain: np.ndarray, output_gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the scaled batch, in sparse form if every row is sparse."""
    batch_size, n_features = rows.shape
    dense, factor, max_count = np.empty(rows.shape, np.float32), np.float32(output_gain), 1
    for row in range(batch_size):
        count, n_outliers = np.int32(0), np.int32(0)
        for index in range(n_features):
            scaled = (rows[row, index] - center[index]) * gain[index]
            dense[row, index] = factor * scaled
            count += np.int32(scaled != 0)
            n_outliers += np.int32(abs(scaled) > 1)
        max_count = max(max_count, int(count))
        for index in range(n_features if n_outliers else 0):
            scaled = (rows[row, index] - center[index]) * gain[index]
            if abs(scaled) > 1:
                dense[row, index] = factor * np.sign(scaled) * (1 + np.log(abs(scaled)))
    if max_count > MAX_SPARSE_FRACTION * n_features:
        return dense, np.empty((batch_size, 0), np.int64)
    values = np.zeros((batch_size, max_count), np.float32)
    columns = np.zeros((batch_size, max_count), np.int64)
    for row in range(batch_size):
        entry = 0
        for index in range(n_features):
            if dense[row, index] != 0:
                values[row, entry], columns[row, entry] = dense[row, index], index
                entry += 1
    return values, columns
