"""Count-based exploration: cells of observations, a planner on them, and its schedule."""
