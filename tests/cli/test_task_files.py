"""Task files and settings as people write them."""

import re
from pathlib import Path

import pytest

import nuqups
from nuqups.config.compose import compose, for_hydra, parse_overrides
from nuqups.runs.journal import Journal

TASK = """\
observations: [θ, v]
actions: [u]
low: [-.5]
high: [1e-1]
horizon: 010
start: {mean: 0, sd: 1.E-2}
target: {θ: 0.1, v: 0}
widths: {θ: +.25}
"""


def write(text=TASK, name="task.yaml"):
    Path(name).write_text(text, encoding="utf-8")
    return f"task={name}"


@pytest.mark.parametrize("name", ["stage (1).yaml", "a,b.yaml", "T.YAML", "it's θ=1.yml"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_task_file_may_have_any_name(name, quote):
    write(name=name)
    assert compose([f"task={quote}{name}{quote}"])["task"]["actions"] == ["u"]
    assert nuqups.init("rig", task=Path(name), agent="ars")


def test_the_files_of_a_sweep_stay_apart():
    for name in ("θ.yaml", "φ.yaml", "a,b.yaml"):
        write(name=name)
    [word] = for_hydra(["task=θ.yaml,φ.yaml,'a,b.yaml'"])
    assert len(set(word.split(","))) == 3


def test_numbers_are_read_as_written():
    task = compose([write()])["task"]
    assert (task["low"], task["high"], task["horizon"]) == ([-0.5], [0.1], 10)
    assert (task["start"]["sd"], task["widths"]) == (0.01, {"θ": 0.25})


def test_a_quoted_number_is_a_number_and_a_quoted_name_is_not():
    more = "limits: {v: [-2, 2]}\ncolumns: {u: {scale: 0.1}}\nepisodes: 3\n"
    names = 'time: "1"\nenv_options: {port: "8"}\n'
    quoted = re.sub(r"[-+]?[.0-9][-.0-9eE]*", r'"\g<0>"', TASK + more)
    assert 'horizon: "010"' in quoted
    clean = compose([write(TASK + more + names), "run_dir=a"])
    assert compose([write(quoted + names), "run_dir=a"]) == clean
    assert (clean["task"]["time"], clean["task"]["env_options"]) == ("1", {"port": "8"})
    tuning = compose([write('parameters: {kp: {start: "2", log: "true"}}'), "agent=gibo"])
    assert tuning["task"]["parameters"] == {"kp": {"start": 2, "log": True}}


def test_an_override_takes_any_name():
    task = compose([write(), "task.target.θ=0.2", "task.angles=[θ]", "task.rest.my u=0"])["task"]
    assert (task["target"], task["angles"]) == ({"θ": 0.2, "v": 0}, ["θ"])
    assert task["rest"] == {"my u": 0}
    assert parse_overrides(["at.θ=1", "axes=[θ,v]"]) == {"at.θ": 1, "axes": ["θ", "v"]}


@pytest.mark.parametrize("text", ["${oc.env:HOME}", "a${b", r"\${x}", r"C:\\${a}\b", "$${${a}}"])
def test_text_stays_text(text, cli):
    cli("init", "rig", write(f"{TASK}time: '{text}'\nenv_options: {{a: ['{text}']}}"), "agent=ars")
    task = Journal("rig").config["task"]
    assert task["time"] == text and task["env_options"] == {"a": [text]}


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("task.widths=null task.reward=1", "task.reward must be module:function"),
        ("task.widths=null task.reward=math:pi", "task.reward must be a function"),
        ("task.reward={kind:quadratic,weights:[1,0]}", "task.reward.weights is [1, 0]"),
        (
            "task.reward={kind:quadratic,weights:{v:1},action_weight:[0.1]}",
            "weight is [0.1]",
        ),
        ("task.reward={kind:quadratic,weight:{v:1}}", "like {kind: quadratic, weights"),
        ("task.horizon=100000000", "task.horizon must be a whole number from 1 to"),
        ("task.horizon=true", "task.horizon must be"),
        ("task.target.v=nan", "task.target.v is nan"),
        ("agent=ars agent.directions=1000000000", "directions"),
        ("threads=1000000000", "threads"),
        ("policy=null", "needs its policy"),
        ("task.dt=0", "task.dt must be"),
        ("task.rest.u=3", "task.rest.u must be from"),
        ("task.rest.w=0", "'w'"),
        ("policy=mlp policy.units=1000000000", "policy.units can be at most"),
        ("policy=rbf policy.units=1000000000 agent=ars", "policy.units can be at most"),
        ("task.angles=[θ] task.target.θ=57", "write 0.9948"),
        ("task.angles=[θ] task.start.mean=[180,0]", "{unit: deg}"),
        ("task.angles=[θ] task.start.sd=[10,0]", "start.sd"),
    ],
)
def test_a_bad_setting_is_refused_at_init(words, cause, refused):
    assert cause in refused("init", "rig", write(), *words.split())
    assert not Path("rig").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("horizon: 3", "horizon is set twice"),
        ("dt: 1:30", "'1:30'"),
        ("dt: '0.1 s'", "the text '0.1 s'"),
        ("\tdt: 1", "line 9 is '\\tdt"),
        ("dt:\xa01\n", "line 9 is 'dt:\\xa01'"),
    ],
)
def test_a_bad_file_is_refused(text, cause, refused):
    assert cause in refused("init", "rig", write(TASK + text))


def pays_at_the_origin(state, action):
    return -state.square().sum(-1, keepdim=True)  # a last axis of 1 is taken too


@pytest.mark.parametrize(
    ("reward", "target"),
    [
        ({"widths": {"x": 1}}, {"v": 0.5}),
        ({"widths": {"x": 1}}, {"x": 0.5, "v": 0.5}),
        ({"reward": {"kind": "quadratic", "weights": {"x": 1, "v": 0}}}, {"v": 0.5}),
        ({"reward": lambda state, action: pays_at_the_origin(state, action)}, {"v": 0.5}),
    ],
)
def test_retarget_refuses_a_target_that_the_reward_does_not_read(reward, target):
    task = {"env": "nuqups/MountainCar-v0", "observations": ["x", "v"], "horizon": 4}
    task |= {"start": {"mean": 0, "sd": 0.1}, **reward}
    cheap = ("agent.effort=0.1", "rule.nodes=100", "policy=linear", "eval_episodes=0")
    nuqups.train(*cheap, task=task, episodes=1, run_dir="old", quiet=True)
    again = {key: value for key, value in reward.items() if callable(value)}
    with pytest.raises(nuqups.InputError, match=r"does not read target\.v"):
        nuqups.retarget("old", "new", target=target, **again)
    assert not Path("new").exists()


def test_a_whole_start_replaces_the_tasks_own_and_a_part_joins_it():
    whole = compose(["task=mountain_car", "task.start={mean:0,sd:0.1}"])["task"]["start"]
    part = compose(["task=cart_pole", "task.start={sd:0.1}"])["task"]["start"]
    assert whole == {"mean": 0, "sd": 0.1} and part["sd"] == 0.1 and part["mean"]["theta"] > 3
