"""What is learned with each kind of part that a user may bring.

python -m scripts.experiments.own_parts --seeds 5
python -m scripts.experiments.own_parts --task cart_pole --seeds 3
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
from nuqups_envs.cart_pole import CartPole

TESTS, FIRST_SEED = 100, 1000
EPISODES = {"mountain_car": 4, "cart_pole": 1}


def flat_road(state: Tensor, action: Tensor) -> Tensor:
    """It knows no hill, and takes the car for half as heavy again as it is."""
    return state + 0.1 * torch.cat([state[:, 1:], action / 1.5], -1)


def rod_on_cart(mass: float) -> Callable[[Tensor, Tensor], Tensor]:
    """The cart-pole's step, with this mass for the cart and for the rod. Both are truly 0.5."""
    true = CartPole()

    def slope(state: Tensor, force: Tensor) -> Tensor:
        _, speed, angle, spin = state.unbind(-1)
        sin, cos = angle.sin(), angle.cos()
        push = force - true.friction * speed - mass * true.length / 2 * spin**2 * sin
        cart = (push / mass + 0.75 * true.gravity * sin * cos) / (2 - 0.75 * cos**2)
        rod = 1.5 * (true.gravity * sin + cart * cos) / true.length
        return torch.stack([speed, cart, spin, rod], -1)

    def step(state: Tensor, action: Tensor) -> Tensor:
        force, dt = action[:, 0], true.dt
        a = slope(state, force)
        b = slope(state + dt / 2 * a, force)
        c = slope(state + dt / 2 * b, force)
        d = slope(state + dt * c, force)
        return state + dt / 6 * (a + 2 * b + 2 * c + d)

    return step


def two_layers(activation: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Linear(2, 16), activation, nn.Linear(16, 1))


Parts = dict[str, Callable[[], dict[str, Any]]]
CAR: Parts = {
    "Defaults": dict,
    "Matérn kernel": lambda: {"model": nuqups.GPModel(MaternKernel(nu=2.5, ard_num_dims=3))},
    "Rough prior": lambda: {"model": nuqups.GPModel(prior=flat_road)},
    "Torch policy, Tanh": lambda: {"policy": two_layers(nn.Tanh())},
    "Torch policy, ReLU": lambda: {"policy": two_layers(nn.ReLU())},
    "Environment instance": lambda: {"env": gymnasium.make("nuqups_envs:nuqups/MountainCar-v0")},
}
POLE: Parts = {
    "No prior": lambda: {"model": nuqups.GPModel()},
    "Exact prior": lambda: {"model": nuqups.GPModel(prior=rod_on_cart(0.5))},
    "Masses 30% too high": lambda: {"model": nuqups.GPModel(prior=rod_on_cart(0.65))},
    "Masses 30% too low": lambda: {"model": nuqups.GPModel(prior=rod_on_cart(0.35))},
}
PARTS = {"mountain_car": CAR, "cart_pole": POLE}


def final_line(task: str, part: str, seed: int) -> dict[str, Any]:
    torch.manual_seed(seed)
    schedule = {"episodes": EPISODES[task], "eval_episodes": TESTS, "eval_every": EPISODES[task]}
    with tempfile.TemporaryDirectory() as folder:
        settings: dict[str, Any] = {"task": task, "seed": seed} | schedule | PARTS[task][part]()
        return nuqups.train(run_dir=folder, quiet=True, **settings).metrics[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=PARTS, default="mountain_car")
    parser.add_argument("--seeds", type=int, default=5)
    options = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + options.seeds)
    print("| Part | Return, by seed | Success, by seed | CPU s a run |\n|---|---|---|---|")
    for part in PARTS[options.task]:
        lines = [final_line(options.task, part, seed) for seed in seeds]
        returns = ", ".join(f"{line['eval_return']:.1f}" for line in lines)
        successes = ", ".join(f"{line['eval_success']:.0%}" for line in lines)
        seconds = np.median([line["cpu_seconds"] for line in lines])
        print(f"| {part} | {returns} | {successes} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
