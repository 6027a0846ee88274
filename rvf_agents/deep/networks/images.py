"""What an ensemble needs for images: a torso to branch from, and a cheap input for priors."""

import math
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import (
    get_flattened_obs_dim,
    is_image_space,
    preprocess_obs,
)
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN
from torch import nn

from rvf_agents.deep.observations import list_parts, list_subspaces

_THUMBNAIL_SIDE = 16
#: The smallest height and width that `NatureCNN` accepts.
MIN_CNN_SIDE = 36


def has_images(space: spaces.Space, normalized: bool = False) -> bool:
    """Return whether SB3 takes the observation, or a part of it, for an image."""
    return any(is_image_space(part, normalized_image=normalized) for part in list_subspaces(space))


def has_large_images(space: spaces.Space) -> bool:
    """Return whether a part of the observation has three axes and is large enough for a CNN."""
    shapes = [sorted(part.shape or ()) for part in list_subspaces(space)]
    return any(len(shape) == 3 and shape[1] >= MIN_CNN_SIDE for shape in shapes)


class NatureConvolutions(NatureCNN):
    """`NatureCNN` without its linear layer, so that each head can have its own (Fig 8.2)."""

    def __init__(self, observation_space: spaces.Space, normalized_image: bool = False) -> None:
        super().__init__(observation_space, 1, normalized_image)
        self._features_dim = next(self.linear.parameters()).shape[1]
        self.linear = nn.Sequential()


def supports_channels_last(extractor: nn.Module) -> bool:
    """Return whether `extractor` is known to accept the fastest layout for convolutions."""
    return type(extractor) in (NatureCNN, NatureConvolutions, CombinedExtractor)


def preprocess_images(obs: Any, space: Any, normalize_images: bool, channels_last: bool) -> Any:
    """SB3's `preprocess_obs`, with half the allocations for an image, and a choice of layout."""
    if isinstance(space, spaces.Dict):
        return {
            key: preprocess_images(part, space[key], normalize_images, channels_last)
            for key, part in obs.items()
        }
    if not (normalize_images and obs.dim() == 4 and is_image_space(space)):
        return preprocess_obs(obs, space, normalize_images)
    if channels_last:
        # Interleaving the bytes takes half as long as changing the layout while converting.
        obs = th.stack(obs.unbind(1), dim=3).permute(0, 3, 1, 2)
    layout = th.channels_last if channels_last else th.contiguous_format
    return obs.to(th.float32, memory_format=layout, copy=True).mul_(1 / 255)


def _average_blocks(images: th.Tensor, block: list[int]) -> th.Tensor:
    if any(side % step for side, step in zip(images.shape[2:], block, strict=True)):
        return nn.functional.avg_pool2d(images, block, ceil_mode=True)
    # Whole blocks, as of Atari's frames, are averaged five times as fast by a convolution.
    kernel = images.new_full((images.shape[1], 1, *block), 1 / math.prod(block))
    return nn.functional.conv2d(images, kernel, stride=block, groups=len(kernel))


class Thumbnails(nn.Module):
    """A preprocessed observation as one row, with each image averaged down to at most 16×16.

    A frozen copy of a convolutional torso would add two of its passes to every update's five.
    """

    def __init__(self, space: spaces.Space, normalized: bool) -> None:
        super().__init__()
        self._space, self.features_dim = space, 0
        self._blocks: list[list[int]] = []
        for part in list_subspaces(space):
            size, block = get_flattened_obs_dim(part), []
            if is_image_space(part, normalized_image=normalized):
                size, *sides = part.shape
                for side in sides:
                    block.append(math.ceil(side / _THUMBNAIL_SIDE))
                    size *= math.ceil(side / block[-1])
            self._blocks.append(block)
            self.features_dim += size

    def forward(self, observations: Any) -> th.Tensor:
        parts = zip(list_parts(self._space, observations), self._blocks, strict=True)
        pooled = [_average_blocks(part, block) if block else part for (_, part), block in parts]
        return th.cat([part.flatten(1) for part in pooled], dim=1)
