"""Whether a loop stays stable for small signals, when its actuator is not what the model says."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.arrays import columns, constant, eye
from nuqups.problem.window import Window
from nuqups.search.linearisation import BROAD, SMALL, secant
from nuqups.search.scenarios import GAIN_MARGIN

TESTS = (GAIN_MARGIN, 0), (1 / GAIN_MARGIN, 0), (1.0, 1)  # a factor on the gain; steps of delay
SQUARINGS = 9  # a growth rate is that between 2^8 and 2^9 steps
CLEAR = 2.0  # e-folds of growth in an episode, at which a missing margin counts half


@dataclass(frozen=True)
class Robustness:
    """For a loop that remembers a change of state, and one more action than its model."""

    loop: ClosedLoop
    sizes: Tensor  # (2 D, or more): how large the states' motions are, and then their changes

    def shortfall(self, parameters: Tensor, windows: Tensor) -> Tensor:
        """(...): each margin that the loop lacks at its (..., S, Z) windows adds up to 1."""
        rates = self.growth_rates(parameters, windows).nan_to_num(1.0)
        growth = (self.loop.task.steps * rates).relu()
        return (growth / (growth + CLEAR)).sum(0).mean(-1)

    def growth_rates(self, parameters: Tensor, windows: Tensor) -> Tensor:
        """(tests, ..., S): the log of the spectral radius, with a gradient in the parameters."""
        window, system = self.loop.window, self.loop.window.system
        own, count = len(system.states), len(system.actions)
        changes = self.sizes[own : 2 * own].repeat(window.changes)
        radii = constant(system.action_radius * window.actions, windows)
        sums = [self.sizes[system.index(name), None] for name, _ in window.sums]
        scale = torch.cat([self.sizes[:own], changes, radii, *sums])
        nudges = SMALL * scale[:, None] * eye(len(scale), scale, self.loop.size)

        points = (windows.unsqueeze(-2) + torch.cat([nudges, -nudges])).flatten(-3, -2)
        actions = self._unrounded.law(parameters)(points).unflatten(-2, (-1, 2, len(scale)))
        moves = (actions[..., 0, :, :] - actions[..., 1, :, :]) / 2
        nudges = nudges.expand(*moves.shape[:-1], -1)
        pushes = torch.cat([moves, nudges[..., window.parts[2]]], -1)  # newest first
        modelled = self.loop.dynamics.window or Window(system)
        states, slopes = modelled.parts[1].stop, self._slopes(modelled, windows, scale)
        summed = nudges[..., window.summed] + nudges @ constant(window.summands[0], nudges)

        def closed(gain: float, delay: int) -> Tensor:
            reached = gain * pushes[..., count * delay : count * (delay + 1 + modelled.actions)]
            following = torch.cat([nudges[..., :states], reached], -1) @ slopes.mT
            moved = window.advance(nudges, moves, following)[..., : window.summed.start]
            return torch.cat([moved, summed], -1) / (SMALL * scale)

        return _log_radius(torch.stack([closed(*test) for test in TESTS]))

    @cached_property
    def _unrounded(self) -> ClosedLoop:
        """Rounding the actions would hide a small signal's feedback."""
        return replace(self.loop, task=replace(self.loop.task, rounded=False))

    @torch.no_grad()
    def _slopes(self, modelled: Window, windows: Tensor, scale: Tensor) -> Tensor:
        """The model's, in its states and their changes, and then in its actions, newest first."""
        states, first = modelled.parts[1].stop, self.loop.window.parts[2].start
        count = len(modelled.system.actions)
        entries = [*range(states), *range(first, first + count * (1 + modelled.actions))]

        def following(points: Tensor) -> Tensor:
            action, past = points[..., states : states + count], points[..., states + count :]
            return self.loop.dynamics.mean(torch.cat([points[..., :states], past], -1), action)

        centres = columns(windows, entries).unsqueeze(-2)
        return secant(following, centres, BROAD * columns(scale, entries))


def _log_radius(matrices: Tensor) -> Tensor:
    """By squaring: eigenvalues would wait for a GPU, and a delay's have no gradient."""
    rate = torch.zeros_like(matrices[..., :1, :1])
    for squaring in range(SQUARINGS):
        norm = torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-300
        matrices, rate = matrices / norm, rate + norm.log() / 2**squaring
        matrices = matrices @ matrices
    last = (torch.linalg.matrix_norm(matrices) + 1e-300).log()
    return rate[..., 0, 0] + last / 2 ** (SQUARINGS - 1)
