"""Construction of each agent for a task."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.logger import Logger

import rvf_agents
from benchmarks.exploration.hyperparameters import get_dqn_kwargs, get_sac_kwargs, get_td3_kwargs
from benchmarks.exploration.tasks import Task

DISCRETE_AGENTS = ("dqn", "dqn-tuned", "bsuite")
CONTINUOUS_AGENTS = ("sac", "sac-zoo", "td3", "td3-zoo")
AGENTS = ("ours", "ppo", *DISCRETE_AGENTS, *CONTINUOUS_AGENTS)


def supports_task(agent: str, task: Task) -> bool:
    """Return whether `agent` accepts the task's action space and constructor arguments."""
    if agent in (DISCRETE_AGENTS if task.continuous else CONTINUOUS_AGENTS):
        return False
    if agent == "bsuite":
        return not task.model_kwargs
    return agent != "ppo" or "replay_buffer_class" not in task.model_kwargs


def _merge_kwargs(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge constructor arguments, and the ``policy_kwargs`` inside them. Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        policy_kwargs = merged.get("policy_kwargs", {}) | (layer.get("policy_kwargs") or {})
        merged |= layer
        if "policy_kwargs" in merged:
            merged["policy_kwargs"] = policy_kwargs
    return merged


def create_model(
    agent: str,
    task: Task,
    env: gym.Env,
    total_timesteps: int,
    seed: int,
    device: str,
    overrides: Mapping[str, Any],
) -> Any:
    """Return a model with SB3's ``learn`` and ``predict``. `overrides` take precedence."""
    if agent == "bsuite":
        from benchmarks.exploration.bsuite_adapter import BsuiteBootDqn

        return BsuiteBootDqn(env, seed)
    algorithm: Any
    kwargs: dict[str, Any] = {}
    match agent:
        case "ours" if task.continuous:
            algorithm = rvf_agents.BootstrappedActorCritic
        case "ours":
            algorithm = rvf_agents.BootstrappedDQN
        case "dqn-tuned":
            algorithm, kwargs = DQN, get_dqn_kwargs(task.tuning_key, total_timesteps)
        case "sac-zoo":
            algorithm, kwargs = SAC, get_sac_kwargs(task.tuning_key)
        case "td3-zoo":
            algorithm, kwargs = TD3, get_td3_kwargs(task.tuning_key, env.action_space.shape)
        case _:
            algorithm = {"dqn": DQN, "ppo": PPO, "sac": SAC, "td3": TD3}[agent]
    if algorithm in (DQN, SAC, TD3):
        # A buffer that never fills behaves the same at any capacity, and SB3 preallocates it.
        kwargs["buffer_size"] = min(kwargs.get("buffer_size", 1_000_000), total_timesteps + 1)
    kwargs = _merge_kwargs(kwargs, task.model_kwargs, overrides)
    model = algorithm(task.policy, env, seed=seed, device=device, **kwargs)
    model.set_logger(Logger(None, []))  # the default logger creates a temporary directory
    return model
