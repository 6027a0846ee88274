"""The size of the returns in a replay buffer, which is the unit in which values are learned."""

import numpy as np

from rvf_agents.deep.replay.view import ReplayView
from rvf_gym.jit import jit


@jit
def _scan_returns(
    rows: np.ndarray,
    rewards: np.ndarray,
    continues: np.ndarray,
    timeouts: np.ndarray,
    gamma: float,
    running: np.ndarray,
) -> tuple[float, float]:
    """Return the largest absolute return and reward, and update `running` (n_envs, 2).

    `running` holds each env's discounted sum of recent rewards, and its episode's length. Values
    continue past a time limit, so a truncated episode counts as if it were repeated indefinitely.
    """
    max_return, max_reward = 0.0, 0.0
    for row in rows:
        for env in range(len(running)):
            if not continues[row, env]:
                running[env, 0] = running[env, 1] = 0
            running[env, 0] = total = gamma * running[env, 0] + rewards[row, env]
            running[env, 1] += 1
            if timeouts[row, env] and gamma < 1:
                total /= 1 - gamma ** running[env, 1]
            max_return = max(max_return, abs(total))
            max_reward = max(max_reward, abs(rewards[row, env]))
    return max_return, max_reward


class ReturnTracker:
    """Tracks the largest absolute discounted return and reward."""

    def __init__(self) -> None:
        self.max_return = self.max_reward = 0.0
        self._running = np.zeros((0, 2))

    def add_rows(self, view: ReplayView, rows: np.ndarray, gamma: float) -> None:
        buffer = view.buffer
        if len(self._running) != buffer.n_envs:
            self._running = np.zeros((buffer.n_envs, 2))
        arrays = buffer.rewards, view.columns["continues"], buffer.timeouts
        max_return, max_reward = _scan_returns(rows, *arrays, float(gamma), self._running)
        self.max_return = max(self.max_return, max_return)
        self.max_reward = max(self.max_reward, max_reward)

    def add_sampled_returns(self, returns: np.ndarray, n_steps: int) -> None:
        """Include a batch's `n_steps`-step returns, which HER or a script may have rewritten."""
        max_return = float(np.abs(returns).max())
        if not np.isfinite(max_return):
            raise ValueError("The replay buffer contains a NaN or infinite reward.")
        # The margin keeps float32 rounding from changing the unit.
        if max_return > 1.001 * self.max_return:
            self.max_return = max_return
        self.max_reward = max(self.max_reward, max_return / n_steps)

    def get_state(self) -> dict[str, float]:
        return {"max_return": self.max_return, "max_reward": self.max_reward}

    def set_state(self, state: dict[str, float]) -> None:
        self.max_return, self.max_reward = state["max_return"], state["max_reward"]
