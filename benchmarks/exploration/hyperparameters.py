"""Constructor arguments of the tuned baselines, by a task's `tuning_key`.

The values for Gymnasium's tasks are RL Zoo's (``hyperparams/{dqn,sac,td3}.yml``), and those for
MinAtar are Young and Tian's (2019).
"""

import math
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise

from benchmarks.exploration.networks import SmallCnn

_DQN_ZOO_COLUMNS = (
    *("learning_rate", "batch_size", "buffer_size", "learning_starts", "gamma"),
    *("target_update_interval", "train_freq", "gradient_steps"),
    *("exploration_fraction", "exploration_final_eps"),
)
_DQN_ZOO_ROWS = {
    "CartPole-v1": (2.3e-3, 64, 100_000, 1000, 0.99, 10, 256, 128, 0.16, 0.04),
    "Acrobot-v1": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
    "MountainCar-v0": (4e-3, 128, 10_000, 1000, 0.98, 600, 16, 8, 0.2, 0.07),
    "LunarLander-v3": (6.3e-4, 128, 50_000, 0, 0.99, 250, 4, -1, 0.12, 0.1),
}


def get_dqn_kwargs(tuning_key: str | None, total_timesteps: int) -> dict[str, Any]:
    """Return published DQN settings, or generic settings for short runs where there are none."""
    if tuning_key in _DQN_ZOO_ROWS:
        kwargs = dict(zip(_DQN_ZOO_COLUMNS, _DQN_ZOO_ROWS[tuning_key], strict=True))
        return {**kwargs, "policy_kwargs": {"net_arch": [256, 256]}}
    if tuning_key == "MinAtar":
        return {
            "learning_rate": 2.5e-4,
            "batch_size": 32,
            "buffer_size": 100_000,
            "learning_starts": 5000,
            "train_freq": 1,
            "target_update_interval": 1000,
            "exploration_fraction": 100_000 / total_timesteps,
            "exploration_final_eps": 0.1,
            "max_grad_norm": math.inf,
            "policy_kwargs": {
                "features_extractor_class": SmallCnn,
                "net_arch": [],
                "optimizer_class": th.optim.RMSprop,
                "optimizer_kwargs": {"alpha": 0.95, "eps": 0.01, "centered": True},
            },
        }
    # SB3's default target_update_interval of 10,000 exceeds the budget of many tasks.
    return {
        "learning_rate": 1e-3,
        "batch_size": 64,
        "buffer_size": 100_000,
        "train_freq": 1,
        "target_update_interval": 100,
        "exploration_fraction": 0.2,
    }


def get_sac_kwargs(tuning_key: str | None) -> dict[str, Any]:
    """Return RL Zoo's SAC settings; on other sparse tasks, those for MountainCarContinuous."""
    match tuning_key:
        case "Pendulum-v1":
            return {"learning_rate": 1e-3}
        case "MuJoCo":
            return {"learning_starts": 10_000}
        case "HER":  # FetchReach's, without VecNormalize
            return {"learning_rate": 1e-3, "gamma": 0.95, "policy_kwargs": {"net_arch": [64, 64]}}
    return {
        "buffer_size": 50_000,
        "batch_size": 512,
        "ent_coef": 0.1,
        "gamma": 0.9999,
        "tau": 0.01,
        "train_freq": 32,
        "gradient_steps": 32,
        "learning_starts": 0,
        "use_sde": True,
        "policy_kwargs": {"log_std_init": -3.67, "net_arch": [64, 64], "use_expln": True},
    }


def get_td3_kwargs(tuning_key: str | None, action_shape: Any) -> dict[str, Any]:
    """Return RL Zoo's TD3 settings; on other sparse tasks, those for MountainCarContinuous."""
    zeros, ones = np.zeros(action_shape), np.ones(action_shape)
    dense_kwargs = {"learning_starts": 10_000, "action_noise": NormalActionNoise(zeros, 0.1 * ones)}
    match tuning_key:
        case "Pendulum-v1":
            return dense_kwargs | {"gamma": 0.98, "buffer_size": 200_000}
        case "MuJoCo":
            return dense_kwargs
    return {"action_noise": OrnsteinUhlenbeckActionNoise(zeros, 0.5 * ones)}


#: The arguments that remove each of the deep agents' mechanisms.
ABLATIONS: list[dict[str, Any]] = [
    {"optimism": None},
    {"n_heads": 1},
    {"prior_scale": 0},
    {"repeat_penalty": 0},
    {"advantage": 0},
    {"n_steps": 1},
    {"policy_kwargs": {"layer_norm": False}},
    {"replay_buffer_kwargs": {"recent_share": 0}},
]
