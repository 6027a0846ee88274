"""The base of the deep agents: networks, back ends, replay, targets and exploration."""
