"""Q-learning with a count bonus, which replays each episode backwards."""

import numpy as np


class CountQ:
    def __init__(self, observation_space, action_space, seed, bonus=0.1, gamma=0.9):
        shape = observation_space.n, action_space.n
        # q[0] is the value of rewards, and q[1] that of rewards plus bonuses.
        self.q = np.stack([np.zeros(shape), np.full(shape, bonus / (1 - gamma))])
        self.counts, self.bonus, self.gamma = np.zeros(shape), bonus, gamma
        self.rng, self.episode = np.random.default_rng(seed), []

    def act(self, observation):
        values = self.q[1, observation]
        return self.rng.choice(np.flatnonzero(values == values.max()))

    def exploit(self, observation):
        return self.q[0, observation].argmax()

    def update(self, observation, action, reward, next_observation, terminated, truncated):
        self.counts[observation, action] += 1
        self.episode.append((observation, action, reward, next_observation, terminated))
        while self.episode and (terminated or truncated):
            self.apply_update(*self.episode.pop())

    def apply_update(self, state, action, reward, next_state, terminated):
        rewards = reward + np.array([0, self.bonus / np.sqrt(self.counts[state, action])])
        targets = rewards + (not terminated) * self.gamma * self.q[:, next_state].max(axis=1)
        self.q[:, state, action] += 0.5 * (targets - self.q[:, state, action])
