import io
from dataclasses import replace

import numpy as np
import pytest
import torch

import nuqups
from nuqups.agents import black_box
from nuqups.agents.base import Trial
from nuqups.agents.baselines.ars import ARS
from nuqups.agents.normalisation import EliteNormaliser, Normaliser, re_express
from nuqups.config.compose import compose
from nuqups.errors import InputError
from nuqups.policies.controller import Controller, make_policy
from nuqups.problem.episode import Episode
from nuqups.problem.task import make_task
from nuqups.runs.build import build_agent, build_task
from nuqups.runs.environment import describe, open_environment
from nuqups.runs.settings import given

AGENTS = ["gibo", "gibo_paper", "ars", "cmaes", "bo"]
TASK = make_task(observations=["a", "b"], actions=["u"], low=[-2], high=[2], horizon=5)
STATES = np.array([[1.0, 30.0], [-1.0, 10.0], [0.5, -20.0], [2.0, 0.0]])


def make(name, kind="linear", task=TASK, **settings):
    policy = make_policy(task.space, kind, squash="clip")
    return getattr(black_box, name)(task, policy, 0, torch.device("cpu"), **settings)


def imitation(controller):
    """Scores how near the controller comes to one linear law."""
    error = controller(STATES)[:, 0] - STATES @ [0.4, -0.02]
    return Episode(-float(error @ error), 5, observations=STATES).summarised()


def train(agent, count):
    for _ in range(count):
        trial = agent.ask()
        agent.tell(trial, imitation(trial.controller))


@pytest.mark.parametrize(
    ("name", "kind", "count"),
    [
        ("gibo", "linear", 30),
        ("gibo", "mlp", 80),
        ("gibo_paper", "linear", 40),
        ("ars", "linear", 100),
        ("cmaes", "linear", 100),
        ("bo", "linear", 20),
    ],
)
def test_each_agent_learns(name, kind, count):
    agent = make(name, kind)
    before = imitation(agent.recommend()).total_reward
    train(agent, count)
    assert imitation(agent.recommend()).total_reward > 0.3 * before


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_rebuilt_after_each_episode_asks_the_same(name):
    whole, broken = make(name), make(name)
    for number in range(8 if name == "bo" else 18):
        trial = whole.ask()
        np.testing.assert_array_equal(
            whole.ask().controller.parameters, trial.controller.parameters
        )
        np.testing.assert_array_equal(
            broken.ask().controller.parameters, trial.controller.parameters
        )
        episode = Episode(0.0, 1, failure="fell") if number == 2 else imitation(trial.controller)
        whole.tell(trial, episode)
        broken.tell(trial, episode)
        buffer = io.BytesIO()
        torch.save(broken.state_dict(), buffer)
        broken = make(name)
        broken.load_state_dict(torch.load(io.BytesIO(buffer.getvalue()), weights_only=True))


def scores_told(episodes):
    agent, told = make("ars"), []
    agent.optimiser.tell = lambda x, y: told.append(y)
    agent.task = replace(TASK, horizon=100)
    for episode in episodes:
        agent.tell(agent.ask(), episode)
    return told


@pytest.mark.parametrize(
    ("episodes", "scores"),
    [
        ([Episode(-1.0, 1), Episode(-50.0, 100)], [np.nan, -50]),
        ([Episode(0.0, 1), Episode(-1.0, 1, failure="fell")], [np.nan, np.nan]),
        ([Episode(-50.0, 100), Episode(0.5, 2)], [-50, np.nan]),
        ([Episode(-49.5, 99), Episode(99.0, 99)], [-50, 99]),
        (
            [Episode(30.0, 30), Episode(-30.0, 30, ending="terminated"), Episode(-7.0, 0)],
            [30, -30, -7],
        ),
    ],
)
def test_an_episode_gains_nothing_by_breaking_or_being_cut_short(episodes, scores):
    np.testing.assert_allclose(scores_told(episodes), scores)


@pytest.mark.parametrize("name", ["gibo", "ars", "cmaes", "bo"])  # the paper's steps are blind
def test_no_agent_is_drawn_to_policies_whose_episodes_are_cut_short(name):
    agent = make(name)
    for _ in range(12 if name == "bo" else 40):
        trial = agent.ask()
        pushes = trial.controller(STATES[:1])[0, 0] > 0.05
        whole = Episode(-5 - trial.controller(STATES[:1])[0, 0] ** 2, 5)
        agent.tell(trial, Episode(-1.0, 1) if pushes else whole)
    assert agent.recommend()(STATES[:1])[0, 0] <= 0.05


def test_logged_trials_with_other_normalisations_are_used():
    agent, rng = make("gibo"), np.random.default_rng(0)
    for _ in range(30):
        parameters = agent.policy.pack(rng.uniform(-0.3, 0.3, 3), 0.0, np.array([1.0, 20.0]))
        controller = Controller(agent.policy, parameters)
        agent.tell(Trial(controller), imitation(controller))
    assert imitation(agent.recommend()).total_reward > -0.1


@pytest.mark.parametrize("kind", ["linear", "mlp"])
@pytest.mark.parametrize("bias", [True, False])
def test_re_expressed_weights_act_the_same(kind, bias):
    policy, rng = make_policy(TASK.space, kind, squash="tanh", bias=bias), np.random.default_rng(0)
    normaliser, statistics = Normaliser(policy), []
    for part in (STATES[:2], STATES[2:]):
        normaliser.add(Episode(0.0, 1, observations=part), 0.0)
        statistics.append(normaliser.statistics())
    np.testing.assert_allclose(normaliser.moments, [STATES.mean(0), STATES.var(0)])
    weights = rng.standard_normal((4, policy.size))
    moved = re_express(policy, weights, *statistics)
    np.testing.assert_allclose(
        policy(policy.pack(moved, *statistics[1]), STATES),
        policy(policy.pack(weights, *statistics[0]), STATES),
    )


def test_runaway_episodes_leave_the_elite_statistics_alone():
    normaliser = EliteNormaliser(make_policy(TASK.space, "linear"))
    for number in range(300):
        wild = number % 3 > 0
        normaliser.add(Episode(0.0, 3, observations=STATES * (100 if wild else 1)), -wild)
        if number == 0:
            assert (normaliser.statistics()[1] > 5 * STATES.std(0)).all()
    np.testing.assert_allclose(normaliser.statistics(), [STATES.mean(0), STATES.std(0)])
    assert len(normaliser.best) == 100


@pytest.mark.parametrize(
    ("ending", "kind"),
    [(None, EliteNormaliser), ("truncated", EliteNormaliser), ("terminated", Normaliser)],
)
def test_states_are_pooled_where_a_fall_ends_the_episode(ending, kind):
    agent, resumed = make("gibo"), make("gibo")
    agent.normalises = True
    steps = len(STATES) - 1
    agent.tell(agent.ask(), Episode(1.0, steps, observations=STATES, ending=ending))
    resumed.load_state_dict(agent.state_dict())
    assert type(agent.normaliser) is type(resumed.normaliser) is kind
    np.testing.assert_array_equal(resumed.statistics, agent.statistics)


def test_one_ars_update_follows_the_papers_formula():
    ars = ARS(np.zeros(2), seed=0, step=0.1, perturbation=0.5, directions=3, kept=2)
    directions = ars.population[:3] / 0.5
    for score in (1, 9, 4, 0, 3, 8):
        ars.tell(ars.ask(), score)
    expected = 0.1 / (2 * np.std([9, 3, 4, 8])) * (6 * directions[1] - 4 * directions[2])
    np.testing.assert_allclose(ars.recommend(), expected)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: make("gibo", "rbf"), "policy=linear or policy=mlp"),
        (lambda: make("gibo_paper", reach=-1), "reach"),
        (lambda: make("gibo_paper", reward_scale=0), "reward_scale"),
        (lambda: make("ars", directions=2, kept=3), "kept"),
        (lambda: make("cmaes", sigmaa=1), "sigmaa"),
    ],
)
def test_bad_settings_are_refused_by_name(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.parametrize(
    ("task", "size", "queries"),
    [
        ("cartpole_v1", 4, 8),
        ("swimmer", 16, 16),
        ("hopper", 36, 32),
        ("half_cheetah", 102, 32),
        ("lqr", 9, 9),
        ("synthetic", 16, None),
    ],
)
def test_tasks_have_the_papers_sizes_and_settings(task, size, queries, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # HalfCheetah writes a log into the current folder
    settings = compose([f"task={task}", "agent=gibo_paper"])
    with open_environment(settings["task"]) as env:
        agent = build_agent(settings, build_task(describe(env, given(settings["task"]))))
    assert agent.policy.size == size
    assert settings["agent"]["queries"] == queries


def test_gibo_balances_the_cart_pole_through_the_run_loop(tmp_path):
    result = nuqups.train(
        task="cartpole_v1", agent="gibo", episodes=50, run_dir=tmp_path, quiet=True
    )
    assert result.metrics[-1]["eval_return"] > 400
    assert result.policy(np.zeros(4)).dtype == np.int64


@pytest.mark.parametrize("bias", [True, False])
def test_the_folded_linear_law_equals_the_general_one(bias):
    task = make_task(
        observations=["a", "b"], actions=["u", "v"], low=[0, -2], high=[5, 1], horizon=5
    )
    policy, rng = (
        make_policy(task.space, "linear", squash="clip", bias=bias),
        np.random.default_rng(0),
    )
    parameters = policy.pack(0.5 * rng.standard_normal(policy.size), STATES.mean(0), STATES.std(0))
    expected = policy(torch.tensor(parameters), torch.tensor(STATES))
    np.testing.assert_allclose(Controller(policy, parameters)(STATES), expected)
