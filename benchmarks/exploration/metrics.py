"""The metrics: the time until a condition holds, or a value at the end of the budget."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

import numpy as np

from benchmarks.exploration.history import History
from rvf_gym.envs.deep_sea import DeepSea

#: A policy has learned if its mean regret is at most this fraction of a random policy's.
LEARNED_REGRET_FRACTION = 0.1
SWINGUP_SUCCESS_RETURN = 100
SWINGUP_REFERENCE_RETURN = 700


@dataclass(frozen=True)
class TimeUntil:
    """The training episodes or steps until `is_solved` first holds. The run stops there."""

    description: str
    unit: Literal["episodes", "steps"]
    is_solved: Callable[[History], bool]


@dataclass(frozen=True)
class FinalValue:
    """A value computed once the whole budget is used."""

    description: str
    compute_value: Callable[[History], float]


@dataclass(frozen=True)
class StepsUntilEvaluation:
    """The steps until an evaluation's `statistic` reaches `threshold`. The run stops there.

    :param maximum: an upper bound on the statistic in one episode. An evaluation ends after
        `n_screening_episodes` if the rest could not raise the mean to `threshold`.
    """

    statistic: Literal["mean_return", "success_rate"]
    threshold: float
    maximum: float
    n_screening_episodes: int = 3
    unit: Literal["steps"] = "steps"

    @property
    def description(self) -> str:
        return f"steps until evaluated {self.statistic.replace('_', ' ')} ≥ {self.threshold:g}"

    def is_solved(self, history: History) -> bool:
        return bool(history.evaluations) and (
            getattr(history.evaluations[-1], self.statistic) >= self.threshold
        )


Metric = TimeUntil | StepsUntilEvaluation | FinalValue


def compute_random_regret(env: DeepSea) -> float:
    """Return the exact expected regret per episode of uniformly random actions."""
    transitions, rewards = env.true_model()
    transitions = transitions[..., :-1]  # the last outcome is termination, whose value is 0
    # In ContinuousDeepSea, an action above the state's threshold is the discrete action 1.
    thresholds = getattr(env, "thresholds", np.zeros(len(rewards)))
    policy = np.column_stack([1 + thresholds, 1 - thresholds]) / 2
    values = np.zeros(len(rewards))
    for _ in range(env.horizon):
        values = (policy * (rewards + transitions @ values)).sum(axis=1)
    return env.optimal_value - float(values[0])


def _get_regrets(history: History) -> list[float]:
    return [episode.regret for episode in history.episodes if episode.regret is not None]


def _is_regret_low(regret: float | None, history: History) -> bool:
    assert regret is not None
    assert history.random_regret is not None
    return regret <= LEARNED_REGRET_FRACTION * history.random_regret


def _is_solved_by_bsuite_rule(history: History) -> bool:
    success_count = sum(bool(episode.success) for episode in history.episodes)
    return 10 * success_count > len(history.episodes)


def _is_learned_in_training(history: History) -> bool:
    regrets = _get_regrets(history)
    return len(regrets) >= 100 and _is_regret_low(fmean(regrets[-100:]), history)


def _is_learned_in_evaluation(history: History) -> bool:
    recent = history.evaluations[-2:]
    return len(recent) == 2 and all(_is_regret_low(entry.mean_regret, history) for entry in recent)


def _compute_recent_training_return(history: History) -> float:
    returns = [episode.total_reward for episode in history.episodes[-20:]]
    return fmean(returns) if returns else math.nan


def _compute_swingup_score(history: History) -> float:
    returns = [episode.total_reward for episode in history.episodes]
    if not returns:
        return math.nan
    regret_score = min(max(fmean(returns) / SWINGUP_REFERENCE_RETURN, 0), 1)
    return (regret_score + (max(returns) > SWINGUP_SUCCESS_RETURN)) / 2


BSUITE_RULE = TimeUntil(
    "episodes until over 10% have succeeded", "episodes", _is_solved_by_bsuite_rule
)
LEARNED_IN_TRAINING = TimeUntil(
    "episodes until the last 100 have ≤ 10% of random regret", "episodes", _is_learned_in_training
)
LEARNED_IN_EVALUATION = TimeUntil(
    "episodes until 2 consecutive evaluations have ≤ 10% of random regret",
    "episodes",
    _is_learned_in_evaluation,
)
HUNDRED_OPTIMAL_EPISODES = TimeUntil(
    "episodes until 100 were optimal",
    "episodes",
    lambda history: sum(regret < 1e-9 for regret in _get_regrets(history)) >= 100,
)
FIRST_SWINGUP = TimeUntil(
    f"episodes until a return > {SWINGUP_SUCCESS_RETURN}",
    "episodes",
    lambda history: any(e.total_reward > SWINGUP_SUCCESS_RETURN for e in history.episodes),
)
SWINGUP_SCORE = FinalValue("bsuite's score at this difficulty", _compute_swingup_score)
TOTAL_REGRET = FinalValue("total training regret", lambda history: sum(_get_regrets(history)))
FINAL_RETURN = FinalValue(
    "final evaluated return", lambda history: history.evaluations[-1].mean_return
)
FINAL_SUCCESS_RATE = FinalValue(
    "final evaluated success rate", lambda history: history.evaluations[-1].success_rate or 0.0
)
RECENT_TRAINING_RETURN = FinalValue(
    "mean return of the last 20 training episodes", _compute_recent_training_return
)
