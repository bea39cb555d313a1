"""The mountain car's return after 4 episodes, with each kind of part that a user may bring.

python -m scripts.experiments.own_parts --seeds 5
"""

import argparse
import tempfile
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch
from gpytorch.kernels import MaternKernel
from torch import Tensor, nn

import nuqups

EPISODES, TESTS, FIRST_SEED = 4, 100, 1000


def flat_road(state: Tensor, action: Tensor) -> Tensor:
    """It knows no hill, and takes the car for half as heavy again as it is."""
    return state + 0.1 * torch.cat([state[:, 1:], action / 1.5], -1)


def two_layers(activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(2, 16), activation, nn.Linear(16, 1))


PARTS: dict[str, Callable[[], dict[str, Any]]] = {
    "Defaults": dict,
    "Matérn kernel": lambda: {"model": nuqups.GPModel(MaternKernel(nu=2.5, ard_num_dims=3))},
    "Rough prior": lambda: {"model": nuqups.GPModel(prior=flat_road)},
    "Torch policy, Tanh": lambda: {"policy": two_layers(nn.Tanh())},
    "Torch policy, ReLU": lambda: {"policy": two_layers(nn.ReLU())},
    "Environment instance": lambda: {"env": gymnasium.make("nuqups_envs:nuqups/MountainCar-v0")},
}


def final_line(part: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    schedule = {"episodes": EPISODES, "eval_episodes": TESTS, "eval_every": EPISODES}
    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"task": "mountain_car", "seed": seed} | schedule | PARTS[part]()
        return nuqups.train(run_dir=folder, quiet=True, **settings).metrics[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds = range(FIRST_SEED, FIRST_SEED + parser.parse_args().seeds)
    print("| Part | Return, by seed | CPU s a run |\n|---|---|---|")
    for part in PARTS:
        lines = [final_line(part, seed) for seed in seeds]
        returns = ", ".join(f"{line['eval_return']:.1f}" for line in lines)
        seconds = np.median([line["cpu_seconds"] for line in lines])
        print(f"| {part} | {returns} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
