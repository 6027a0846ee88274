"""The target that every deep agent's values regress to. It takes arrays or tensors."""

from typing import NamedTuple

from rvf_agents.deep.backends.base import Array

#: Advantage learning widens only this much of a gap, in units of `value_unit`. Widening a large
#: gap further would delay the discovery that the action has become the best.
MAX_WIDENED_GAP = 0.3


class Batch(NamedTuple):
    """B transitions as K heads see them. Values are in units of `value_unit`.

    :param actions: (B, action_dim).
    :param rewards: (K, B) or (B,), the discounted sum over the steps of each transition.
    :param discounts: (B,), the factor on the next value. 0 after a termination.
    :param weights: (K, B), the bootstrap masks.
    :param value_bound: (), the largest absolute value that the rewards and priors allow.
    :param forbidden: (B, A), the masked actions at `observations`. None without action masks.
    """

    observations: Array
    next_observations: Array
    actions: Array
    rewards: Array
    discounts: Array
    weights: Array
    value_bound: Array
    forbidden: Array | None = None
    next_forbidden: Array | None = None


def compute_td_targets(
    batch: Batch, next_values: Array, action_gaps: Array | None, advantage: float
) -> Array:
    """Return ``r + discount * Q'(s', a') - advantage * (V(s) - Q(s, a))``, shape (K, B).

    This is eq. 8.3 of Osband (2016), with the advantage learning of Bellemare et al. (2016).

    :param next_values: (K, B), each head's target value of its next action.
    :param action_gaps: (K, B), how much less than its best action a head values the one taken.
    """
    bounded_values = next_values.clip(-batch.value_bound, batch.value_bound)
    targets = batch.rewards + batch.discounts * bounded_values
    if action_gaps is None:
        return targets
    return targets - advantage * action_gaps.clip(0, MAX_WIDENED_GAP)
