"""The inputs on which a stored model is evaluated, and its outputs, as flat dicts of arrays."""

import numpy as np

N_OBSERVATIONS = 8
KEY_PREFIX = "observations."


def sample_inputs(env):
    """Return observations of a random rollout, with their action masks if `env` has any."""
    observations, action_masks = [], []
    observation, _ = env.reset(seed=1)
    env.action_space.seed(1)
    for _ in range(N_OBSERVATIONS):
        observations.append(observation)
        if env.has_wrapper_attr("action_masks"):
            action_masks.append(env.get_wrapper_attr("action_masks")())
            action = env.action_space.sample(action_masks[-1].astype(np.int8))
        else:
            action = env.action_space.sample()
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()
    if isinstance(observation, dict):
        inputs = {KEY_PREFIX + key: [item[key] for item in observations] for key in observation}
    else:
        inputs = {"observations": observations}
    if action_masks:
        inputs["action_masks"] = action_masks
    return {key: np.array(value) for key, value in inputs.items()}


def get_observations(inputs):
    if "observations" in inputs:
        return inputs["observations"]
    keys = [key for key in inputs if key.startswith(KEY_PREFIX)]
    return {key.removeprefix(KEY_PREFIX): inputs[key] for key in keys}


def compute_outputs(model, inputs):
    """Return deterministic actions and, where the agent has them, values and model estimates."""
    observations = get_observations(inputs)
    mask_argument = {key: inputs[key] for key in inputs if key == "action_masks"}
    actions, _ = model.predict(observations, deterministic=True, **mask_argument)
    outputs = {"actions": actions}
    if hasattr(model, "head_actions"):
        outputs["head_actions"] = model.head_actions(observations)
        outputs["head_values"] = model.head_values(observations, actions)
    elif hasattr(model, "head_values"):
        outputs["head_values"] = model.head_values(observations)
    elif hasattr(model, "visit_counts"):
        outputs["q_values"], outputs["visit_counts"] = model.q_values(), model.visit_counts
    elif hasattr(model, "q_values"):
        outputs["q_values"] = np.array([model.q_values(item) for item in observations])
    return outputs
