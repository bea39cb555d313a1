"""The Python API takes objects as they are."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gpytorch.kernels import MaternKernel

import nuqups
from nuqups.runs.journal import Journal
from nuqups.runs.reward_checks import try_reward

TASK = {"horizon": 8, "start": {"mean": 0, "sd": 0.01}}


class Tank(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-2, 2, (1,), np.float64)

    def __init__(self, leak):
        self.leak, self.resets, self.closed = leak, 0, False

    def reset(self, *, seed=None, options=None):
        self.level, self.resets = np.zeros(1), self.resets + 1
        return self.level, {}

    def step(self, action):
        self.level = (1 - self.leak) * self.level + 0.5 * action
        return self.level, -abs(self.level[0] - 1), False, False, {}

    def close(self):
        self.closed = True


def objects():
    """New ones each time, as after restarting a notebook."""
    return {
        "env": Tank(0.2),
        "reward": lambda state, action: -((state[..., 0] - 1) ** 2),
        "rule": nuqups.Lattice(nodes=100),
        "model": nuqups.GPModel(kernel=MaternKernel(), prior=lambda state, action: 0.8 * state),
        "search": nuqups.Search(effort=0.1),
        "policy": "linear",
    }


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objects") / "run"
    return nuqups.train(task=TASK, episodes=1, run_dir=folder, quiet=True, **objects()).run_dir


def test_a_run_of_objects_resumes_as_the_unbroken_run():
    given = objects()
    whole = nuqups.train(task=TASK, episodes=2, quiet=True, **given)
    assert given["env"].resets == 2 and not given["env"].closed
    assert whole.metrics[-1]["return"] > -1 and whole.metrics[-1]["nodes"] <= 100
    nuqups.train(task=TASK, episodes=1, run_dir="cut", quiet=True, **objects())
    resumed = nuqups.resume("cut", task=TASK, episodes=2, quiet=True, **objects())
    assert np.array_equal(resumed.policy.parameters, whole.policy.parameters)


def test_the_folder_describes_its_objects_and_names_those_it_lacks(run, refused):
    config = Journal(run).config
    assert config["rule"] == {"_object_": "Lattice(nodes=100)"}
    assert "MaternKernel" in config["model"]["_object_"]
    message = refused("resume", run)
    assert all(f"{name}= (" in message for name in ("env", "reward", "rule", "model", "search"))
    with pytest.raises(nuqups.InputError, match=r"again: reward= \(<lambda>\)$"):
        nuqups.resume(run, **objects() | {"reward": None})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rule": nuqups.Lattice(nodes=200)}, r"Lattice\(nodes=100\), not Lattice\(nodes=200\)"),
        ({"model": nuqups.GPModel()}, "made with model=GPModel"),
        ({"policy": "rbf"}, "policy is fixed"),
        ({"task": {"horizon": 9}}, "task.horizon is fixed"),
        ({"env": gymnasium.make("Pendulum-v1")}, "the environment has 3"),
    ],
)
def test_other_objects_are_refused(run, change, cause):
    with pytest.raises(nuqups.InputError, match=cause):
        nuqups.resume(run, episodes=2, **objects() | change)
    assert Journal(run).recorded == 1


def test_each_command_needs_only_the_objects_that_it_uses(run):
    env = Tank(0.2)
    assert nuqups.evaluate(run, env=env, eval_episodes=2)["eval_return"] > -4
    assert env.resets == 2 and not env.closed
    assert nuqups.evaluate(run, eval_episodes=1, **objects())["eval_return"] > -4
    with pytest.raises(nuqups.InputError, match=r"again: env= \(Tank\)$"):
        nuqups.evaluate(run)
    assert nuqups.export(run, "exported") and nuqups.plot(run, "pictures")
    assert nuqups.video(run, "tank.gif", env=env).exists()
    goal = {"env": None, "reward": lambda state, action: -((state[..., 0] + 1) ** 2)}
    assert nuqups.retarget(run, "low", **objects() | goal).policy([0.0]) < -0.5


def test_a_function_of_another_notebook_is_asked_for(monkeypatch):
    def goal(state, action):
        return -state[..., 0].square()

    goal.__module__, goal.__qualname__ = "__main__", "goal"
    with monkeypatch.context() as patch:
        patch.setattr("__main__.goal", goal, raising=False)
        nuqups.train(task="mountain_car", reward=goal, agent="ars", episodes=1, run_dir="run")
        nuqups.resume("run", episodes=2)
    with pytest.raises(nuqups.InputError, match=r"again: reward= \(goal\)"):
        nuqups.resume("run", episodes=3)
    assert len(nuqups.resume("run", task="mountain_car", reward=goal, episodes=3).metrics) == 3


def test_a_rig_takes_objects():
    nuqups.init("rig", task=TASK, **objects())
    actions = np.sin(np.arange(8.0))[:, None]
    log = {"observations": np.cumsum(np.r_[[[0]], actions], 0), "actions": actions}
    with pytest.raises(nuqups.InputError, match="model="):
        nuqups.tell("rig", log)
    assert Journal("rig").recorded == 0
    assert nuqups.tell("rig", log, **objects() | {"env": None})[-1]["episode"] == 1
    assert nuqups.ask("rig").number == 2
    assert list(nuqups.withdraw("rig", **objects())) == [1]


def test_a_torch_policy_is_trained_and_resumed():
    def given():
        torch.manual_seed(0)
        layers = torch.nn.Linear(1, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1)
        return objects() | {"policy": torch.nn.Sequential(*layers), "model": "gp"}

    nuqups.train(task=TASK, episodes=1, run_dir="run", quiet=True, **given())
    assert nuqups.resume("run", episodes=2, quiet=True, **given()).metrics[-1]["return"] > -2


def test_an_instance_is_a_whole_task_for_a_black_box_agent():
    env = gymnasium.wrappers.TimeLimit(Tank(0.2), 6)
    result = nuqups.train(env=env, agent="gibo", episodes=3, quiet=True)
    assert result.metrics[-1]["env_steps"] == 18 and not env.unwrapped.closed
    assert "target" not in Journal(result.run_dir).config["task"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"agent": "gibo", "model": nuqups.GPModel()}, "agent=gibo has no model"),
        ({"agent": "ars", "model": "gp"}, "agent=ars has no model"),
        ({"agent": "particles", "rule": nuqups.Lattice()}, "has no quadrature rule"),
        ({"agent": "pvi", "search": nuqups.Search()}, "agent=pvi has no policy search"),
        ({"agent": "pilco", "model": nuqups.GPModel(MaternKernel())}, "pilco.*MaternKernel"),
        ({"agent": "pilco", "model.kernel": "matern52"}, "pilco.*MaternKernel"),
        ({"agent": "pvi", "policy": torch.nn.Linear(2, 1)}, "agent=pvi makes its own policy"),
        ({"policy": lambda state: state}, "a torch.nn.Module"),
        ({"rule": nuqups.Lattice}, "instance of nuqups.Propagator"),
        ({"model": MaternKernel()}, "instance of nuqups.Model"),
        ({"rule": nuqups.Lattice(), "rule.nodes": 5}, "rule.nodes cannot apply"),
        ({"model": "gpp"}, "Did you mean 'gp'"),
        ({"episods": 2}, "Did you mean 'episodes'"),
        ({"env": 3}, "not a gymnasium.Env"),
        ({"reward": lambda state, action: 1.0}, "task.reward <lambda> must map"),
    ],
)
def test_what_cannot_work_is_refused_before_any_episode(settings, cause):
    with pytest.raises(nuqups.InputError, match=cause):
        nuqups.train(task="mountain_car", run_dir="run", **settings)
    assert not Path("run").exists()


def test_keywords_are_never_parsed():
    name = "${oc.env:HOME}, 'θ' (1)"
    task = {"observations": [name], "actions": ["u"], "low": np.array([-1]), "high": (1,)}
    folder = nuqups.init(name, task=task, agent="ars", device=torch.device("cpu"))
    assert folder == Path(name) and Journal(folder).config["task"]["observations"] == [name]


OWN = """
import nuqups
from nuqups.agents.black_box import ars

def agent(task, policy, seed, device):
    return ars(task, policy, seed, device)

def still(state, action):
    return state

class Model(nuqups.GPModel):
    pass
"""


@pytest.mark.parametrize(
    ("words", "group", "section"),
    [
        ("agent=own_parts:agent", "agent", {"kind": "own_parts:agent"}),
        ("agent=gibo agent._target_=own_parts.agent", "agent", {"_target_": "own_parts.agent"}),
        ("model=own_parts:Model", "model", {"kind": "own_parts:Model"}),
        ("model.prior=own_parts:still model.kernel=rq", "model", {"kind": "auto", "kernel": "rq"}),
    ],
)
def test_hydra_reaches_the_users_parts_by_name(words, group, section, cli):
    Path("own_parts.py").write_text(OWN)
    cli("init", "rig", "task=mountain_car", *words.split())
    assert Journal("rig").config[group].items() >= section.items()


def test_a_rig_made_for_a_gpu_goes_on_without_one(cli, refused):
    cli("init", "rig", "task=lqr", "agent=ars")
    cli("ask", "rig")
    Journal("rig").amend_config({"device": "cuda:63"})
    assert "device=cpu" in refused("tell", "rig", "--return", "1")
    cli("tell", "rig", "device=cpu", "--return", "1")
    assert (Journal("rig").learned, Journal("rig").config["device"]) == (1, "cpu")


def test_a_reward_is_tried_on_the_device_of_the_run(monkeypatch):
    goal = torch.ones(1)  # which stays on the CPU
    names = {"observations": ["x"], "actions": ["u"], "low": [-1], "high": [1]}
    settings = {"task": TASK | names, "reward": lambda state, action: (state - goal).sum(-1)}
    try_reward(nuqups.make_task(**settings["task"], reward=settings["reward"]), "reward", "cpu")
    monkeypatch.setattr("nuqups.runs.build.build_device", lambda name: torch.device("meta"))
    with pytest.raises(nuqups.InputError, match=r"on meta .* but it raised"):
        nuqups.init("rig", agent="particles", **settings)
