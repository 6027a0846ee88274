"""The exploration suite: the deep agents and their baselines on one table of tasks."""
