"""One short run for each family of task. scripts/benchmarks/pinned.py has the full figures."""

import pytest

import nuqups


@pytest.mark.parametrize(
    ("task", "agent", "episodes", "tests", "least"),
    [
        ("mountain_car", "nuqups", 4, 200, 18),
        ("cart_pole_10hz", "particles", 2, 3, 28),
        ("inverted_pendulum", "nuqups", 2, 3, 950),
        ("pendubot", "nuqups", 2, 5, 55),
        ("furuta", "nuqups", 3, 5, 65),
        ("double_swing_up", "nuqups", 2, 5, 35),
        ("reactor", "nuqups", 2, 6, 95),
    ],
)
def test_it_learns_a_benchmark(task, agent, episodes, tests, least, tmp_path):
    folder = tmp_path / "run"
    nuqups.train(
        task=task, agent=agent, episodes=episodes, eval_episodes=0, run_dir=folder, quiet=True
    )
    assert nuqups.evaluate(folder, eval_episodes=tests)["eval_return"] > least
