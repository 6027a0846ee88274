"""The empirical model over cells, and optimistic, randomized value iteration on it.

A cell has a linked list of the actions tried in it (pairs), and a pair has a linked list of the
cells that it led to (edges). A link of -1 ends a list, and a successor of -1 is a termination.
"""

import numpy as np

from rvf_gym.jit import jit

CELL = np.dtype([("value", "f8"), ("first_pair", "i4"), ("n_actions", "i4")])
PAIR = np.dtype(
    [
        ("count", "f8"),
        ("tries", "f8"),  # the count, in which staying in the cell adds only 1 / dwell_time
        ("reward_mean", "f8"),
        ("reward_squared_deviations", "f8"),
        ("action", "i4"),
        ("first_edge", "i4"),
        ("next_pair", "i4"),
    ],
    align=True,
)
EDGE = np.dtype([("successor", "i4"), ("count", "i4"), ("next_edge", "i4")])
TOTALS = np.dtype(
    [
        ("n_cells", "i8"),
        ("n_pairs", "i8"),
        ("n_edges", "i8"),
        ("sweep_position", "i8"),
        ("noise_offset", "i8"),
        ("dwell_time", "f8"),  # the number of steps that it takes to cross a cell
        ("optimism", "f8"),
        ("value_unit", "f8"),
        ("n_repeats", "f8"),
        ("reward_squared_deviations", "f8"),
        ("n_predictions", "f8"),
        ("n_correct_predictions", "f8"),
    ]
)

DISCOUNT = 0.997
#: The probability of an unseen, optimistic outcome after one try, where outcomes are random.
MAX_MISSING_MASS = 0.3
_ONE_TRY = 1 - 1e-6
_NORMALS = np.random.default_rng(0).standard_normal(4099)


@jit
def add_transitions(
    cells: np.ndarray,
    pairs: np.ndarray,
    edges: np.ndarray,
    totals_array: np.ndarray,
    starts: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    successors: np.ndarray,
) -> np.ndarray:
    """Count the transitions, and return whether each completed the first try of its pair."""
    totals, is_discovery = totals_array[0], np.zeros(len(starts), np.bool_)
    for index in range(len(starts)):
        cell, successor = cells[starts[index]], successors[index]
        pair_index = cell.first_pair
        while pair_index >= 0 and pairs[pair_index].action != actions[index]:
            pair_index = pairs[pair_index].next_pair
        if pair_index < 0:
            pair_index = totals.n_pairs
            totals.n_pairs += 1
            pairs[pair_index].action, pairs[pair_index].first_edge = actions[index], -1
            pairs[pair_index].next_pair, cell.first_pair = cell.first_pair, pair_index
        pair = pairs[pair_index]

        deviation = rewards[index] - pair.reward_mean
        squared_deviation = deviation**2 * pair.count / (pair.count + 1)
        totals.n_repeats += pair.count > 0
        totals.reward_squared_deviations += squared_deviation
        pair.reward_squared_deviations += squared_deviation
        pair.count += 1
        pair.reward_mean += deviation / pair.count
        ignored_successor = starts[index] if totals.dwell_time > 1 else -2
        was_tried = pair.tries >= _ONE_TRY
        pair.tries += 1 / totals.dwell_time if successor == starts[index] else 1
        is_discovery[index] = pair.tries >= _ONE_TRY and not was_tried

        edge_index, match, max_count = pair.first_edge, -1, 0
        while edge_index >= 0:
            edge = edges[edge_index]
            match = edge_index if edge.successor == successor else match
            max_count = max(max_count, 0 if edge.successor == ignored_successor else edge.count)
            edge_index = edge.next_edge
        if max_count > 0 and successor != ignored_successor:
            totals.n_predictions += 1
            totals.n_correct_predictions += match >= 0 and edges[match].count == max_count
        if match < 0:
            match = totals.n_edges
            totals.n_edges += 1
            edges[match].successor = successor
            edges[match].next_edge, pair.first_edge = pair.first_edge, match
        edges[match].count += 1
    return is_discovery


@jit
def back_up_cells(
    cells: np.ndarray,
    pairs: np.ndarray,
    edges: np.ndarray,
    totals_array: np.ndarray,
    cell_index: int,
    budget: int,
    action_values: np.ndarray,
) -> int:
    """Back up `cell_index` and then earlier cells, cyclically, for about `budget` edges.

    An untried action has the value `optimism`. A tried one has
    ``(1 - p) * (r + noise + DISCOUNT * E[V(s')]) + p * optimism``, solved for its own self-loop.
    The missing mass p falls with the square of the tries, and is 0 in a deterministic problem.
    The noise is normal, with the standard error of the mean reward r.

    :param action_values: receives the values of the tried actions, unless it is empty.
    :return: the next cell to back up.
    """
    totals = totals_array[0]
    error_rate = (totals.n_predictions - totals.n_correct_predictions) / (totals.n_predictions + 1)
    missing_mass = MAX_MISSING_MASS * min(10 * error_rate, 1)
    pooled_variance = totals.reward_squared_deviations / (totals.n_repeats + 1)
    while budget > 0:
        cell = cells[cell_index]
        best, n_tried, pair_index = -np.inf, 0, cell.first_pair
        while pair_index >= 0:
            pair = pairs[pair_index]
            if pair.tries >= _ONE_TRY:
                next_value, n_self_loops, edge_index = 0.0, 0, pair.first_edge
                while edge_index >= 0:
                    edge = edges[edge_index]
                    if edge.successor == cell_index:
                        n_self_loops = edge.count
                    elif edge.successor >= 0:
                        next_value += edge.count * cells[edge.successor].value
                    edge_index, budget = edge.next_edge, budget - 1
                inverse_count, reward = 1 / pair.count, pair.reward_mean
                if pooled_variance > 0:
                    normal = _NORMALS[(pair_index + totals.noise_offset) % len(_NORMALS)]
                    deviations = pair.reward_squared_deviations + pooled_variance
                    reward += normal * np.sqrt(deviations) * inverse_count
                p = missing_mass * inverse_count / pair.tries
                value = reward / totals.value_unit + DISCOUNT * next_value * inverse_count
                value = (1 - p) * value + p * totals.optimism
                value /= 1 - (1 - p) * DISCOUNT * n_self_loops * inverse_count
                best, n_tried = max(best, value), n_tried + 1
                if len(action_values):
                    action_values[pair.action] = value
            pair_index = pair.next_pair
        cell.value = best if n_tried >= cell.n_actions else max(best, totals.optimism)
        cell_index, budget = (cell_index if cell_index else totals.n_cells) - 1, budget - 1
    return cell_index
