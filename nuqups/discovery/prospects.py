"""Where to look for a reward that has not shown itself: at rest, where it is not yet ruled out."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from nuqups.discovery.regions import shifted
from nuqups.discovery.steps import Steps, Table, rounded, thinned
from nuqups.models.auto import AutoModel
from nuqups.models.base import Dynamics
from nuqups.models.exact_gp import GaussianProcess
from nuqups.problem.arrays import eye, jacobian_of, sobol, wrap
from nuqups.problem.formula import symbol
from nuqups.problem.rest import rest_action
from nuqups.problem.space import embed
from nuqups.problem.stops import between_contacts
from nuqups.problem.task import Task

GUESSES, ITERATIONS = 32, 20  # of Newton's method, for each kind of equilibrium
DAMPING, STILL = 1e-2, 1e-2  # its damping, and the change that counts as none, in usual changes
FURTHER = 3.0  # times the data's reach: how far equilibria are sought
CLEARANCE = 0.7  # the most of the way to a stop or a limit
UNSTABLE = 1.005  # a disturbance grows by more than this in a step
ROWS = 300  # that the GP has
LENGTHSCALE = 0.15  # in radians, and otherwise in each value's reach
UNSEEN = 0.75  # what is hoped of a place far from all data, where the best reward so far has 1
NEARLY = 0.8  # of the highest hope: a place so good is taken if its turn comes first


def prospect(task: Task, steps: Steps, offsets: Sequence[str]) -> tuple[str, dict[str, float]]:
    """A reward for holding the most promising place, and that place.

    Args:
        offsets: Formulas for the ways to a goal. Places are then in those, and 0 comes first.
    """
    space, rests = steps.space, equilibria(task, steps)
    names = [name for name in space.states if name not in task.goals]
    formulas = offsets or list(map(symbol, names))
    angles = tuple(not offsets and space.is_angle[space.index(n)] for n in names)[: len(formulas)]

    def viewed(states: np.ndarray) -> np.ndarray:
        table = Table(space, states, np.zeros((len(states), len(space.actions))))
        return np.column_stack([table(formula) for formula in formulas])

    seen, places = viewed(steps.after), viewed(rests)
    places = np.vstack([0 * places[:1], places]) if offsets else places
    units = np.where(angles, 1.0, np.abs(seen - seen[0]).max(0) + 1e-300)
    known, new = (embed(torch.tensor(x / units, device="cpu"), angles) for x in (seen, places))
    hopes = _hopes(known, new, steps.rewards)
    place = places[np.argmax(hopes >= NEARLY * hopes.max())]
    widths = np.where(angles, 1.0, np.maximum(units, np.abs(place - seen[0])))
    place = np.round(np.where(angles, wrap(place), place) / widths, 2) * widths
    rates = set(map(symbol, task.velocities.values()))  # at an equilibrium, they are 0 anyway
    held = {name: x for name, x in zip(formulas, place.tolist(), strict=True) if name not in rates}
    gaps = (
        f"({'wrap' * angle}({shifted(formula, rounded(centre))})/{width:.3g})**2"
        for formula, angle, centre, width in zip(formulas, angles, place, widths, strict=True)
        if formula in held
    )
    return f"exp(-({' + '.join(gaps)}))", held


@torch.no_grad()
def _hopes(seen: Tensor, places: Tensor, rewards: np.ndarray) -> np.ndarray:
    """A GP's upper confidence bound. Flat rewards cannot tell its lengthscale, which is set."""
    known = np.flatnonzero(np.isfinite(rewards))
    seen, gains = seen[known], rewards[known] - np.median(rewards[known])
    gains = gains / (np.abs(gains).max() + 1e-300)
    nearest = torch.cdist(places, seen).argmin(1).numpy()
    rows = np.union1d(thinned(np.arange(len(gains)), gains, ROWS), nearest)
    process = GaussianProcess(seen[rows], seen.new_tensor(gains[rows, None]))
    process.kernel.base_kernel.lengthscale, process.kernel.outputscale = LENGTHSCALE, 1.0
    process.likelihood.noise = 0.01
    posterior = process.posterior(places)
    return (posterior.mean + UNSEEN * posterior.stddev)[0].clamp_min(1e-9).numpy()


def equilibria(task: Task, steps: Steps) -> np.ndarray:
    """States at which a model rests, in their order of interest, and at least the start.

    First come those that need no action, unstable ones before the others, with free coordinates
    where they start. Then those near the best reward, near 0, and further and further away.
    """
    space, home = steps.space, steps.home
    whole = [(np.asarray(e.observations), np.asarray(e.actions)) for e in steps.episodes]
    pieces = between_contacts(space, task.stops, whole)
    episodes = [(torch.tensor(x, device="cpu"), torch.tensor(u, device="cpu")) for x, u in pieces]
    dynamics = AutoModel().fit(task, episodes)
    reach = np.where(space.is_angle, np.pi, np.abs(steps.states - home).max(0))
    low, high = _box(task, home, FURTHER * reach)
    levels = 2 * sobol(GUESSES, len(home), len(steps.episodes), torch.device("cpu")).numpy() - 1
    turned = home + np.pi * levels * space.is_angle
    spread = turned + np.linspace(0.3, 1, GUESSES)[:, None] * FURTHER * reach * levels * (
        ~np.array(space.is_angle)
    )
    guesses = np.vstack([turned, steps.after[np.nanargmax(steps.rewards)], 0 * home, spread])
    guesses[:, [space.index(name) for name in task.velocities.values()]] = 0
    acting = np.arange(len(guesses)) >= GUESSES
    states, still, growth = _settled(task, dynamics, steps, guesses.clip(low, high), acting, reach)
    still &= ((low <= states) & (states <= high)).all(1)
    turn = np.argsort(np.where(acting, 2, growth <= UNSTABLE), kind="stable")
    return np.vstack([states[turn][still[turn]], home])


def _box(task: Task, home: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    walls: Mapping[str, Sequence[float]] = {**task.stops, **task.limits}
    sides = (
        np.array(task.space.vector({n: pair[side] for n, pair in walls.items()}, far)) - home
        for side, far in enumerate((-np.inf, np.inf))
    )
    low, high = (home + (CLEARANCE * side).clip(-reach, reach) for side in sides)
    return low, high


def _settled(
    task: Task,
    dynamics: Dynamics,
    steps: Steps,
    guesses: np.ndarray,
    acting: np.ndarray,
    reach: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """By Newton steps of least length: the states, whether they rest, and how disturbances grow."""
    space, size = task.space, guesses.shape[1]
    tensor = dynamics.sensor_sd.new_tensor
    points = tensor(np.c_[guesses, np.tile(rest_action(task), (len(guesses), 1))])
    scales = np.tile(np.where(space.is_angle, 1.0, reach), (len(guesses), 1))
    units = tensor(np.c_[scales, np.outer(acting, space.action_radius)])
    moving = [n not in task.goals for n in space.states] & steps.changes.any(0)
    weights = tensor(moving / (steps.changes.std(0) + 1e-300))
    for _ in range(ITERATIONS):
        with torch.enable_grad():
            state, action = points.requires_grad_().split([size, len(space.actions)], -1)
            held = dynamics.window.begin(state, action) if dynamics.window else state
            change = dynamics.mean(held, action) - state
            slopes = jacobian_of(change, points).nan_to_num(0.0, 0.0, 0.0)
        missed, scaled = change.detach() * weights, slopes * weights[:, None] * units[:, None]
        normal = scaled @ scaled.mT + DAMPING * eye(size, scaled)
        step = (scaled.mT @ torch.linalg.solve(normal, missed.unsqueeze(-1))).squeeze(-1)
        points = points.detach() - units * step.clamp(-0.5, 0.5)
        points[:, size:] = points[:, size:].clamp(tensor(space.low), tensor(space.high))
    growth = torch.linalg.eigvals(slopes[..., :size] + eye(size, slopes)).abs().amax(-1)
    return points[:, :size].numpy(), (missed.abs().amax(-1) < STILL).numpy(), growth.numpy()
