"""The ensemble of Q-networks."""

from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.dqn.policies import QNetwork
from torch import nn

from rvf_agents.deep.networks.ensemble import EnsembleConfig, EnsembleNetwork
from rvf_agents.deep.networks.stack import StackedMlp


class BootstrappedQNetwork(EnsembleNetwork, QNetwork):
    """Heads on one features extractor: ``Q_k = value_unit * (trained_k + prior_k)``.

    Calling it returns the heads' mean, in DQN's shape. `head_values` returns every head's.

    :param create_extractor: returns an untrained extractor for the priors.
    :param config: the fields of `EnsembleConfig`.
    """

    q_net: StackedMlp  # type: ignore[assignment]
    value_unit: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Discrete,
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        net_arch: list[int],
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        create_extractor: Callable[[], nn.Module] | None = None,
        **config: Any,
    ) -> None:
        # QNetwork's own constructor would only add a one-head network to discard.
        BasePolicy.__init__(
            self,
            observation_space,
            action_space,
            features_extractor=features_extractor,
            normalize_images=normalize_images,
        )
        self.net_arch, self.activation_fn, self.features_dim = net_arch, activation_fn, features_dim
        sizes = [*net_arch, int(action_space.n)]
        self.q_net = self._create_heads(
            EnsembleConfig(**config), sizes, activation_fn, create_extractor
        )
        self.register_buffer("value_unit", th.ones((), dtype=th.float32))

    @property
    def heads(self) -> StackedMlp:
        return self.q_net

    def head_values(self, obs: PyTorchObs) -> th.Tensor:
        """Return every head's Q-values in units of reward: (n_heads, batch_size, n_actions)."""
        return self.value_unit * self.compute_outputs(obs)

    def compute_training_outputs(
        self, obs: PyTorchObs, actions: th.Tensor | None = None
    ) -> th.Tensor:
        return self.head_values(obs) / self.value_unit  # so that a subclass may override either

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.head_values(obs).mean(dim=0)

    def _predict(self, observation: PyTorchObs, deterministic: bool = True) -> th.Tensor:
        """Compute `acting.select_by_vote` in torch, so that the policy can be exported."""
        q_values = self.head_values(observation)
        votes = nn.functional.one_hot(q_values.argmax(dim=2), q_values.shape[2]).sum(dim=0)
        is_outvoted = votes < votes.amax(dim=1, keepdim=True)
        indices = q_values.sum(dim=0).masked_fill(is_outvoted, -th.inf).argmax(dim=1)
        return indices + int(self.action_space.start)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._get_ensemble_parameters()
