"""From value iteration to a policy: one for every start, or recovery for one manoeuvre."""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from nuqups.closed_loop import Candidate
from nuqups.policies.local_linear import LocalLinear
from nuqups.policies.table import DIGITS, Table
from nuqups.search.designers.base import Designer, Proposal
from nuqups.search.designers.riccati import best_regulators, held, regulator_suffices
from nuqups.search.linearisation import drive_action, spectral_radius
from nuqups.search.objective import ScenarioObjective
from nuqups.search.problem import Problem
from nuqups.search.selection import FINAL, Selection, screen, succeeds
from nuqups.search.value_iteration import DecisionProcess, Solution, whole_turns

MAX_STATES, MAX_ACTIONS = 5, 2  # beyond, the table has too few nodes along an axis
FLOATS = 14_000  # of the whole policy at first, which leaves its export under 64 KB
LEAST_WORDS = 3_500  # that the table gets, however large the local laws are
MAX_COUNT = 100  # nodes along an axis, on average
STARTS = 96  # whose paths the lattice must cover
# Each step blurs on a lattice. A coarse one needs more shaping, and actions that are held longer.
REMEDIES = (0.05, 1), (1.0, 2), (1.0, 3)  # tried in turn, until a table is good enough
DECISIONS = 70  # in the horizon, for a table without shaping
GROWTH = 8  # the factor on the nodes of a table that is not good enough
GOOD_ENOUGH = 0.9  # the share of the scenarios in which it succeeds
NEAR = 0.1  # of the usual motions, in which a regulator may also show that it is stable
LEVELS = 1.0, 2.0, 4.0  # sizes of the hand-over ellipsoid: the regulator's largest drive on it
# For recovery:
TUBES = 2.0, 6.0  # sizes of the manoeuvre's own region, in the remoteness that its paths reach
USUAL = 0.9  # the share of those paths that count
DISTURBANCE = 0.5  # of the range of each state on those paths; an angle may be anywhere
EXTENT = 0.99  # the quantile that gives that range
RECOVERY_NODES = 0.35  # of the usual number: an engineer is waiting, and it need not be quick
RECOVERY_STATES = 4  # the most, for so few nodes
NO_LOSS, GAIN = 0.005, 0.02  # shares of the value: what it may cost undisturbed, and must gain


class ValueIteration(Designer):
    """A table of actions over the whole state space, which hands over to a regulator."""

    keeps_family = False

    def suits(self, problem: Problem) -> bool:
        return problem.varied and _tabulates(problem)

    @torch.no_grad()
    def propose(self, problem: Problem) -> Proposal:
        tables = _Tabulation(problem)
        small = tables.best_remedy()
        if tables.suffices(small):
            return Proposal(small.table.parameters[None], True, small.table.policy)
        best = tables.kept(small) or tables.grown(small).table
        # No imitation of plans does what needs so many nodes.
        return Proposal(best.parameters[None], best is not small.table, best.policy)


class _Attempt(NamedTuple):
    table: Candidate
    process: DecisionProcess
    solution: Solution


class _Tabulation:
    """Tables for every start of one problem."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.selection = problem, problem.once(Selection)
        self.starts = ScenarioObjective.drawn(problem, STARTS).scenarios.starts
        self.gates = [
            (local, ellipsoid / level, 0.0)
            for local, ellipsoid in zip(*problem.once(_basins), strict=True)
            for level in LEVELS
        ]

    def best_remedy(self) -> _Attempt:
        """Of small tables: with ever more shaping while that helps, and then with none."""
        best = self._attempt(REMEDIES[0])
        for remedy in REMEDIES[1 : self.problem.settings.scaled(len(REMEDIES))]:
            if self.suffices(best):
                break
            best = max(best, last := self._attempt(remedy), key=self._value)
            if self.selection.beats(best.table, last.table):
                break
        if self.suffices(best):
            return best
        repeat = max(round(self.problem.loop.task.steps / DECISIONS), 1)
        return max(best, self._attempt((0.0, repeat)), key=self._value)

    def kept(self, small: _Attempt) -> Candidate | None:
        """The last table, if it had grown and still shows that on this model."""
        last, window = self.problem.incumbent, self.problem.loop.window
        if last is None or not isinstance(last.policy, Table) or last.window != window:
            return None
        large = 2 * len(small.solution.lattice) < math.prod(last.policy.counts)
        return last if large and self.selection.beats(last, small.table) else None

    def grown(self, best: _Attempt) -> _Attempt:
        """With more nodes, for as long as the last growth has paid."""
        coarser = None
        while not self._suffices_on_a_right_model(best):
            nodes = len(best.solution.lattice)
            if (more := min(GROWTH * nodes, _most_nodes(self.problem))) < 2 * nodes:
                break
            coarser = coarser or self._resized(best, nodes / GROWTH)
            if not self.selection.beats(best.table, coarser.table):
                break
            coarser, best = best, self._resized(best, more)
            if not self.selection.beats(best.table, coarser.table):
                return coarser
        return best

    def suffices(self, attempt: _Attempt) -> bool:
        return self.selection.successes(attempt.table) >= GOOD_ENOUGH

    def _suffices_on_a_right_model(self, attempt: _Attempt) -> bool:
        """If so, it lacks data and not nodes."""
        problem, table = self.problem, attempt.table
        scenarios = ScenarioObjective.optimistic(problem, FINAL).scenarios
        scenarios = replace(scenarios, loop=scenarios.loop.with_controller(table))
        steady = ScenarioObjective(scenarios).outcome(table.parameters).steady_state
        return bool(succeeds(problem, steady, steady).double().mean() >= GOOD_ENOUGH)

    def _value(self, attempt: _Attempt) -> float:
        return self.selection.outcome(attempt.table).value.mean().item()

    def _attempt(self, remedy: tuple[float, int]) -> _Attempt:
        process = _process(self.problem, self.starts, remedy)
        return self._tabulated(process, process.solve(_first_nodes(self.problem)))

    def _resized(self, attempt: _Attempt, nodes: float) -> _Attempt:
        return self._tabulated(attempt.process, attempt.process.refined(attempt.solution, nodes))

    def _tabulated(self, process: DecisionProcess, solution: Solution) -> _Attempt:
        variants = screen(self.problem, _tables(self.problem, solution, self.gates), keep=2)
        return _Attempt(self.selection.ranked([variants])[0], process, solution)


@torch.no_grad()
def with_recovery(problem: Problem, manoeuvre: Candidate) -> Candidate:
    """The policy along its own paths and a table elsewhere, if that only gains."""
    loop, local = problem.loop, manoeuvre.parameters
    fits = (manoeuvre.policy, manoeuvre.window) == (loop.policy, loop.window)
    if not fits or problem.varied or loop.size > RECOVERY_STATES or not _tabulates(problem):
        return manoeuvre
    usual = ScenarioObjective.drawn(problem, FINAL).scenarios
    paths, ellipsoid = usual.paths(local).states, problem.once(_basins)[1][0]
    disturbed = replace(usual, starts=_disturbed(problem, paths.flatten(0, 1)))
    process = _process(problem, disturbed.starts[:STARTS], REMEDIES[1])
    solution = process.solve(_first_nodes(problem, RECOVERY_NODES))
    policy, (plain,), _ = _tables(problem, solution, [(local, ellipsoid, 0.0)])
    assert isinstance(policy, Table)
    remoteness = policy.remoteness(policy.unpack(plain), paths).amax(0).nanquantile(USUAL).item()
    gates = [(local, ellipsoid / level, remoteness * tube) for level in LEVELS for tube in TUBES]
    variants, gains = _tables(problem, solution, gates), []
    for scenarios in usual, disturbed:
        before = ScenarioObjective(scenarios)(local)
        tabled = replace(scenarios, loop=replace(scenarios.loop, policy=policy))
        after = ScenarioObjective(tabled).scores(variants.parameters)
        gains.append((after - before) / before.abs())
    gain, best = gains[1].masked_fill(gains[0] < -NO_LOSS, 0.0).max(0)
    return variants._replace(parameters=variants.parameters[best]) if gain > GAIN else manoeuvre


def _tabulates(problem: Problem) -> bool:
    loop = problem.loop
    small = loop.size <= MAX_STATES and len(loop.task.space.actions) <= MAX_ACTIONS
    allowed = (
        problem.propagator.table and type(loop.policy) is LocalLinear and not loop.task.rounded
    )
    if not (small and allowed) or problem.goal is None or problem.once(regulator_suffices):
        return False
    return len(problem.once(_basins)[0]) > 0


def _basins(problem: Problem) -> tuple[Tensor, Tensor]:
    """The stable regulators, and for each the ellipsoid on which its largest drive is 1."""
    assert problem.goal is not None
    found = problem.once(best_regulators)
    laws, (roots, faults) = held(problem, found.gains), torch.linalg.cholesky_ex(found.values)
    drives = torch.linalg.solve_triangular(roots, found.gains.mT, upper=False).norm(dim=-2)
    ellipsoids = roots * drives.amax(-1)[:, None, None]
    sound = (faults == 0) & ellipsoids.flatten(1).isfinite().all(-1)
    # Dry friction shows only in the larger motions, and a weak actuator saturates in them.
    scales = problem.scale, NEAR * problem.scale
    radii = [spectral_radius(problem.loop, laws, problem.goal.state, one) for one in scales]
    sound &= torch.minimum(*radii) < 1 - 1e-6
    return laws[sound], ellipsoids[sound]


def _disturbed(problem: Problem, usual: Tensor) -> Tensor:
    """States about the goal, in proportion to the (N, D) usual ones."""
    assert problem.goal is not None
    task, goal = problem.loop.task, problem.goal.state
    gaps = task.space.difference(usual, goal).nan_to_num(0.0, 0.0, 0.0)
    reach = DISTURBANCE * gaps.abs().quantile(EXTENT, dim=0)
    reach = reach.masked_fill(reach.new_tensor(whole_turns(task)) > 0, torch.pi)
    return goal + reach * reach.new_tensor(problem.rng.uniform(-1, 1, (FINAL, len(reach))))


def _process(problem: Problem, starts: Tensor, remedy: tuple[float, int]) -> DecisionProcess:
    assert problem.goal is not None
    ellipsoid = problem.once(_basins)[1][0]
    return DecisionProcess(problem.loop, problem.goal, problem.scale, starts, ellipsoid, *remedy)


def _most_nodes(problem: Problem) -> float:
    settings = problem.settings
    nodes = settings.table_nodes / 3 ** (problem.loop.policy.outputs - 1)  # for the same work
    return min(settings.effort, 1.0) * min(nodes, MAX_COUNT**problem.loop.size)


def _first_nodes(problem: Problem, share: float = 1.0) -> float:
    policy = problem.loop.policy
    nodes = max(FLOATS - policy.length, LEAST_WORDS) * DIGITS // policy.outputs
    nodes = min(nodes, MAX_COUNT**problem.loop.size, problem.settings.table_nodes)
    return round(min(share * problem.settings.effort, 1.0) * nodes)


def _tables(
    problem: Problem, solution: Solution, gates: list[tuple[Tensor, Tensor, float]]
) -> Candidate:
    """A policy for each choice of local laws, ellipsoid and tube."""
    own, lattice, goal = problem.loop.policy, solution.lattice, problem.goal
    assert isinstance(own, LocalLinear) and goal is not None
    policy = Table(own.space, own.squash, own.bias, own.units, lattice.counts, lattice.periodic)
    shared = {
        "target": goal.state,
        "held": drive_action(problem.loop, goal.drive),
        "low": lattice.low,
        "spacing": lattice.spacing,
        "words": policy.packed(solution.entries),
    }
    variants = [
        own.unpack(local) | shared | {"ellipsoid": shape, "tube": local.new_tensor(tube)}
        for local, shape, tube in gates
    ]
    parameters = torch.stack([policy.join(parts) for parts in variants])
    return Candidate(policy, parameters, problem.loop.window)
