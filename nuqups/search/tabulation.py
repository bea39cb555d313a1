"""From dynamic programming to a policy: one for a wide start, or a way back for a narrow one."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.base import Policy
from nuqups.policies.local_linear import LocalLinear
from nuqups.policies.table import DIGITS, Table
from nuqups.problem.arrays import draw_seed
from nuqups.propagation.particles import Paths
from nuqups.search.equilibrium import Equilibrium, find_equilibrium
from nuqups.search.holding import best_regulators, spectral_radius
from nuqups.search.linearisation import drive_action
from nuqups.search.programming import Programme, Solution, whole_turns
from nuqups.search.scales import state_scale
from nuqups.search.screening import Robust, score

MAX_STATES, MAX_ACTIONS = 5, 2  # beyond, the table has too few nodes along an axis
FLOATS = 14_000  # of the whole policy, which leaves its export under 64 KB
MAX_COUNT = 100  # nodes along an axis, on average
# Shaping and repeat, tried in turn until most particles end at the goal. Up to two
# states the nodes are so close that the first will do. A way back takes the second, the surest.
ATTEMPTS = (0.05, 1), (1.0, 2), (1.0, 3), (3.0, 2), (0.5, 2)
NEARLY_ALL, MOST = 0.97, 0.85  # shares that end the attempts: after the first, or a later one
CLOSE = 0.02  # of the way from the goal's reward to a start's: a particle within it is home too
ROUNDS, SHAPES, ELITE, STRETCH = 3, 16, 4, 0.25  # of `_reshaped`; the sd of a logarithm
LEVELS = 1.0, 2.0, 4.0  # the hand-over ellipsoid's size: the regulator's largest drive on it
TUBES = 2.0, 6.0  # times the remoteness that undisturbed paths reach
STARTS, SCREENING, FINAL = 96, 24, 128  # particles
KNOCK = 0.5  # of the range of each state on undisturbed paths; an angle may be anywhere
WAY_BACK = 0.35  # of the nodes: an engineer is waiting, and a way back need not be the quickest
NO_LOSS, GAIN = 0.005, 0.02  # shares of the return: undisturbed, and after a knock


class Candidate(NamedTuple):
    policy: Table
    parameters: Tensor
    score: float
    home: float  # the share of particles that end at the goal


class _Recording(Robust):
    """Keeps its last paths, so that a score and a look at where they end cost one rollout."""

    last: Paths

    def paths(self, parameters: Tensor) -> Paths:
        self.last = super().paths(parameters)
        return self.last


def suits_table(loop: ClosedLoop) -> bool:
    small = loop.size <= MAX_STATES and len(loop.task.space.actions) <= MAX_ACTIONS
    return small and type(loop.policy) is LocalLinear and not loop.window.setpoints


@dataclass(frozen=True)
class Tabulation:
    """Builds tables on a conditioned loop, and screens them on the same particles."""

    loop: ClosedLoop
    goal: Equilibrium
    scale: Tensor
    holders: Tensor  # (C, P) parameters of regulators
    ellipsoids: Tensor  # (C, D, D): theirs, on which the largest drive is 1
    effort: float
    seed: int

    @classmethod
    @torch.no_grad()
    def prepare(
        cls, loop: ClosedLoop, seen: Tensor, effort: float, rng: np.random.Generator
    ) -> "Tabulation | None":
        """None if no regulator holds the goal, since a table must hand over to one."""
        goal = find_equilibrium(loop, seen, state_scale(loop, seen), rng)
        scale = state_scale(loop, seen, goal.state)
        found = best_regulators(loop, goal, scale, max(8, round(32 * effort)), 3, rng)
        holders = loop.policy.hold(goal.state, goal.drive, found.gains, scale, rng)
        roots, faults = torch.linalg.cholesky_ex(found.values)
        drives = torch.linalg.solve_triangular(roots, found.gains.mT, upper=False).norm(dim=-2)
        ellipsoids = roots * drives.amax(-1)[:, None, None]
        sound = (faults == 0) & ellipsoids.flatten(1).isfinite().all(-1)
        sound &= spectral_radius(loop, holders, goal, scale) < 1 - 1e-6
        if not sound.any():
            return None
        return cls(loop, goal, scale, holders[sound], ellipsoids[sound], effort, draw_seed(rng))

    @property
    def starts_at_goal(self) -> bool:
        gap = self.loop.task.space.difference(
            self.scale.new_tensor(self.loop.start.mean), self.goal.state
        )
        return bool((gap @ self.ellipsoids[0]).norm() < LEVELS[0])

    @torch.no_grad()
    def for_every_start(self) -> Candidate:
        starts, tried = self._particles(self.loop, STARTS).starts, []
        attempts = ATTEMPTS[: max(1, round(self.effort * len(ATTEMPTS)))]
        for shaping, repeat in attempts if self.loop.size > 2 else attempts[:1]:
            solution = self._solve(starts, shaping, repeat)
            pairs = zip(self.holders, self.ellipsoids, strict=True)
            gates = [(local, shape / level, 0.0) for local, shape in pairs for level in LEVELS]
            tried.append(self._best(*self._tables(solution, gates)))
            if max(one.home for one in tried) >= (MOST if len(tried) > 1 else NEARLY_ALL):
                break
        best = max(tried, key=lambda candidate: candidate.score)
        return best if best.home >= NEARLY_ALL or self.loop.size <= 2 else self._reshaped(best)

    def _reshaped(self, start: Candidate) -> Candidate:
        """Evolve the hand-over ellipsoid: a saturated regulator's basin has another shape."""
        policy, rng, size = start.policy, np.random.default_rng(self.seed), self.loop.size
        loop, parts = replace(self.loop, policy=policy), policy.unpack(start.parameters)

        def stretched(logarithms: Tensor) -> Tensor:
            shapes = parts["ellipsoid"] @ torch.linalg.matrix_exp(logarithms)
            return torch.stack([policy.join(parts | {"ellipsoid": shape}) for shape in shapes])

        centre = self.scale.new_zeros(1, size, size)
        for _ in range(ROUNDS):
            normal = centre.new_tensor(rng.normal(0, STRETCH, (SHAPES // 2, size, size)))
            normal = (normal + normal.mT) / 2
            logarithms = centre + torch.cat([normal, -normal])
            scores = score(Robust(loop, 2 * SCREENING, rng), stretched(logarithms))
            centre = logarithms[scores.topk(ELITE).indices].mean(0, keepdim=True)
        return self._best(policy, torch.cat([start.parameters[None], stretched(centre)]))

    @torch.no_grad()
    def way_back(self, local: Tensor) -> Candidate | None:
        """`local` along its own paths and a table elsewhere, if that only gains."""
        loop = self.loop
        undisturbed = self._particles(loop, FINAL)
        usual, paths = undisturbed(local).item(), undisturbed.last.states
        knocked = self._knocked(paths.flatten(0, 1))
        before = self._particles(loop, FINAL, knocked)(local).item()

        solution = self._solve(knocked[:STARTS], *ATTEMPTS[1], WAY_BACK)
        policy, (plain,) = self._tables(solution, [(local, self.ellipsoids[0], 0.0)])
        remoteness = policy.remoteness(policy.unpack(plain), paths).amax(0).nanquantile(0.9).item()
        gates = [(local, self.ellipsoids[0] / a, remoteness * b) for a in LEVELS for b in TUBES]
        policy, variants = self._tables(solution, gates)
        # The narrowest tube usually does best after a knock, and is also the likeliest to lose.
        kept = score(self._particles(replace(loop, policy=policy), FINAL), variants)
        harmless = variants[kept >= usual - NO_LOSS * abs(usual)]
        if not len(harmless):
            return None
        best = self._best(policy, harmless, knocked)
        return best if best.score > before + GAIN * abs(before) else None

    @torch.no_grad()
    def score(self, policy: Policy, parameters: Tensor) -> float:
        """From the task's own starts."""
        particles = self._particles(replace(self.loop, policy=policy), FINAL)
        return score(particles, parameters[None]).item()

    def _knocked(self, usual: Tensor) -> Tensor:
        """States about the goal, in proportion to the (N, D) usual ones."""
        task, rng = self.loop.task, np.random.default_rng(self.seed)
        gaps = task.space.difference(usual, self.goal.state).nan_to_num(0.0, 0.0, 0.0)
        reach = KNOCK * gaps.abs().quantile(0.99, dim=0)
        reach = reach.masked_fill(reach.new_tensor(whole_turns(task)) > 0, torch.pi)
        return self.goal.state + reach * reach.new_tensor(rng.uniform(-1, 1, (FINAL, len(reach))))

    def _solve(self, starts: Tensor, shaping: float, repeat: int, share: float = 1.0) -> Solution:
        loop = self.loop
        words = max(FLOATS - loop.policy.length, FLOATS // 4)
        nodes = min(words * DIGITS // loop.policy.outputs, MAX_COUNT**loop.size)
        programme = Programme(
            loop, self.goal, self.scale, starts, self.ellipsoids[0], shaping, repeat
        )
        return programme.solve(round(min(share * self.effort, 1.0) * nodes))

    def _tables(
        self, solution: Solution, gates: list[tuple[Tensor, Tensor, float]]
    ) -> tuple[Table, Tensor]:
        """A policy for each choice of local laws, ellipsoid and tube."""
        own, lattice = self.loop.policy, solution.lattice
        assert isinstance(own, LocalLinear)
        policy = Table(own.space, own.squash, own.bias, own.units, lattice.counts, lattice.periodic)
        shared = {
            "target": self.goal.state,
            "held": drive_action(self.loop, self.goal.drive),
            "low": lattice.low,
            "spacing": lattice.spacing,
            "words": policy.packed(solution.entries),
        }
        variants = [
            own.unpack(local) | shared | {"ellipsoid": shape, "tube": local.new_tensor(tube)}
            for local, shape, tube in gates
        ]
        return policy, torch.stack([policy.join(parts) for parts in variants])

    def _best(self, policy: Table, variants: Tensor, starts: Tensor | None = None) -> Candidate:
        loop = replace(self.loop, policy=policy)
        if len(variants) > 2:
            scores = score(self._particles(loop, SCREENING, starts), variants)
            variants = variants[scores.argsort(descending=True, stable=True)[:2]]
        particles = self._particles(loop, FINAL, starts)
        scores = score(particles, variants)
        best, homes = scores.argmax(), self._home(particles.last)
        return Candidate(policy, variants[best], scores[best].item(), homes[best].item())

    def _home(self, paths: Paths) -> Tensor:
        """The shares that end at the goal, or earn as much: a reward may ignore a slow state."""
        loop, goal = self.loop, self.goal
        gaps = loop.task.space.difference(paths.states[-1], goal.state)
        inside = (gaps @ self.ellipsoids[0]).norm(dim=-1) < LEVELS[-1]
        held = loop.reward(goal.state, drive_action(loop, goal.drive))
        first = paths.rewards[0].nanmean(-1, keepdim=True)
        earning = held - paths.rewards[-5:].mean(0) < CLOSE * (held - first)
        return ((inside | earning) & (paths.alive[-1] > 0.5)).double().mean(-1)

    def _particles(self, loop: ClosedLoop, count: int, starts: Tensor | None = None) -> _Recording:
        particles = _Recording(loop, count, np.random.default_rng(self.seed))
        particles.starts = particles.starts if starts is None else starts[:count]
        return particles
