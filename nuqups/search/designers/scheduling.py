"""Gain-scheduled regulators with preview, for a task with set-points.

The law is incremental, so the model's linearisations need not be at equilibria: errors, changes of
state and moves of the action obey a linear system along any motion.
"""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from nuqups.closed_loop import ClosedLoop
from nuqups.policies.scheduled import Scheduled
from nuqups.problem.arrays import eye, farthest_points, spread
from nuqups.problem.commands import commanded_states
from nuqups.problem.rest import rest_action
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import incremental_window, unwindowed
from nuqups.propagation.scenarios import Scenarios, margin
from nuqups.search.designers.base import Designer, Proposal
from nuqups.search.designers.preview import fitted_preview, frequencies
from nuqups.search.knowledge import known
from nuqups.search.linearisation import BROAD, convex_expansion, secant
from nuqups.search.lqr import solve_lqr
from nuqups.search.objective import ScenarioObjective
from nuqups.search.population import cross_entropy
from nuqups.search.problem import Problem
from nuqups.search.scenarios import width
from nuqups.search.selection import SCREENING

UNITS = 12  # gain matrices that a policy blends
VISITS, SAMPLES = 768, 192  # windows that are considered, and at which the model is linearised
RIDGE = 0.01  # of the regression that says along which axes the slopes change
CLUSTERINGS = 4  # rounds of k-means
BLEND = 0.6  # the sd of a unit's Gaussian, in distances between neighbouring centres
ROUNDS, KEPT = (3, 2), 2  # of weights, after each placing of the centres; proposals from each
# The mean and sd of each power of ten that is searched. The moves' own weight is 1.
POWERS = {
    "errors": (-1.8, 1.5),  # on the reward's own curvature
    "changes": (-2.8, 1.3),  # on each state's changes, in their spreads
    "smoothing": (0.3, 1.3),  # on the changes of the moves, which filters noise
    "error bound": (-0.1, 0.4),  # of the longest move: larger errors count as this
    "command bound": (-1.2, 0.5),  # and the same for its change in a step
    "preview ridge": (-0.7, 0.7),  # which holds the preview gains near the regulator's own
    "drift": (-1.0, 0.3),  # the share of redundant effort that is shed in a step
}
NARROWING = 0.6  # the factor on the sds, for the second pass
LEAST_RANGE = 5.0  # of the reward's widths: a narrower range of set-points counts as this
SMOOTH, HEADROOM = 0.99, 2.0  # so many of a reference's changes, times so much, are never cut
OWN_POWER = 0.3  # the sd of each error's and each state's own factor


def scheduled_policy(task: Task, model: Window) -> Scheduled:
    """It needs one more lag of each kind than the model, and another move to filter with.

    It also holds the other states that the reward names, if there are actions enough for all.
    """
    window = incremental_window(task, model.changes + 1, model.actions + 2)
    named = zip(task.space.states, _curvature(task).tolist(), strict=True)
    others = [name for name, curvature in named if curvature > 0]
    others = [n for n in others if n not in (*task.setpoints, *task.velocities.values())]
    others = others if len(others) + len(task.setpoints) <= len(task.space.actions) else []
    return Scheduled.of(
        window, UNITS, {name: (task.target or {}).get(name, 0.0) for name in others}
    )


class GainScheduling(Designer):
    def suits(self, problem: Problem) -> bool:
        return isinstance(problem.loop.policy, Scheduled)

    @torch.no_grad()
    def propose(self, problem: Problem) -> Proposal:
        loop, settings, seen = problem.loop, problem.settings, problem.seen
        objective = ScenarioObjective.optimistic(problem, SCREENING * width(loop))
        assert isinstance(loop.policy, Scheduled)
        own = loop.policy.groups["errors"].stop + len(loop.window.system.states)
        mean, sd = seen.new_tensor([*POWERS.values(), *[(0.0, OWN_POWER)] * own]).T.unsqueeze(1)
        samples, found = settings.scaled(settings.regulators / 2), list[Tensor]()
        for rounds in ROUNDS:
            visits = _visits(objective.scenarios, found[-1][0]) if found else seen
            design = _Design.about(problem, visits)
            score = partial(design.scores, objective)
            powers = cross_entropy(score, mean, sd, samples, rounds, problem.rng, KEPT)
            mean, sd = powers[0], NARROWING * sd
            found.append(design.parameters(powers[:, 0]))
        return Proposal(torch.cat(found))


def _visits(scenarios: Scenarios, parameters: Tensor) -> Tensor:
    """The windows that a policy passes through, until it reaches a limit."""
    paths = scenarios.paths(parameters).states
    inside = (margin(scenarios.loop, paths) > 0).cumprod(0).bool()
    inside[0] = True
    return paths[inside]


@dataclass(frozen=True)
class _Design:
    """For each unit: next features = A @ features + B @ the unit action's move, all scaled."""

    task: Task
    policy: Scheduled
    scale: Tensor  # of the features, but for the commands' changes
    A: Tensor
    B: Tensor
    centres: Tensor
    axis_weights: Tensor

    @classmethod
    def about(cls, problem: Problem, visits: Tensor) -> "_Design":
        loop, policy = problem.loop, problem.loop.policy
        assert isinstance(policy, Scheduled)
        rows = problem.rng.integers
        visits = visits[rows(len(visits), size=VISITS)]
        real = problem.seen[rows(len(problem.seen), size=SAMPLES)]
        pool = torch.cat([visits[known(loop, problem.seen, visits)], real])
        windows = pool[problem.rng.permutation(len(pool))[:SAMPLES]]
        task, radius = unwindowed(loop.task), visits.new_tensor(loop.task.space.action_radius)
        held = list(map(task.space.index, (*task.setpoints, *policy.targets)))
        curvature = _curvature(task).to(visits)[held]
        widths = curvature.rsqrt().where(curvature > 0, problem.scale[held])
        changes = problem.scale[loop.window.parts[1]]
        scale = torch.cat([widths, changes, radius.repeat(loop.window.actions - 1)])
        slopes = _incremental_slopes(loop, windows, problem.scale, held)
        slopes = (slopes * torch.cat([scale, radius]) / scale.unsqueeze(-1)).nan_to_num(0, 0, 0)
        first = policy.groups["changes"].start
        predicted = slopes[:, first : first + len(task.space.states)].flatten(1)
        centres, axis_weights, shares = _clusters(windows[:, policy.axes], predicted)
        A, B = torch.tensordot(shares, slopes, 1).split([len(scale), len(radius)], -1)
        return cls(task, policy, scale, A, B, centres, axis_weights)

    def scores(self, objective: ScenarioObjective, powers: Tensor) -> Tensor:
        """For one population of powers."""
        return objective.scores(self.parameters(powers[:, 0])).unsqueeze(-1)

    def parameters(self, powers: Tensor) -> Tensor:
        """(C, P) for rows of POWERS, followed by each error's and each state's own."""
        policy, groups, size = self.policy, self.policy.groups, len(self.scale)
        common, own = (10**powers).split([len(POWERS), powers.shape[1] - len(POWERS)], 1)
        on_errors, on_changes, smoothing, error, change, ridge, rate = common.T.unsqueeze(-1)
        weights, errors = powers.new_zeros(len(powers), size), groups["errors"].stop
        weights[:, : own.shape[1]] = own
        weights[:, :errors] *= on_errors
        weights[:, errors:] *= on_changes
        feedback, feedforward = self._gains(weights, smoothing.unsqueeze(-1))
        count = len(self.task.setpoints)
        if self.task.preview and self.task.reference:
            waves = frequencies(powers.new_tensor(self.task.reference))
            taps, closed = feedforward.unflatten(-1, (-1, count)), self.A + self.B @ feedback
            taps = fitted_preview(closed, self.B, taps, errors, waves, ridge[..., None, None])
            feedforward = taps.flatten(-2)
        gains = torch.cat([feedback, feedforward], -1)
        scale = torch.cat([self.scale, self.scale[:count].repeat(1 + self.task.preview)])
        # With gains of one size, a step of gradient ascent changes each by the same share.
        sizes = gains.square().mean((1, 2)).sqrt().clamp_min(1e-12)
        scale = scale / sizes
        gains = gains / sizes[:, None, None]
        bounds, drift = self._bounds(error, change), rate.clamp_max(1) * self._drift().flatten()
        return policy.assemble(gains, self.centres, self.axis_weights, scale, bounds, drift)

    def _drift(self) -> Tensor:
        """From (action, 1) to the part of its way to rest that has no lasting effect."""
        space, (A, B) = self.task.space, (self.A.mean(0), self.B.mean(0))
        discounted = eye(len(A), A) - (1 - 1 / self.task.steps) * A
        effects = torch.linalg.solve_ex(discounted, B).result[self.policy.groups["errors"]]
        effects = torch.nn.functional.normalize(effects.nan_to_num(0, 0, 0), dim=1)
        radius, rest = A.new_tensor(space.action_radius), A.new_tensor(rest_action(self.task))
        unfelt = (eye(len(radius), A) - effects.pinverse() @ effects) * radius / radius[:, None]
        return torch.cat([-unfelt, rest[None] @ unfelt])

    def _gains(self, weights: Tensor, smoothing: Tensor) -> tuple[Tensor, Tensor]:
        """(C, units, F, n) gains on the features, and on the command's changes."""
        count, first = self.B.shape[-1], self.policy.groups["moves"].start
        identity, smoothing = eye(len(self.scale), weights), smoothing.unsqueeze(-1)
        # The cost of move² + smoothing (move - last move)² is a plain one in what is left over.
        carried = smoothing / (1 + smoothing) * identity[first : first + count]
        A, B = self.A + self.B @ carried, self.B / (1 + smoothing).sqrt()
        found = solve_lqr(A, B, weights.unsqueeze(1) + carried.sum(-2))
        P, closed = found.values, (A + B @ found.gains).mT
        M = torch.linalg.solve_ex(eye(count, B) + B.mT @ P @ B, B.mT).result
        pulls = [P[..., : len(self.task.setpoints)]]  # a change of command lowers the error
        for _ in range(self.task.preview - 1):
            pulls.append(closed @ pulls[-1])
        # Beyond what is told, the command is taken to go on changing as it last did.
        pulls[-1] = torch.linalg.solve_ex(identity - closed, pulls[-1]).result
        pulls = [0 * pulls[0], *pulls] if self.task.preview else pulls
        root = (1 + smoothing).sqrt()
        return carried + found.gains / root, (M @ torch.cat(pulls, -1) / root).nan_to_num(0, 0, 0)

    def _bounds(self, error: Tensor, change: Tensor) -> Tensor:
        """They turn a far step into an approach at a steady speed. No reference is cut by them."""
        commands, groups = self.task.commands, self.policy.groups
        start = commanded_states(self.task, error.new_tensor(self.task.objective()[0].mean))
        ends = torch.cat([error.new_tensor([commands.low, commands.high]), start[None]])
        ranges = (ends.amax(0) - ends.amin(0)).maximum(LEAST_RANGE * self.scale[: len(start)])
        reference = error.new_tensor(self.task.reference or [commands.low])
        fastest = reference.diff(dim=0, prepend=reference[:1]).abs().quantile(SMOOTH, dim=0)
        bounds = error.new_full((len(error), self.policy.inputs), Scheduled.UNBOUNDED)
        bounds[:, : len(ranges)] = error.clamp_max(1) * ranges
        steepest = (change * ranges).maximum(HEADROOM * fastest)
        bounds[:, groups["commands"]] = steepest.repeat(1, 1 + self.task.preview)
        return bounds


def _curvature(task: Task) -> Tensor:
    """Of the reward's cost at the target, along each state."""
    reward, space = task.objective()[1], task.space
    target = torch.tensor(space.vector(task.target or {}, 0.0), dtype=torch.float64, device="cpu")
    action = target.new_tensor(space.action_centre)
    return convex_expansion(lambda state: reward.cost(state, action), target)[1].diagonal()


def _incremental_slopes(
    loop: ClosedLoop, windows: Tensor, scale: Tensor, held: list[int]
) -> Tensor:
    """(N, features, features + F): the next features, from the present ones and the move."""
    window, count = loop.window, len(loop.task.space.actions)
    own, past = len(window.system.states), window.parts[2].stop
    command, last = windows[:, None, past:], windows[:, window.parts[2]][:, :count]
    free = replace(loop, window=replace(window, max_change=()))  # a rate limit would hide slopes

    def following(points: Tensor) -> Tensor:
        states = torch.cat([points[..., :past], command.expand(-1, points.shape[1], -1)], -1)
        return free.mean_step(lambda _: points[..., past:], states)[..., :own]

    steps = BROAD * torch.cat([scale[:past], scale[window.parts[2]][:count]])
    jacobian = secant(following, torch.cat([windows[:, :past], last], -1).unsqueeze(1), steps)
    sizes = [len(held), own * window.changes, count * (window.actions - 1), count]
    errors, changes, moves, move = eye(sum(sizes), windows).split(sizes)
    # How the window differs from the one before. The model reads none of the oldest entries.
    differences = [
        changes[:own],
        changes[:-own] - changes[own:],
        0 * changes[:own],
        moves,
        0 * move,
    ]
    change = jacobian @ torch.cat([*differences, move])
    shifted = torch.cat([changes[:-own], move, moves[:-count]]).expand(len(windows), -1, -1)
    return torch.cat([errors + change[:, held], change, shifted], 1)


def _clusters(points: Tensor, slopes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Centres by k-means, a weight for each axis, and each point's share in each centre.

    An axis counts by how much the slopes change along it.
    """
    middle, sd = points.mean(0), spread(points)
    standard = (points - middle) / sd
    design = torch.cat([standard, (standard.square() - 1) / 2], 1)
    gram = design.T @ design + RIDGE * len(design) * eye(design.shape[1], design)
    effects = torch.linalg.solve(gram, design.T @ (slopes - slopes.mean(0)))
    weights = effects.square().sum(1).view(2, -1).sum(0).sqrt() + 1e-9
    places = standard * weights
    centres = places[farthest_points(places, UNITS)[0]]
    for _ in range(CLUSTERINGS):
        members = torch.nn.functional.one_hot(torch.cdist(places, centres).argmin(1), UNITS).T
        centres = (members.to(places) @ places + centres) / (members.sum(1, keepdim=True) + 1)
    width = BLEND * torch.cdist(centres, centres).topk(2, largest=False).values[:, 1].mean() + 1e-12
    shares = (-0.5 * (torch.cdist(centres, places) / width).square()).softmax(1)
    return middle + sd * centres / weights, weights / (sd * width), shares
