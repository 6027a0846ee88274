"""The training episodes and evaluations of one run."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym


class Episode(NamedTuple):
    """One finished episode. `success` and `regret` are None where the task defines none."""

    total_reward: float
    success: bool | None
    regret: float | None


class Evaluation(NamedTuple):
    """Means over the episodes of one evaluation of ``predict(deterministic=True)``."""

    steps: int
    episodes: int
    n_eval_episodes: int
    mean_return: float
    success_rate: float | None
    mean_regret: float | None


@dataclass
class History:
    """What a metric is computed from. `steps` counts simulator steps."""

    steps: int = 0
    episodes: list[Episode] = field(default_factory=list)
    evaluations: list[Evaluation] = field(default_factory=list)
    #: The expected regret per episode of uniformly random actions, in a DeepSea.
    random_regret: float | None = None


class EpisodeRecorder(gym.Wrapper):
    """Appends every finished episode to `history`.

    :param success_threshold: an episode succeeds if its return exceeds this. If None, success is
        the environment's ``info["is_success"]``.
    :param action_repeat: the simulator steps in one step of `env`.
    """

    def __init__(
        self, env: gym.Env, history: History, success_threshold: float | None, action_repeat: int
    ) -> None:
        super().__init__(env)
        self.history = history
        self.success_threshold = success_threshold
        self.action_repeat = action_repeat
        self.total_reward = 0.0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.total_reward = 0.0
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.history.steps += self.action_repeat
        self.total_reward += float(reward)
        if terminated or truncated:
            if self.success_threshold is None:
                success = info.get("is_success")
            else:
                success = self.total_reward > self.success_threshold
            self.history.episodes.append(Episode(self.total_reward, success, info.get("regret")))
        return observation, reward, terminated, truncated, info
