"""Several multilayer perceptrons of one shape, held as stacked tensors."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch as th
from torch import nn

#: With its target, gradient and Adam's moments, a stack of this size takes 10 GB.
MAX_WEIGHTS = 500_000_000
LAYER_NORM_EPSILON = 1e-5


def get_layer_shapes(groups: Sequence[int], sizes: Sequence[int]) -> dict[str, tuple[int, ...]]:
    """Return ``weight_i``: (groups[i], in, out) and ``bias_i``: (groups[i], 1, out) by name."""
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, (n_inputs, n_outputs) in enumerate(pairwise(sizes)):
        shapes[f"weight_{layer}"] = (groups[layer], n_inputs, n_outputs)
        shapes[f"bias_{layer}"] = (groups[layer], 1, n_outputs)
    n_weights = sum(map(math.prod, shapes.values()))
    if n_weights > MAX_WEIGHTS:
        raise ValueError(
            f"{groups[-1]} heads with layers {list(sizes)} have {n_weights:,} weights, over the "
            f"limit of {MAX_WEIGHTS:,}: lower n_heads or net_arch, or use fewer inputs."
        )
    return shapes


def create_initial_tensor(name: str, shape: tuple[int, ...]) -> th.Tensor:
    """Return zeros for a bias, and a truncated normal with std 1/√fan_in for a weight."""
    tensor = th.zeros(shape)
    return nn.init.trunc_normal_(tensor) * shape[1] ** -0.5 if name.startswith("weight") else tensor


def apply_layers(
    tensors: Sequence[th.Tensor], inputs: th.Tensor, activation: nn.Module, layer_norm: bool
) -> th.Tensor:
    """Return the outputs (groups, batch_size, out) of the layers ``[weight, bias, ...]``.

    :param inputs: (batch_size, in) or (groups, batch_size, in). A layer with more groups than
        its input reads each input group in that many consecutive groups.
    :param layer_norm: normalize each hidden layer, without affine parameters, before `activation`.
    """
    hidden = inputs if inputs.dim() == 3 else inputs[None]
    for layer, (weight, bias) in enumerate(zip(tensors[::2], tensors[1::2], strict=True)):
        if layer > 0:
            if layer_norm:
                hidden = nn.functional.layer_norm(hidden, hidden.shape[-1:], eps=LAYER_NORM_EPSILON)
            hidden = activation(hidden.flatten(0, 1)).view_as(hidden)
        n_readers = weight.shape[0] // hidden.shape[0]
        hidden = th.baddbmm(
            bias, hidden[:, None].expand(-1, n_readers, -1, -1).flatten(0, 1), weight
        )
    return hidden


class StackedMlp(nn.Module):
    """`n_heads` trainable networks with these layer `sizes`."""

    def __init__(
        self, n_heads: int, sizes: Sequence[int], activation_fn: type[nn.Module] = nn.ReLU
    ) -> None:
        super().__init__()
        self.n_heads, self.sizes, self.activation = n_heads, list(sizes), activation_fn()
        shapes = get_layer_shapes([n_heads] * len(sizes), sizes)
        self._tensor_names = list(shapes)
        for name, shape in shapes.items():
            self.register_parameter(name, nn.Parameter(create_initial_tensor(name, shape)))

    def get_tensors(self) -> list[th.Tensor]:
        """Return ``[weight, bias, weight, bias, ...]``."""
        return [getattr(self, name) for name in self._tensor_names]

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return apply_layers(self.get_tensors(), inputs, self.activation, layer_norm=False)
