"""User-defined objects that the fixtures pickle by reference. Do not move or rename them."""

import numpy as np
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


def compute_features(observation):
    return np.array([1.0, observation / 5])


def compute_epsilon(progress_remaining):
    return 0.5 * progress_remaining


def plan_constant_action(action, horizon):
    return lambda step, observation: action


class ActionRewardPosterior:
    """Estimates each action's total reward. A model is the index of the best action."""

    def __init__(self):
        self.reward_sums = np.zeros(2)

    def update(self, transition):
        self.reward_sums[transition.action] += transition.reward

    def sample(self, rng):
        return int(np.argmax(self.reward_sums + rng.normal(size=2)))


class LinearExtractor(BaseFeaturesExtractor):
    """A features extractor with trainable parameters, for flat Box observations."""

    def __init__(self, observation_space):
        super().__init__(observation_space, features_dim=3)
        self.linear = nn.Linear(observation_space.shape[0], 3)

    def forward(self, observations):
        return self.linear(observations).tanh()
