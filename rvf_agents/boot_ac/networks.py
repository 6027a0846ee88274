"""The ensembles of actors and of critics."""

from collections.abc import Callable
from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BaseModel, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import get_action_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.type_aliases import PyTorchObs
from stable_baselines3.td3.policies import Actor
from torch import nn

from rvf_agents.deep.networks.ensemble import EnsembleConfig, EnsembleNetwork
from rvf_agents.deep.networks.stack import StackedMlp

#: The approximate error of a critic without a prior, in units of value.
_FITTING_ERROR = 0.05


class BootstrappedActor(EnsembleNetwork, Actor):
    """Actors on one features extractor: ``a_k = tanh(trained_k + prior_k)``.

    Calling it returns the first actor's action, in TD3's shape, since the mean of good actions
    can be a bad one. `head_actions` returns every actor's.

    :param create_extractor: returns an untrained extractor for the priors.
    :param config: the fields of `EnsembleConfig`.
    """

    mu: StackedMlp  # type: ignore[assignment]

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        create_extractor: Callable[[], nn.Module] | None = None,
        **config: Any,
    ) -> None:
        # Actor's own constructor would only add a single network to discard.
        BasePolicy.__init__(
            self,
            observation_space,
            action_space,
            features_extractor=features_extractor,
            normalize_images=normalize_images,
            squash_output=True,
        )
        self.net_arch, self.activation_fn, self.features_dim = net_arch, activation_fn, features_dim
        sizes = [*net_arch, get_action_dim(action_space)]
        self.mu = self._create_heads(
            EnsembleConfig(**config), sizes, activation_fn, create_extractor
        )

    @property
    def heads(self) -> StackedMlp:
        return self.mu

    def head_actions(self, obs: PyTorchObs) -> th.Tensor:
        """Return every actor's actions in [-1, 1]: (n_heads, batch_size, action_dim)."""
        return self.compute_outputs(obs).tanh()

    def forward(self, obs: PyTorchObs) -> th.Tensor:
        return self.head_actions(obs)[0]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | self._get_ensemble_parameters()


class BootstrappedCritic(EnsembleNetwork, ContinuousCritic):
    """`n_critics` ensembles of critics: ``Q = value_unit * (trained + prior)``.

    Twins share a prior. Calling it returns each twin's mean over the heads, in TD3's shape.

    :param prior_range: the priors' standard deviations rise geometrically over the heads, by this
        factor in all, up to `prior_scale`.
    :ivar shares: (n_heads,), each head's weight in the mean, which falls with its prior's variance.
    """

    value_unit: th.Tensor
    shares: th.Tensor

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Box,
        net_arch: list[int],
        features_extractor: BaseFeaturesExtractor,
        features_dim: int,
        activation_fn: type[nn.Module] = nn.ReLU,
        normalize_images: bool = True,
        n_critics: int = 1,
        share_features_extractor: bool = False,
        prior_range: float = 1.0,
        create_extractor: Callable[[], nn.Module] | None = None,
        **config: Any,
    ) -> None:
        BaseModel.__init__(
            self,
            observation_space,
            action_space,
            features_extractor=features_extractor,
            normalize_images=normalize_images,
        )
        self.n_critics, self.share_features_extractor = n_critics, share_features_extractor
        self.trains_extractor = not share_features_extractor
        self.qf = self._create_heads(
            EnsembleConfig(**config),
            [*net_arch, 1],
            activation_fn,
            create_extractor,
            n_action_inputs=get_action_dim(action_space),
            n_copies=n_critics,
        )
        n_heads, tensors = self.config.n_heads, self.prior.get_tensors()
        factors = prior_range ** th.linspace(0, -1, n_heads).flip(0)
        tensors[-2][:n_heads] *= factors[:, None, None]
        for tensor in tensors:
            if len(tensor) > n_heads:
                tensor.copy_(tensor[:n_heads].repeat(n_critics, 1, 1))
        precisions = 1 / ((self.config.prior_scale * factors) ** 2 + _FITTING_ERROR**2)
        self.register_buffer("shares", precisions / precisions.sum())
        self.register_buffer("value_unit", th.ones((), dtype=th.float32))

    @property
    def heads(self) -> StackedMlp:
        return self.qf

    def head_values(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        """Return the values (n_critics, n_heads, B, 1) of `actions` in [-1, 1], in reward units."""
        return self.value_unit * self.compute_outputs(obs, actions).unflatten(
            0, (self.n_critics, -1)
        )

    def compute_training_outputs(
        self, obs: PyTorchObs, actions: th.Tensor | None = None
    ) -> th.Tensor:
        assert actions is not None
        # Through `head_values`, so that a subclass may override either.
        return self.head_values(obs, actions).flatten(0, 1) / self.value_unit

    def forward(self, obs: PyTorchObs, actions: th.Tensor) -> tuple[th.Tensor, ...]:
        return (self.shares[:, None, None] * self.head_values(obs, actions)).sum(dim=1).unbind()

    def q1_forward(self, obs: PyTorchObs, actions: th.Tensor) -> th.Tensor:
        return self(obs, actions)[0]
