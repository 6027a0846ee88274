"""The compiled kernels and CUDA graphs compute what plain autograd does."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.torch_layers import FlattenExtractor

from rvf_agents import BootstrappedActorCritic, BootstrappedDQN
from rvf_agents.boot_ac.networks import BootstrappedCritic
from rvf_agents.boot_dqn.update import UpdateSettings, update_q_network
from rvf_agents.deep.backends.autograd import AutogradBackend
from rvf_agents.deep.backends.compiled import CompiledBackend
from rvf_agents.deep.backends.cuda_graphs import CudaGraphBackend
from rvf_agents.deep.backends.trees import map_arrays

SPACES = {
    "dense": spaces.Box(-3, 3, (5,)),
    "sparse": spaces.Box(0, 1, (40,)),
    "discrete": spaces.Discrete(30, start=4),
    "multi_discrete": spaces.MultiDiscrete([3, 9]),
    "dict": spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.Box(-2, 2, (2, 2))),
}
WIDTHS = st.lists(st.integers(2, 40), max_size=2)


def sample_observations(name, batch_size, rng):
    space = SPACES[name]
    space.seed(0)
    samples = [space.sample() for _ in range(batch_size)]
    if name == "dict":
        return {key: np.array([sample[key] for sample in samples]) for key in space}
    if name == "sparse":
        return np.eye(40, dtype=np.float32)[rng.integers(40, size=batch_size)] * samples
    return np.array(samples)


def create_backend(backend_class, space, net_arch, **arguments):
    th.manual_seed(0)
    extractor, action_space = FlattenExtractor(space), spaces.Box(-1, 1, (2,))
    network, target = (
        BootstrappedCritic(
            space, action_space, net_arch, extractor, 0, prior_scale=0.7, **arguments
        )
        for _ in range(2)
    )
    target.adopt_as_target(network)
    return backend_class(network, target, th.optim.Adam(network.parameters(), 0.01, eps=1e-3))


def exercise_backend(backend, observations, actions, targets, weights):
    inputs, results = backend.encode(observations), []
    for _ in range(2):
        results.append(backend.forward(inputs, actions))
        results.append(backend.regress(targets, weights, None, 0.5))
        backend.update_target(0.3)
    results += backend.compute_action_gradients(inputs, actions, weights)
    return [*results, backend.evaluate(inputs, actions, target=True)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(SPACES)), WIDTHS, WIDTHS, st.booleans(), st.data())
def test_kernels_match_autograd(space_name, shared_arch, net_arch, layer_norm, data):
    n_heads, n_critics = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 2))
    batch_size, rng = data.draw(st.integers(1, 20)), np.random.default_rng(0)
    shape = n_heads * n_critics, batch_size
    arrays = (
        sample_observations(space_name, batch_size, rng),
        rng.uniform(-1, 1, (batch_size, 2)).astype(np.float32),
        2 * rng.standard_normal((*shape, 1), np.float32),
        rng.random(shape, np.float32),
    )
    arguments = {"n_heads": n_heads, "n_critics": n_critics, "shared_arch": shared_arch}
    results = []
    for backend_class in (CompiledBackend, AutogradBackend):
        space = SPACES[space_name]
        backend = create_backend(backend_class, space, net_arch, layer_norm=layer_norm, **arguments)
        outputs = backend.run(exercise_backend, arrays, backend)
        results.append([*map(np.asarray, outputs), *backend.network.state_dict().values()])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-4)


def compute_weight_distance(first, second):
    pairs = zip(first.policy.parameters(), second.policy.parameters(), strict=True)
    return max((ours.cpu() - theirs.cpu()).abs().max().item() for ours, theirs in pairs)


@pytest.mark.parametrize(
    ("agent", "env_id"),
    [
        (BootstrappedDQN, "CartPole-v1"),
        (BootstrappedDQN, "rvf/DeepSea-v0"),
        (BootstrappedActorCritic, "Pendulum-v1"),
        (BootstrappedActorCritic, "rvf/ContinuousDeepSea-v0"),
    ],
)
def test_back_ends_agree_over_a_run(agent, env_id):
    def measure_distance(seed):
        arguments = {"mask": "exponential", "tau": 0.3, "advantage": 0.5, "batch_size": 16}
        # With Adam's default eps, a gradient that is only rounding error takes a full step.
        policy_kwargs = {"optimizer_kwargs": {"eps": 1e-5}}
        models = [
            agent(
                "MlpPolicy",
                env_id,
                policy_kwargs=policy_kwargs | {"compiled": compiled},
                seed=seed,
                device="cpu",
                **arguments,
            ).learn(120)
            for compiled in (True, False)
        ]
        assert [model.engine_used for model in models] == ["compiled", "autograd"]
        return compute_weight_distance(*models)

    # Rounding can flip a ReLU or an argmax, after which two runs diverge.
    assert np.median([measure_distance(seed) for seed in range(3)]) < 1e-4


@pytest.mark.parametrize("compiled", [True, False])
def test_a_non_finite_loss_raises_and_leaves_the_weights_finite(compiled):
    model = BootstrappedDQN("MlpPolicy", "CartPole-v1", policy_kwargs={"compiled": compiled})
    model.learn(8).q_net_target.q_net.bias_0.data.fill_(np.nan)
    with pytest.raises(FloatingPointError, match="loss is nan"):
        model.train(1, 8)
    assert all(parameter.isfinite().all() for parameter in model.q_net.parameters())


def test_an_update_runs_on_the_device_without_reading_values():
    """The meta device has no values, so any synchronization with the host raises."""
    env = gym.make("rvf/Recommender-v0")
    policy_kwargs = {"optimizer_class": th.optim.SGD}
    model = BootstrappedDQN("MlpPolicy", env, policy_kwargs=policy_kwargs).learn(8)
    batch = map_arrays(lambda array: th.as_tensor(array, device="meta"), model._sample_batch(8))
    [backend] = model.policy.to("meta").get_backends()
    backend.optimizer = th.optim.SGD(model.q_net.parameters(), 0.1)
    loss, _ = update_q_network(backend, UpdateSettings(True, 0.9, np.inf), batch)
    assert loss.is_meta
    assert all(parameter.grad.is_meta for parameter in model.q_net.parameters())


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("agent", "policy", "make_env"),
    [
        (BootstrappedDQN, "MlpPolicy", lambda: gym.make("CartPole-v1")),
        (BootstrappedDQN, "MlpPolicy", lambda: gym.make("rvf/Recommender-v0")),
        (BootstrappedDQN, "MlpPolicy", lambda: gym.make("rvf/DeepSea-v0")),
        (BootstrappedDQN, "CnnPolicy", lambda: FakeImageEnv(screen_height=40, screen_width=40)),
        (BootstrappedActorCritic, "MlpPolicy", lambda: gym.make("Pendulum-v1")),
    ],
)
def test_cuda_graphs_match_uncaptured_autograd(agent, policy, make_env):
    def train(cuda_graphs):
        env = make_env()
        env.observation_space.seed(0)
        policy_kwargs = {"cuda_graphs": cuda_graphs, "optimizer_kwargs": {"eps": 1e-5}}
        arguments = {
            "buffer_size": 200,
            "seed": 0,
            "device": "cuda",
            "policy_kwargs": policy_kwargs,
        }
        return agent(policy, env, lambda remaining: 1e-3 * remaining, **arguments).learn(100)

    captured, plain = train(True), train(False)
    backend = captured.policy.get_backends()[0]
    assert isinstance(backend, CudaGraphBackend)
    assert len(backend._calls) >= 2
    assert compute_weight_distance(captured, plain) < 1e-4
