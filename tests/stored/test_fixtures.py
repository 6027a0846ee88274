"""Every stored fixture loads, predicts as it did when saved, and continues to learn."""

from pathlib import Path

import numpy as np
import pytest

import rvf_agents
from tests.stored.cases import STORED_CASES
from tests.stored.inspection import describe_model, find_rvf_modules, save_to_buffer
from tests.stored.outputs import compute_outputs, get_observations

FIXTURE_DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("*/*/model.zip"))


def parametrize_fixtures(file_name):
    directories = [path for path in FIXTURE_DIRECTORIES if (path / file_name).exists()]
    ids = [f"{path.parent.name}/{path.name}" for path in directories]
    return pytest.mark.parametrize("directory", directories, ids=ids)


def load_model(directory, env=None):
    agent_class = getattr(rvf_agents, STORED_CASES[directory.name].agent)
    return agent_class.load(directory / "model.zip", env, device="cpu")


def load_expected(directory):
    with np.load(directory / "expected.npz") as expected:
        return dict(expected)


def assert_expected_outputs(model, directory):
    expected = load_expected(directory)
    for key, output in compute_outputs(model, expected).items():
        np.testing.assert_allclose(output, expected[key], rtol=1e-4, atol=1e-4, err_msg=key)


def test_every_agent_and_case_has_a_fixture():
    assert {case.agent for case in STORED_CASES.values()} == rvf_agents.AGENTS.keys()
    assert {directory.name for directory in FIXTURE_DIRECTORIES} == STORED_CASES.keys()


@parametrize_fixtures("model.zip")
def test_model_predicts_as_saved_and_continues_learning(directory):
    case = STORED_CASES[directory.name]
    assert_expected_outputs(load_model(directory), directory)
    model = load_model(directory, case.make_env())
    assert model.learn(12, reset_num_timesteps=False).num_timesteps == case.n_timesteps + 12


@parametrize_fixtures("model.zip")
def test_model_round_trips_without_rvf_module_paths(directory):
    model = load_model(directory, STORED_CASES[directory.name].make_env())
    file = save_to_buffer(model.learn(5, reset_num_timesteps=False))
    assert describe_model(type(model).load(file, device="cpu")) == describe_model(model)
    assert find_rvf_modules(file) == set()
    assert bool(find_rvf_modules(directory / "model.zip")) == (directory.parent.name == "format-1")


@parametrize_fixtures("model.zip")
def test_set_parameters_accepts_the_path(directory):
    case = STORED_CASES[directory.name]
    stored_model, arguments = load_model(directory), case.arguments
    if case.policy == "TabularPolicy":  # format 1 had other default priors
        names = "prior_mass", "reward_prior", "step_dependent"
        arguments = arguments | {name: getattr(stored_model, name) for name in names}
    model = getattr(rvf_agents, case.agent)(case.policy, case.make_env(), **arguments)
    model.set_parameters(directory / "model.zip")
    assert_expected_outputs(model, directory)


@parametrize_fixtures("replay_buffer.pkl")
def test_replay_buffer_loads_and_is_trained_on(directory):
    model = load_model(directory, STORED_CASES[directory.name].make_env())
    model.load_replay_buffer(directory / "replay_buffer.pkl")
    assert model.replay_buffer.size() == min(model.num_timesteps, model.buffer_size)
    n_updates = model._n_updates
    assert model.learn(12, reset_num_timesteps=False)._n_updates > n_updates


@parametrize_fixtures("policy.pth")
def test_policy_file_predicts_as_saved(directory):
    policy = load_model(directory).policy_class.load(directory / "policy.pth", device="cpu")
    expected = load_expected(directory)
    actions, _ = policy.predict(get_observations(expected), deterministic=True)
    np.testing.assert_allclose(actions, expected["actions"], atol=1e-4)
