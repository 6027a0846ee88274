"""Nested tuples and dicts of arrays."""

from collections.abc import Callable
from typing import Any


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Return `tree` with `function` applied to each array. None stays None."""
    if isinstance(tree, dict):
        return {key: map_arrays(function, value) for key, value in tree.items()}
    if isinstance(tree, tuple):
        items = [map_arrays(function, value) for value in tree]
        return tuple(items) if type(tree) is tuple else type(tree)(*items)
    return None if tree is None else function(tree)


def list_arrays(tree: Any) -> list[Any]:
    """Return the arrays in `tree`, in the order in which `map_arrays` visits them."""
    arrays: list[Any] = []
    map_arrays(arrays.append, tree)
    return arrays
