"""One gradient step of the bootstrapped actor-critic, for all pairs at once and on any back end."""

import math
from typing import NamedTuple

from rvf_agents.deep.backends.base import Array, Backend
from rvf_agents.deep.observations import get_array_module
from rvf_agents.deep.targets import Batch, compute_td_targets

#: The pull of the actors' outputs towards 0. A saturated tanh could not follow its critic.
SATURATION_PENALTY = 0.02
#: The actors regress to their outputs plus this multiple of the ascent direction, which keeps
#: the Huber loss quadratic.
_ASCENT_STEP = 0.1


class UpdateSettings(NamedTuple):
    advantage: float
    trains_actors: bool


def update_actors_and_critics(
    actors: Backend,
    critics: Backend,
    settings: UpdateSettings,
    batch: Batch,
    assignment: Array,
    target_noise: Array,
) -> tuple[Array, Array | None]:
    """Train on `batch`. Return the critics' loss, and the actors' if they were trained.

    :param assignment: (K, B), one-hot: the pair whose actor acts in each row.
    :param target_noise: (B, action_dim), added to the next actions.
    """
    xp, (n_heads, batch_size) = get_array_module(assignment), assignment.shape
    n_twins = critics.network.heads.n_heads // n_heads

    def select_actions(actor_outputs: Array) -> Array:
        return xp.tanh((assignment[..., None] * actor_outputs).sum(0))

    def repeat_for_twins(array: Array) -> Array:
        return xp.concatenate([array] * n_twins)

    next_outputs = actors.evaluate(actors.encode(batch.next_observations), target=True)
    next_actions = (select_actions(next_outputs) + target_noise).clip(-1, 1)
    next_q = critics.evaluate(critics.encode(batch.next_observations), next_actions, target=True)
    next_values = xp.amin(next_q.reshape(n_twins, n_heads, batch_size), 0)

    inputs, gaps = critics.encode(batch.observations), None
    if settings.advantage:
        own_actions = select_actions(actors.evaluate(actors.encode(batch.observations)))
        gaps = critics.evaluate(inputs, own_actions)[:n_heads, :, 0]
    q = critics.forward(inputs, batch.actions)
    if gaps is not None:
        gaps = gaps - q[:n_heads, :, 0]
    targets = repeat_for_twins(compute_td_targets(batch, next_values, gaps, settings.advantage))
    critic_loss = critics.regress(
        targets[..., None], repeat_for_twins(batch.weights), None, math.inf
    )
    if not settings.trains_actors:
        return critic_loss, None

    outputs = actors.forward(actors.encode(batch.observations))
    actions, weights = (
        select_actions(outputs),
        repeat_for_twins(assignment) / (n_twins * batch_size),
    )
    mean_value, gradients = critics.compute_action_gradients(inputs, actions, weights)
    # Normalized, so that the penalty has the same weight whatever the gaps between actions.
    ascent = gradients * (1 - actions**2) / (abs(gradients).mean() + 1e-20)
    output_targets = outputs + _ASCENT_STEP * (ascent - SATURATION_PENALTY * outputs)
    actors.regress(output_targets, n_heads * assignment, None, math.inf)
    return critic_loss, -mean_value
