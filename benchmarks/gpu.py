"""Steps per second through `learn`: ten heads beside SB3's one-head DQN and TD3 on one device.

The agents of a case run in alternating rounds, and each figure is the median of the rounds. All
agents train from the first step, and SB3's DQN acts with ε = 0.01, as it does for most of a run.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import DQN, TD3
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from rvf_agents import BootstrappedActorCritic, BootstrappedDQN
from rvf_agents.boot_dqn import NatureConvolutions

BUFFER_SIZE = 20_000
#: The number of steps between two readings of the clock: a multiple of every `train_freq`.
CHUNK_STEPS = 64


class Case(NamedTuple):
    """An environment, and the agents' constructors by label. The first is the reference."""

    make_env: Callable[[], VecEnv]
    policy: str
    agents: dict[str, Callable[..., Any]]


def make_freeway():
    import ale_py

    gym.register_envs(ale_py)
    return VecFrameStack(make_atari_env("FreewayNoFrameskip-v4", seed=0), 4)


def create_ensemble(agent, *args, policy_kwargs, **kwargs):
    """Return `agent` with CUDA graphs, which the cases at default settings do not use."""
    return agent(*args, policy_kwargs=policy_kwargs | {"cuda_graphs": True}, **kwargs)


def define_dqn_agents(train_freq, **policy_kwargs):
    """Return DQN and BootstrappedDQN with equal layers, batch size and update rate."""
    settings = {
        "batch_size": 32,
        "train_freq": train_freq,
        "target_update_interval": 1000,
        "policy_kwargs": policy_kwargs,
    }
    return {
        "DQN": partial(DQN, exploration_initial_eps=0.01, exploration_final_eps=0.01, **settings),
        "ten heads": partial(create_ensemble, BootstrappedDQN, **settings),
        "ten heads, optimism=None": partial(
            create_ensemble, BootstrappedDQN, optimism=None, **settings
        ),
    }


def define_atari_agents(train_freq):
    agents = define_dqn_agents(train_freq)
    policy_kwargs = {"features_extractor_class": NatureConvolutions, "net_arch": [512]}
    return agents | {
        "512 layer per head": partial(agents["ten heads"], policy_kwargs=policy_kwargs)
    }


def define_td3_agents():
    """Return TD3 and BootstrappedActorCritic with equal layers, critics, batch and update rate."""
    policy_kwargs = {"net_arch": [256, 256], "n_critics": 2}
    settings = {"batch_size": 256, "train_freq": 1, "policy_kwargs": policy_kwargs}
    return {
        "TD3": partial(TD3, **settings),
        "ten heads": partial(create_ensemble, BootstrappedActorCritic, **settings),
        "ten heads, optimism=None": partial(
            create_ensemble, BootstrappedActorCritic, optimism=None, **settings
        ),
    }


def define_cases():
    cartpole, pendulum = (partial(make_vec_env, name) for name in ("CartPole-v1", "Pendulum-v1"))
    dqn = partial(DQN, exploration_initial_eps=0.01, exploration_final_eps=0.01)
    dqn_defaults = {"DQN": dqn, "ten heads": BootstrappedDQN}
    td3_defaults = {"TD3": TD3, "ten heads": BootstrappedActorCritic}
    return {
        "cartpole-freq1": Case(cartpole, "MlpPolicy", define_dqn_agents(1, net_arch=[256, 256])),
        "cartpole-freq4": Case(cartpole, "MlpPolicy", define_dqn_agents(4, net_arch=[256, 256])),
        "pendulum-freq1": Case(pendulum, "MlpPolicy", define_td3_agents()),
        "freeway-freq1": Case(make_freeway, "CnnPolicy", define_atari_agents(1)),
        "freeway-freq4": Case(make_freeway, "CnnPolicy", define_atari_agents(4)),
        "cartpole-defaults": Case(cartpole, "MlpPolicy", dqn_defaults),
        "pendulum-defaults": Case(pendulum, "MlpPolicy", td3_defaults),
        "freeway-defaults": Case(make_freeway, "CnnPolicy", dqn_defaults),
    }


def measure_rate(function, duration, device):
    """Return the calls of `function` per second over at least `duration` seconds."""
    start_time, call_count = time.perf_counter(), 0
    while True:
        function()
        if device.type == "cuda":
            th.cuda.synchronize(device)
        call_count += 1
        if (elapsed := time.perf_counter() - start_time) >= duration:
            return call_count / elapsed


def measure_model(model, duration):
    """Return the steps per second of `learn`, and the milliseconds of one call of `train`."""
    learn = partial(model.learn, CHUNK_STEPS, reset_num_timesteps=False)
    # Two calls, because TD3 trains its actor in every second one.
    updates_per_second = 2 * measure_rate(
        lambda: [model.train(1, model.batch_size) for _ in range(2)], duration / 8, model.device
    )
    return CHUNK_STEPS * measure_rate(learn, duration, model.device), 1000 / updates_per_second


def measure_env(env, duration):
    """Return the steps per second of `env` under random actions: the limit for any agent."""
    env.reset()
    return measure_rate(
        lambda: env.step(np.array([env.action_space.sample()])), duration, th.device("cpu")
    )


def run_case(name, case, args):
    """Print a row for each agent of `case`, and one for its environment."""
    settings = {"buffer_size": BUFFER_SIZE, "learning_starts": 0, "seed": 0, "device": args.device}
    models = [create(case.policy, case.make_env(), **settings) for create in case.agents.values()]
    for model in models:
        model.set_logger(Logger(None, []))
        model.learn(args.warmup_steps)
    rounds = [[measure_model(model, args.seconds) for model in models] for _ in range(args.rounds)]
    reference_rate = statistics.median(results[0][0] for results in rounds)
    for label, results in zip(case.agents, zip(*rounds, strict=True), strict=True):
        rates, update_times = zip(*results, strict=True)
        rate = statistics.median(rates)
        print(
            f"| {name} | {label} | {rate:.0f} | {min(rates):.0f} to {max(rates):.0f} "
            f"| {rate / reference_rate:.2f} | {statistics.median(update_times):.2f} |"
        )
    env_rate = measure_env(models[0].env, args.seconds)
    print(
        f"| {name} | env only | {env_rate:.0f} | | {env_rate / reference_rate:.2f} | |", flush=True
    )


def main():
    cases = define_cases()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.4, help="per agent and round")
    parser.add_argument("--warmup-steps", type=int, default=300)
    args = parser.parse_args()
    if args.rounds < 1 or args.warmup_steps < 1:
        parser.error("--rounds and --warmup-steps must be at least 1.")
    device = th.device(args.device)
    if device.type == "cuda" and not th.cuda.is_available():
        parser.error(f"--device is {args.device}, but CUDA is not available: pass --device cpu.")
    th.set_num_threads(1)
    device_name = th.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{device_name}, torch {th.__version__}\n")
    print("| case | agent | steps/s | range | ratio | update, ms |\n|---|---|---|---|---|---|")
    for name in args.cases:
        run_case(name, cases[name], args)


if __name__ == "__main__":
    main()
