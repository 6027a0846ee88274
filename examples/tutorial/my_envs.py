"""MiniGrid with the agent's position and direction as one discrete observation."""

import gymnasium as gym


class PoseObservation(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        grid = env.unwrapped
        self.observation_space = gym.spaces.Discrete(grid.width * grid.height * 4)
        self.action_space = gym.spaces.Discrete(3)  # turn left, turn right, move forward

    def observation(self, observation):
        grid = self.unwrapped
        x, y = grid.agent_pos
        return int((y * grid.width + x) * 4 + grid.agent_dir)

    def step(self, action):
        observation, reward, terminated, truncated, info = super().step(action)
        return observation, reward, terminated, truncated, info | {"is_success": reward > 0}
