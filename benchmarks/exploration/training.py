"""One run: an agent trained on a task with one seed."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import torch as th
from gymnasium.wrappers import TransformReward

from benchmarks.exploration import metrics
from benchmarks.exploration.agents import create_model
from benchmarks.exploration.evaluation import Evaluator
from benchmarks.exploration.history import EpisodeRecorder, History
from benchmarks.exploration.metrics import FinalValue
from benchmarks.exploration.results import Row, RunKey
from benchmarks.exploration.tasks import TASKS, Task


@dataclass(frozen=True)
class Run:
    """The picklable specification of a run.

    :param steps: replaces the task's step and episode budgets.
    :param overrides: constructor arguments of the agent.
    :param tag: a suffix of the label, such as a version of the code.
    """

    task: str
    agent: str
    seed: int
    steps: int | None = None
    overrides: dict[str, Any] = field(default_factory=dict)
    tag: str = ""
    device: str = "cpu"

    @property
    def key(self) -> RunKey:
        assignments = [f"{name}={value!r}" for name, value in sorted(self.overrides.items())]
        label = " ".join([self.agent, *assignments, self.tag]).strip()
        return RunKey(self.task, label, self.seed, self.steps or TASKS[self.task].steps)


class TrainingMonitor:
    """The callback of ``learn``: evaluates periodically, and returns whether to continue."""

    def __init__(
        self, run: Run, task: Task, model: Any, history: History, evaluator: Evaluator
    ) -> None:
        self.task, self.model, self.history, self.evaluator = task, model, history, evaluator
        self.budget = run.key.budget
        self.max_episodes = None if run.steps else task.max_episodes
        self.is_solved = False
        self._checked_counts = (0, 0)

    def __call__(self, *_: Any) -> bool:
        history, interval = self.history, self.task.eval_interval
        if interval and history.steps % interval == 0:
            self.record_evaluation()
        self._check_solved()
        is_exhausted = history.steps >= self.budget or len(history.episodes) == self.max_episodes
        return not (self.is_solved or is_exhausted)

    def record_evaluation(self) -> None:
        """Evaluate the model, unless it was already evaluated at this step."""
        history = self.history
        if not history.evaluations or history.evaluations[-1].steps < history.steps:
            history.evaluations.append(self.evaluator.evaluate_model(self.model, history))
            self._check_solved()

    def _check_solved(self) -> None:
        metric = self.task.metric
        counts = len(self.history.episodes), len(self.history.evaluations)
        if counts != self._checked_counts and not isinstance(metric, FinalValue):
            self._checked_counts = counts
            self.is_solved = self.is_solved or metric.is_solved(self.history)


def execute_run(run: Run) -> Row:
    """Train until the task is solved or the budget is used, and return the result row."""
    th.set_num_threads(1)
    task, history = TASKS[run.task], History()
    env: Any = EpisodeRecorder(
        task.make_env(run.seed), history, task.success_threshold, task.action_repeat
    )
    if task.metric in (metrics.LEARNED_IN_TRAINING, metrics.LEARNED_IN_EVALUATION):
        history.random_regret = metrics.compute_random_regret(env.unwrapped)
    if task.reward_scale != 1:
        env = TransformReward(env, lambda reward: task.reward_scale * float(reward))
    total_timesteps = -(-run.key.budget // task.action_repeat)
    with env, closing(Evaluator(task, run.seed)) as evaluator:
        start_time = time.process_time()
        model = create_model(
            run.agent, task, env, total_timesteps, run.seed, run.device, run.overrides
        )
        monitor = TrainingMonitor(run, task, model, history, evaluator)
        model.learn(total_timesteps, monitor)
        monitor.record_evaluation()
        cpu_seconds = time.process_time() - start_time - evaluator.cpu_seconds
    return {
        **run.key._asdict(),
        "device": run.device,
        **_summarize_history(task, history, monitor.is_solved),
        "cpu_seconds": round(cpu_seconds, 2),
        "eval_cpu_seconds": round(evaluator.cpu_seconds, 2),
        "evaluations": [evaluation._asdict() for evaluation in history.evaluations],
        "training_returns": [round(episode.total_reward, 3) for episode in history.episodes],
    }


def _summarize_history(task: Task, history: History, is_solved: bool) -> Row:
    """Return the metric and the run's totals. If `solved` is False, `value` is a lower bound."""
    metric, totals = task.metric, {"steps": history.steps, "episodes": len(history.episodes)}
    successes = (number for number, episode in enumerate(history.episodes, 1) if episode.success)
    if isinstance(metric, FinalValue):
        value, solved = metric.compute_value(history), None
    else:
        value, solved = totals[metric.unit], is_solved
    return {
        "metric": metric.description,
        "value": value,
        "solved": solved,
        **totals,
        "first_success_episode": next(successes, None),
        "final_return": history.evaluations[-1].mean_return,
    }
