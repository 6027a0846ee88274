"""Bootstrapped actor-critic with randomized priors."""

from rvf_agents.boot_ac.algorithm import BootstrappedActorCritic
from rvf_agents.boot_ac.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["BootstrappedActorCritic", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
