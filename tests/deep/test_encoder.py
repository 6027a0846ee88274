"""Inputs are scaled by what is observed."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from rvf_agents.deep.networks.encoder import SQUARED_NORM, ObservationEncoder


def fit_and_encode(rows):
    encoder = ObservationEncoder(spaces.Box(-1e4, 1e4, rows.shape[1:]))
    encoder.fit(rows[:-1], rows[1:], len(rows))
    return encoder(th.as_tensor(rows[1:])).numpy()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 99))
def test_the_encoding_ignores_each_coordinates_unit_and_offset(seed):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(300, 6))
    rows[:, :3] = rows[:, :3].cumsum(axis=0)
    transformed = (rows + rng.uniform(-5, 5, 6)) * 10 ** rng.uniform(-4, 4, 6)
    np.testing.assert_allclose(fit_and_encode(transformed), fit_and_encode(rows), atol=1e-3)


def test_sparse_rows_stay_sparse_and_white_noise_is_scaled_down():
    rng = np.random.default_rng(0)
    one_hot = np.eye(20)[rng.integers(20, size=500)]
    encoded = fit_and_encode(np.c_[one_hot, 100 * rng.random(500)])
    assert ((encoded[:, :20] != 0) == one_hot[1:]).all()
    assert np.square(encoded).sum(axis=1).mean() == pytest.approx(SQUARED_NORM)
    assert np.square(encoded[:, 20]).sum() == pytest.approx(0.02 * np.square(encoded[:, :20]).sum())


def test_without_normalization_the_encoding_is_the_identity():
    rows = th.tensor([[0.0, -3.5, 1e6]])
    assert ObservationEncoder(spaces.Box(-1, 1, (3,)), normalize=False)(rows).equal(rows)
