"""Sampling from SB3's buffers, and saving them."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import DQN, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv

from rvf_agents import BootstrappedDQN
from rvf_agents.deep.replay.sampling import UniformSampler
from rvf_agents.deep.replay.view import ReplayView, create_flags

STEP_KINDS = st.sampled_from(["continues"] * 4 + ["terminated", "truncated", "jumps", "off_policy"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(STEP_KINDS, min_size=1, max_size=30), st.integers(2, 12), st.integers(1, 5))
def test_n_step_returns_match_a_list_of_steps(kinds, buffer_size, n_steps):
    buffer = ReplayBuffer(buffer_size, spaces.Box(0, 99, (1,)), spaces.Discrete(2), "cpu")
    view = ReplayView(buffer, {"is_off_policy": create_flags})
    for step, kind in enumerate(kinds):
        next_observation = step + (0.5 if kind == "jumps" else 1)
        info = {"TimeLimit.truncated": kind == "truncated"}
        done = kind in ("terminated", "truncated")
        buffer.add(
            np.array([step]), np.array([next_observation]), np.array([0]), step, done, [info]
        )
        [row] = view.synchronize()
        view.columns["is_off_policy"][row] |= kind == "off_policy"
    data = UniformSampler(n_steps, 0, 1).sample(view, 200, 0.5, None, np.random.default_rng(0))
    starts = data.observations[:, 0].astype(int)
    assert set(starts) == set(range(len(kinds))[-buffer_size:])
    for index, start in enumerate(starts):
        last = start
        while (
            last + 1 < min(start + n_steps, len(kinds))
            and kinds[last] in ("continues", "off_policy")
            and kinds[last + 1] != "off_policy"
        ):
            last += 1
        assert data.returns[index] == sum(0.5 ** (t - start) * t for t in range(start, last + 1))
        assert data.discounts[index] == (kinds[last] != "terminated") * 0.5 ** (last + 1 - start)
        assert np.ceil(data.next_observations[index, 0]) == last + 1


def test_recent_share_takes_the_newest_transitions():
    kwargs = {"recent_share": 0.5, "recent_steps": 2}
    env = gym.make("rvf/DeepSea-v0", size=40)
    model = BootstrappedDQN("MlpPolicy", env, replay_buffer_kwargs=kwargs).learn(30)
    rows = model._sample_batch(2000).observations // 40
    assert np.mean(rows >= 28) == pytest.approx(0.5 + 0.5 * 2 / 30, abs=0.03)


def test_the_default_buffer_is_sb3s_in_step_order():
    model = BootstrappedDQN("MlpPolicy", gym.make("rvf/DeepSea-v0", size=4), buffer_size=6).learn(8)
    buffer = model.replay_buffer
    assert type(buffer) is ReplayBuffer
    assert (buffer.observations[:, 0, 0] // 4).tolist() == [2, 3, 2, 3, 0, 1]


def test_optimize_memory_usage_samples_only_real_transitions():
    kwargs = {"optimize_memory_usage": True, "buffer_size": 7, "n_steps": 1}
    kwargs["replay_buffer_kwargs"] = {"handle_timeout_termination": False}
    model = BootstrappedDQN("MlpPolicy", gym.make("rvf/DeepSea-v0", size=40), **kwargs).learn(20)
    batch = model._sample_batch(200)
    assert (batch.next_observations // 40 == batch.observations // 40 + 1).all()


def test_a_subclassed_sample_is_used_and_keeps_each_transitions_weights():
    class OldestOnly(ReplayBuffer):
        def sample(self, batch_size, env=None):
            return self._get_samples(np.full(batch_size, min(3, self.pos - 1)), env)

    arguments = {"replay_buffer_class": OldestOnly, "mask": "exponential"}
    model = BootstrappedDQN("MlpPolicy", "CartPole-v1", **arguments).learn(20)
    batch, buffer = model._sample_batch(5), model.replay_buffer
    assert (batch.observations == buffer.observations[3]).all()
    assert (buffer.rvf_columns["weights"][3] == batch.weights.T).all()


@pytest.mark.parametrize("buffer_class", [None, HerReplayBuffer])
def test_a_saved_buffer_holds_only_its_rows_and_loads_whole(tmp_path, buffer_class):
    def create_model():
        env = BitFlippingEnv(3, max_steps=3)
        arguments = {"replay_buffer_class": buffer_class, "mask": "poisson", "buffer_size": 50_000}
        return BootstrappedDQN("MultiInputPolicy", env, **arguments)

    model, loaded = create_model().learn(30), create_model()
    model.save_replay_buffer(tmp_path / "buffer")
    assert (tmp_path / "buffer.pkl").stat().st_size < 50_000
    loaded.load_replay_buffer(tmp_path / "buffer", truncate_last_traj=False)
    for name in ("observations", "next_observations", "actions", "rewards", "rvf_columns", "pos"):
        np.testing.assert_equal(*(getattr(x.replay_buffer, name) for x in (loaded, model)))
    assert loaded.learn(8)._n_updates == 2


def test_a_buffer_of_sb3s_gets_weights_and_one_for_other_heads_is_refused(tmp_path):
    env = gym.make("rvf/DeepSea-v0", size=4)
    DQN("MlpPolicy", env, buffer_size=50).learn(40).save_replay_buffer(tmp_path / "dqn")
    model = BootstrappedDQN("MlpPolicy", env, mask="exponential")
    model.load_replay_buffer(tmp_path / "dqn")
    assert (model._sample_batch(8).weights.std(axis=0) > 0).all()
    assert model.explorer.model.cover.n_cells > 4
    other = BootstrappedDQN("MlpPolicy", env, mask="exponential", n_heads=3).learn(5)
    other.save_replay_buffer(tmp_path / "three")
    with pytest.raises(ValueError, match="n_heads"):
        model.load_replay_buffer(tmp_path / "three")
    assert model.replay_buffer.size() == 40


def test_bernoulli_weights_have_the_given_probability_and_mean_one():
    arguments = {"mask": "bernoulli", "mask_probability": 0.2, "gradient_steps": 0, "seed": 0}
    model = BootstrappedDQN("MlpPolicy", "CartPole-v1", **arguments).learn(200)
    weights = model.replay_buffer.rvf_columns["weights"][:200]
    assert set(weights.ravel()) == {0, 5}
    assert weights.mean() == pytest.approx(1, abs=0.12)


def test_reward_noise_is_fixed_per_transition_and_head():
    arguments = {"reward_noise": 0.5, "value_scale": 1, "n_steps": 1, "seed": 0}
    batch = BootstrappedDQN("MlpPolicy", "CartPole-v1", **arguments).learn(100)._sample_batch(3000)
    assert np.unique(batch.rewards, axis=1).shape == (10, 100)
    assert (batch.rewards.mean(), batch.rewards.std()) == pytest.approx((1, 0.5), abs=0.05)
