"""Bootstrapped DQN with randomized priors."""

from rvf_agents.boot_dqn.algorithm import BootstrappedDQN
from rvf_agents.boot_dqn.policies import CnnPolicy, MlpPolicy, MultiInputPolicy
from rvf_agents.deep.networks.images import NatureConvolutions

__all__ = ["BootstrappedDQN", "CnnPolicy", "MlpPolicy", "MultiInputPolicy", "NatureConvolutions"]
