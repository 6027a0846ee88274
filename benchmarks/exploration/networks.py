"""The convolutional features extractor for MinAtar."""

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import nn


class SmallCnn(BaseFeaturesExtractor):
    """Young and Tian's (2019) network: 16 filters of 3×3, then 128 units. Input is channel-last."""

    def __init__(self, observation_space: spaces.Box, features_dim: int = 128) -> None:
        super().__init__(observation_space, features_dim)
        height, width, channel_count = observation_space.shape
        self.layers = nn.Sequential(
            nn.Conv2d(channel_count, 16, kernel_size=3),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(16 * (height - 2) * (width - 2), features_dim),
            nn.ReLU(),
        )

    def forward(self, observations: th.Tensor) -> th.Tensor:
        return self.layers(observations.permute(0, 3, 1, 2))
