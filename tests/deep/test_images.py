import gymnasium as gym
import numpy as np
import torch as th

from rvf_agents.deep.networks.images import Thumbnails


def test_thumbnails_of_whole_blocks_are_their_means():
    thumbnails = Thumbnails(gym.spaces.Box(0, 255, (4, 84, 32), np.uint8), False)
    frames = th.rand(3, 4, 84, 32, generator=th.Generator().manual_seed(0))
    expected = frames.view(3, 4, 14, 6, 16, 2).mean(dim=(3, 5)).flatten(1)
    for layout in (th.contiguous_format, th.channels_last):
        th.testing.assert_close(thumbnails(frames.contiguous(memory_format=layout)), expected)
