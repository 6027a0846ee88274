"""bsuite's JAX ``boot_dqn``, with its default settings, behind SB3's ``learn`` and ``predict``."""

import os
from collections.abc import Callable
from typing import Any

import dm_env
import gymnasium as gym
import numpy as np
from dm_env import specs
from gymnasium.vector.utils import batch_space, iterate
from stable_baselines3.common.preprocessing import is_image_space


class BsuiteBootDqn:
    """Runs on the CPU, on flattened observations. Images are divided by 255, as in SB3."""

    def __init__(self, env: gym.Env, seed: int) -> None:
        os.environ.setdefault("JAX_PLATFORMS", "cpu")
        os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false")
        from bsuite.baselines.jax.boot_dqn import default_agent

        assert isinstance(env.action_space, gym.spaces.Discrete)
        self.env, self.seed = env, seed
        self.observation_scale = 1 / 255 if is_image_space(env.observation_space) else 1.0
        np.random.seed(seed)  # noqa: NPY002 (the agent samples from the global generator)
        self.agent = default_agent(
            specs.Array((gym.spaces.flatdim(env.observation_space),), np.float32),
            specs.DiscreteArray(int(env.action_space.n)),
            seed,
        )

    def _encode_observation(self, observation: Any) -> np.ndarray:
        flat = gym.spaces.flatten(self.env.observation_space, observation)
        return self.observation_scale * np.asarray(flat, np.float32)

    def learn(self, total_timesteps: int, callback: Callable[..., bool]) -> None:
        """Train for `total_timesteps`, or until `callback` returns False after a step."""
        timestep = dm_env.restart(self._encode_observation(self.env.reset(seed=self.seed)[0]))
        for _ in range(total_timesteps):
            action = self.agent.select_action(timestep)
            observation, reward, terminated, truncated, _ = self.env.step(action)
            next_timestep = dm_env.TimeStep(
                dm_env.StepType.LAST if terminated or truncated else dm_env.StepType.MID,
                reward,
                0.0 if terminated else 1.0,
                self._encode_observation(observation),
            )
            self.agent.update(timestep, action, next_timestep)
            if not callback():
                return
            timestep = next_timestep
            if timestep.last():
                timestep = dm_env.restart(self._encode_observation(self.env.reset()[0]))

    def predict(
        self, observations: Any, state: None, episode_start: np.ndarray, deterministic: bool
    ) -> tuple[np.ndarray, None]:
        """Return the greedy actions of the ensemble's mean: bsuite defines no evaluation policy."""
        space = batch_space(self.env.observation_space, len(episode_start))
        inputs = np.stack([self._encode_observation(row) for row in iterate(space, observations)])
        q_values = [self.agent._forward(member.params, inputs) for member in self.agent._ensemble]
        return np.mean(q_values, axis=0).argmax(axis=1), None
