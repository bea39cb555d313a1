"""Episodes to a test return, from an environment's id alone. Each run stops once it is there.

python scripts/experiments/bare_ids.py Pendulum-v1 --threshold -200 --episodes 3
"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

import gymnasium
import numpy as np

import nuqups
from nuqups.runs.environment import flattened, make_environment


def disguised(env: gymnasium.Env, seed: int) -> gymnasium.Env:
    """With its observations reordered, and each multiplied by a factor from 0.03 to 30."""
    rng, size = np.random.default_rng(seed), env.observation_space.shape[0]
    order, factors = rng.permutation(size), 10 ** rng.uniform(-1.5, 1.5, size)
    space = gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[order] * factors, space)


def run(options: argparse.Namespace, seed: int, folder: Path) -> float:
    """The episodes that it took, or infinity."""
    env = flattened(make_environment(options.id, {}))
    env = disguised(env, seed) if options.disguise else env
    settings = {"env": env, "eval_episodes": options.tests, "quiet": not options.verbose}
    with closing(env):
        lines = nuqups.train(
            run_dir=folder,
            seed=seed,
            episodes=options.episodes,
            callback=lambda line: line["eval_return"] >= options.threshold,
            **settings,
        ).metrics
    last, returns = lines[-1], " ".join(f"{line['eval_return']:.4g}" for line in lines)
    print(f"seed {seed}: {returns}; {last['env_steps']} steps, {last['cpu_seconds']:.0f} CPU s")
    return len(lines) if last["eval_return"] >= options.threshold else np.inf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("id")
    parser.add_argument("--threshold", type=float, required=True)
    parser.add_argument("--episodes", type=int, required=True, help="the most for a run")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1000, 1005))
    parser.add_argument("--tests", type=int, default=20, help="episodes in each test")
    parser.add_argument("--disguise", action="store_true", help="reorder and rescale observations")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        counts = [run(options, seed, Path(folder) / str(seed)) for seed in options.seeds]
    print(f"{options.id}: a median of {np.median(counts):g} episodes to {options.threshold:g}")


if __name__ == "__main__":
    main()
