"""Value iteration on a lattice over the whole state space: the best action at every node.

Everything here works on gaps from the goal, which is a node.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, reduce

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.problem.task import Task
from nuqups.propagation.quadrature.whole_space import WholeSpace
from nuqups.search.equilibrium import Equilibrium
from nuqups.search.linearisation import drive_action

CPU_BLOCK, GPU_BLOCK = 2**12, 2**18  # predictions at a time: a CPU wants them in its cache
MIN_COUNT = 7  # nodes along an axis
PILOT_SHARE = 0.1  # of the nodes, for the two coarse solutions that find the box
REACH = 3.0  # of the first pilot's box, in the states' scales
OUTLIERS, MARGIN = 0.005, 0.15  # a box leaves out this share of the visits, and adds this of itself
LEAST_BOX = 0.1  # of each scale, on either side of the goal
PAST_LIMITS = 1.1  # times the way to a limit: no node is needed beyond
ENDED = 0.01  # the chance to go on, below which a path stops
EFFORT = 0.01  # the cost of a full action, which settles ties
HORIZONS = 1.5  # that the sweeps look ahead


@dataclass(frozen=True)
class Solution:
    lattice: WholeSpace
    values: Tensor  # (N,): the discounted cost to go
    entries: Tensor  # (N, F): the best action at each node, as -1, 0 or 1


@dataclass(frozen=True)
class DecisionProcess:
    """The task's cost, plus `shaping` times the logarithm of a regulator's cost to go.

    Spreading over nodes blurs each step, so on the lattice a hard goal seems out of reach and a
    comfortable place to rest wins. The shaping draws paths to where the regulator can take over,
    and an action that is held for `repeat` steps is blurred only once. Without shaping, the cost is
    just minus the reward: that is best where the goal cannot be held, but passing near it pays.
    """

    loop: ClosedLoop
    goal: Equilibrium
    scale: Tensor  # (D,)
    starts: Tensor  # (B, D) states
    ellipsoid: Tensor  # (D, D): the regulator's cost to go is |gap @ ellipsoid|²
    shaping: float
    repeat: int

    def solve(self, nodes: float) -> Solution:
        """On about so many nodes. Coarser solutions show where paths go, and what needs detail."""
        gaps, (least, most) = self._gaps(self.starts), self._limits
        low = gaps.amin(0).minimum(-REACH * self.scale).maximum(least)
        high = gaps.amax(0).maximum(REACH * self.scale).minimum(most)
        counts = apportion([1.0] * len(low), PILOT_SHARE * nodes)
        pilot = self.iterate(WholeSpace.over(low, high, counts, whole_turns(self.loop.task)))
        return self.refined(self.refined(pilot, PILOT_SHARE * nodes), nodes)

    def refined(self, pilot: Solution, nodes: float) -> Solution:
        """On a lattice that suits the paths and the values of an earlier solution."""
        visits, (least, most), periodic = self._visits(pilot), self._limits, pilot.lattice.periodic
        low = visits.quantile(OUTLIERS, dim=0).minimum(-LEAST_BOX * self.scale)
        high = visits.quantile(1 - OUTLIERS, dim=0).maximum(LEAST_BOX * self.scale)
        margin = MARGIN * (high - low)
        low, high = (low - margin).maximum(least), (high + margin).minimum(most)
        widths = torch.where(low.new_tensor(periodic) > 0, math.tau, high - low)
        # Interpolation errs by spacing² times curvature; this makes all axes err alike.
        proportions = widths / pilot.lattice.spacing * _bends(pilot, visits).sqrt()
        counts = apportion(proportions.tolist(), nodes)
        return self.iterate(WholeSpace.over(low, high, counts, periodic))

    def iterate(self, lattice: WholeSpace) -> Solution:
        """Value iteration. One matrix holds every choice, so a sweep is one product."""
        decisions = max(2.0, self.loop.task.steps / self.repeat)
        block = (CPU_BLOCK if lattice.low.is_cpu else GPU_BLOCK) // len(self._choices)
        pieces = []
        for gaps in lattice.nodes.split(block):
            following, cost, alive = (x.flatten(0, 1) for x in self._outcomes(gaps))
            rows = lattice.rows(following, (1 - 1 / decisions) * alive)
            pieces.append((*rows, cost.float(), alive.float()))
        numbers, weights, cost, alive = map(torch.cat, zip(*pieces, strict=True))
        worst = cost.nan_to_num(0.0, 0.0, 0.0).max()
        cost = cost.where(cost.isfinite(), worst) + (1 - alive) * worst * decisions
        phi, values = lattice.matrix(numbers, weights), cost.new_zeros(len(lattice))
        for _ in range(math.ceil(HORIZONS * decisions)):
            costs = torch.addmv(cost, phi, values).view(len(lattice), -1)
            values = reduce(torch.minimum, costs.unbind(-1))  # `amin` is slow on so short an axis
        return Solution(lattice, values, self._choices[costs.argmin(-1)])

    def _gaps(self, states: Tensor) -> Tensor:
        return self.loop.task.space.difference(states, self.goal.state)

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        """The gaps beyond which no node is needed: a little past the task's limits."""
        space, limits = self.loop.task.space, self.loop.task.limits
        low, high = (
            self.scale.new_tensor(space.vector({k: v[side] for k, v in limits.items()}, default))
            for side, default in enumerate((-math.inf, math.inf))
        )
        return PAST_LIMITS * (low - self.goal.state), PAST_LIMITS * (high - self.goal.state)

    @cached_property
    def _choices(self) -> Tensor:
        entries = itertools.product((0, -1, 1), repeat=len(self.goal.drive))
        return self.scale.new_tensor(list(entries))

    def _cost(self, states: Tensor, actions: Tensor) -> Tensor:
        reward = self.loop.reward
        return reward.cost(states, actions) if self.shaping else -reward(states, actions)

    @cached_property
    def _cost_scale(self) -> tuple[Tensor, Tensor]:
        """The task's cost at the goal, and how much more it typically is at a start."""
        held, cost = drive_action(self.loop, self.goal.drive), self._cost
        least = cost(self.goal.state, held)
        excess = cost(self.starts, held.expand(len(self.starts), -1)) - least
        return least, excess.nan_to_num(0.0, 0.0, 0.0).abs().mean().clamp_min(1e-9)

    def _outcomes(self, gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """For (B, D) gaps and C choices: the next gaps, and (B, C) costs and chances to go on."""
        loop, choices, (least, unit) = self.loop, self._choices, self._cost_scale
        actions = loop.task.space.action(choices.where(choices != 0, self.goal.drive.tanh()))
        actions = actions.expand(len(gaps), -1, -1)
        states = (self.goal.state + gaps).unsqueeze(1)
        cost, alive = self.repeat * EFFORT * choices.abs().sum(-1), gaps.new_ones(())
        for _ in range(self.repeat):
            states = loop.mean_step(lambda _: actions, states)
            cost = cost + (self._cost(states, actions) - least) / unit
            if self.shaping:
                remaining = (self._gaps(states) @ self.ellipsoid).square().sum(-1)
                cost = cost + self.shaping * remaining.log1p()
            alive = alive.minimum(loop.task.survival(states).nan_to_num(0.0))
        return self._gaps(states), cost, alive

    def _visits(self, solution: Solution) -> Tensor:
        """The gaps along greedy paths from the starts."""
        path, worst = [self._gaps(self.starts)], solution.values.max()
        rows = torch.arange(len(self.starts), device=self.starts.device)
        for _ in range(math.ceil(self.loop.task.steps / self.repeat)):
            gaps, cost, alive = self._outcomes(path[-1])
            ahead = solution.lattice.interpolate(solution.values, gaps.flatten(0, 1))
            cost = cost + alive * ahead.view_as(cost) + (1 - alive) * 2 * worst
            best = cost.nan_to_num(torch.inf).argmin(-1)
            path.append(gaps[rows, best].where(alive[rows, best, None] > ENDED, path[-1]))
        return torch.cat(path)


def whole_turns(task: Task) -> tuple[bool, ...]:
    """Which states are angles that may go all the way round."""
    pairs = zip(task.space.states, task.space.is_angle, strict=True)
    return tuple(angle and name not in task.limits for name, angle in pairs)


def _bends(solution: Solution, gaps: Tensor) -> Tensor:
    """(D,): the mean size of the value's second difference along each axis, about (B, D) gaps."""
    lattice, values = solution.lattice, solution.values
    here, bends = lattice.interpolate(values, gaps), []
    for step in lattice.spacing.diag():
        sides = lattice.interpolate(values, gaps + step) + lattice.interpolate(values, gaps - step)
        bends.append((sides - 2 * here).abs().mean())
    return torch.stack(bends) + 1e-12


def apportion(proportions: list[float], nodes: float) -> tuple[int, ...]:
    """Counts along the axes, with a product of at most `nodes` where MIN_COUNT allows."""
    counts = [0] * len(proportions)
    waiting = sorted(range(len(counts)), key=proportions.__getitem__)
    while waiting:
        factor = (nodes / math.prod(proportions[axis] for axis in waiting)) ** (1 / len(waiting))
        axis = waiting.pop(0)
        counts[axis] = max(MIN_COUNT, int(factor * proportions[axis]))
        nodes /= counts[axis]
    return tuple(counts)
