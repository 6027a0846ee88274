"""Evaluation of the deterministic policy, with one batched ``predict`` per step."""

import time
from collections.abc import Iterable
from statistics import fmean
from typing import Any

import numpy as np

from benchmarks.exploration.history import Episode, EpisodeRecorder, Evaluation, History
from benchmarks.exploration.metrics import StepsUntilEvaluation
from benchmarks.exploration.tasks import Task

#: Keeps the seeds of evaluation environments apart from those of training.
_SEED_OFFSET = 1_000_000


def _stack_observations(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.array([row[key] for row in observations]) for key in observations[0]}
    return np.array(observations)


def _compute_optional_mean(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def summarize_episodes(episodes: list[Episode], training: History) -> Evaluation:
    """Return the means of `episodes`, at the current step and episode count of `training`."""
    return Evaluation(
        training.steps,
        len(training.episodes),
        len(episodes),
        fmean(episode.total_reward for episode in episodes),
        _compute_optional_mean(episode.success for episode in episodes),
        _compute_optional_mean(episode.regret for episode in episodes),
    )


class Evaluator:
    """Runs one episode in each of `task.n_eval_episodes` environments, in lockstep.

    Unlike in a ``VecEnv``, an environment whose episode has ended is not stepped again.

    :ivar cpu_seconds: the total CPU time of all evaluations.
    """

    def __init__(self, task: Task, seed: int) -> None:
        self.task, self.seed = task, seed
        self.envs: list[EpisodeRecorder] = []
        self.cpu_seconds = 0.0

    def evaluate_model(self, model: Any, training: History) -> Evaluation:
        """Evaluate `model`, skipping the episodes that cannot change a threshold's outcome."""
        start_time = time.process_time()
        metric, episode_count = self.task.metric, self.task.n_eval_episodes
        episodes: list[Episode] = []
        is_attainable = True
        if isinstance(metric, StepsUntilEvaluation):
            episodes = self._run_episodes(model, metric.n_screening_episodes)
            total = len(episodes) * getattr(
                summarize_episodes(episodes, training), metric.statistic
            )
            upper_bound = (total + (episode_count - len(episodes)) * metric.maximum) / episode_count
            is_attainable = upper_bound >= metric.threshold - 1e-9
        if is_attainable:
            episodes += self._run_episodes(model, episode_count - len(episodes))
        self.cpu_seconds += time.process_time() - start_time
        return summarize_episodes(episodes, training)

    def _run_episodes(self, model: Any, episode_count: int) -> list[Episode]:
        task = self.task
        while len(self.envs) < episode_count:
            env = EpisodeRecorder(
                task.make_env(self.seed), History(), task.success_threshold, task.action_repeat
            )
            env.reset(seed=_SEED_OFFSET + self.seed * task.n_eval_episodes + len(self.envs))
            self.envs.append(env)
        envs = self.envs[:episode_count]
        observations = [env.reset()[0] for env in envs]
        is_running = np.ones(episode_count, bool)
        state, episode_start = None, is_running.copy()
        while is_running.any():
            actions, state = model.predict(
                _stack_observations(observations), state, episode_start, deterministic=True
            )
            episode_start = np.zeros(episode_count, bool)
            for index in np.flatnonzero(is_running):
                observations[index], _, terminated, truncated, _ = envs[index].step(actions[index])
                is_running[index] = not (terminated or truncated)
        return [env.history.episodes.pop() for env in envs]

    def close(self) -> None:
        for env in self.envs:
            env.close()
