"""Heads on one features extractor, each a trained network plus a frozen prior."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import torch as th
from stable_baselines3.common.policies import BaseModel
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    FlattenExtractor,
)
from stable_baselines3.common.type_aliases import PyTorchObs
from torch import nn

from rvf_agents.deep.networks.encoder import SQUARED_NORM, ObservationEncoder
from rvf_agents.deep.networks.images import (
    Thumbnails,
    has_images,
    preprocess_images,
    supports_channels_last,
)
from rvf_agents.deep.networks.prior import BIAS_STD, N_SHARED_FEATURES, FrozenExtractor, RandomPrior
from rvf_agents.deep.networks.stack import StackedMlp, apply_layers

#: The factor on the last layer's initial weights, so that the priors dominate at the start.
OUTPUT_INIT_GAIN = 0.1


@dataclass(frozen=True)
class EnsembleConfig:
    """The shape of an ensemble. `EnsemblePolicy` documents the fields."""

    n_heads: int = 10
    prior_scale: float = 0.1
    shared_arch: Sequence[int] = ()
    prior_arch: Sequence[int] | None = None
    layer_norm: bool = True
    normalize_observations: bool = True
    normalize_priors: bool = True


class SeparateExtractors(BaseFeaturesExtractor):
    """One extractor per head. The features have shape (n_heads, batch_size, features_dim)."""

    def __init__(self, extractors: Sequence[BaseFeaturesExtractor]) -> None:
        super().__init__(extractors[0]._observation_space, extractors[0].features_dim)
        self.extractors = nn.ModuleList(extractors)

    def forward(self, observations: Any) -> th.Tensor:
        return th.stack([extractor(observations) for extractor in self.extractors])


def is_flattening(extractor: nn.Module) -> bool:
    """Return whether `extractor` is one of SB3's that only flattens and concatenates."""
    is_stock = type(extractor) in (FlattenExtractor, CombinedExtractor)
    return is_stock and next(extractor.parameters(), None) is None


class EnsembleNetwork(BaseModel):
    """A mixin, listed before the SB3 network that it replaces.

    The trained part is the extractor, the `torso` that the heads share, and the heads. An
    `encoder` takes the place of an extractor that only flattens. A prior reads the encoder's
    output, thumbnails of images, or else a frozen, untrained extractor. To change the network in
    a subclass, override `compute_outputs`.
    """

    features_extractor: Any
    layer_norm: th.Tensor
    #: False where another network trains the extractor.
    trains_extractor = True

    def __setattr__(self, name: str, value: Any) -> None:
        # Decided on assignment, because torch.export hides a module's type during `forward`.
        if name == "features_extractor":
            self.has_flattening_extractor = is_flattening(value)
        super().__setattr__(name, value)

    def _create_heads(
        self,
        config: EnsembleConfig,
        sizes: Sequence[int],
        activation_fn: type[nn.Module],
        create_extractor: Callable[[], nn.Module] | None,
        n_action_inputs: int = 0,
        n_copies: int = 1,
    ) -> StackedMlp:
        """Create the encoder, torso and priors, and return the heads.

        :param sizes: the widths of each head's layers, including the output.
        :param create_extractor: returns the extractor for the priors. With None, they read the
            flattened observation.
        :param n_action_inputs: the number of action coordinates that follow the features.
        :param n_copies: the number of independent copies of the torso and the heads.
        """
        extractor, space = self.features_extractor, self.observation_space
        self.config, is_flat = config, self.has_flattening_extractor
        self.encoder = ObservationEncoder(space, config.normalize_observations) if is_flat else None
        self._channels_last = supports_channels_last(extractor)
        shared_sizes = [extractor.features_dim + n_action_inputs, *config.shared_arch]
        self.torso = StackedMlp(n_copies, shared_sizes) if config.shared_arch else None
        heads = StackedMlp(n_copies * config.n_heads, [shared_sizes[-1], *sizes], activation_fn)
        # A buffer, because the stored weights are only valid with the stored setting.
        self.register_buffer("layer_norm", th.tensor(float(config.layer_norm)))
        self.uses_layer_norm = config.layer_norm
        self.register_load_state_dict_post_hook(_read_layer_norm)
        if config.layer_norm:
            with th.no_grad():
                heads.get_tensors()[-2].mul_(OUTPUT_INIT_GAIN)
                weight, bias = (self.torso or heads).get_tensors()[:2]
                if self.torso or len(sizes) > 1:
                    # Without a bias, the normalized layer would ignore the norm of its input.
                    bias.normal_(std=BIAS_STD * min(SQUARED_NORM / weight.shape[1], 1) ** 0.5)

        self.prior_features: nn.Module | None = None
        n_prior_inputs = extractor.features_dim
        if not is_flat:
            if create_extractor is None or has_images(space, not self.normalize_images):
                self.prior_features = thumbnails = Thumbnails(space, not self.normalize_images)
                n_prior_inputs = thumbnails.features_dim
            else:
                self.prior_features = FrozenExtractor(create_extractor())
        n_prior_inputs += n_action_inputs
        hidden_sizes = config.prior_arch
        if hidden_sizes is None and isinstance(extractor, SeparateExtractors):
            hidden_sizes = [N_SHARED_FEATURES]
        self.prior = RandomPrior(
            heads.n_heads,
            n_prior_inputs,
            sizes[-1],
            config.prior_scale,
            hidden_sizes,
            config.normalize_priors,
        )
        return heads

    def _get_ensemble_parameters(self) -> dict[str, Any]:
        """Return the constructor arguments that SB3's networks do not have."""
        frozen = self.prior_features
        create_extractor = (
            partial(deepcopy, frozen.extractor) if type(frozen) is FrozenExtractor else None
        )
        return asdict(self.config) | {"create_extractor": create_extractor}

    @property
    def heads(self) -> StackedMlp:
        """The trained heads, which each subclass stores under SB3's name for them."""
        raise NotImplementedError

    def get_layer_tensors(self) -> list[th.Tensor]:
        """Return ``[weight, bias, ...]`` of the torso, followed by those of the heads."""
        return [*(self.torso.get_tensors() if self.torso else ()), *self.heads.get_tensors()]

    def list_trained_parameters(self) -> list[nn.Parameter]:
        """Return the parameters other than those of the priors' frozen extractor."""
        named = self.named_parameters()
        return [value for name, value in named if not name.startswith("prior_features.")]

    def adopt_as_target(self, online: EnsembleNetwork) -> None:
        """Copy the weights of `online`, and share its encoder and priors."""
        self.load_state_dict(online.state_dict())
        self.encoder, self.prior = online.encoder, online.prior
        self.prior_features = online.prior_features
        self.set_training_mode(False)

    def compute_outputs(self, obs: PyTorchObs, actions: th.Tensor | None = None) -> th.Tensor:
        """Return the trained part plus the prior: (n_heads, batch_size, n_outputs).

        :param actions: a critic's actions, shape (batch_size, action_dim).
        """
        if self.encoder is not None and self.has_flattening_extractor:
            features = prior_features = self.encoder(obs)
        else:
            space = self.observation_space
            inputs = preprocess_images(obs, space, self.normalize_images, self._channels_last)
            features = self.features_extractor(inputs)
            features = features if self.trains_extractor else features.detach()
            if self.prior_features is not None:
                prior_features = self.prior_features(inputs)
            else:  # a script replaced the flattening extractor
                assert self.encoder is not None
                prior_features = self.encoder(obs)
        if actions is not None:
            features, prior_features = (
                th.cat([part, actions.expand(*part.shape[:-1], -1)], dim=-1)
                for part in (features, prior_features)
            )
        tensors, activation = self.get_layer_tensors(), self.heads.activation
        outputs = apply_layers(tensors, features, activation, self.uses_layer_norm)
        return outputs + self.prior(prior_features) if self.prior.scale else outputs

    def compute_training_outputs(
        self, obs: PyTorchObs, actions: th.Tensor | None = None
    ) -> th.Tensor:
        """Return what the autograd back end trains: `compute_outputs`, unless overridden."""
        return self.compute_outputs(obs, actions)


def _read_layer_norm(network: EnsembleNetwork, _: Any) -> None:
    network.uses_layer_norm = bool(network.layer_norm)
