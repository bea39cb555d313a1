"""Line 12 of Algorithm 1: propose, refine, select. The same for every task and propagator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.errors import require
from nuqups.policies.scheduled import Scheduled
from nuqups.propagation.base import Propagator
from nuqups.search.designers.base import Designer
from nuqups.search.designers.random_search import RandomSearch
from nuqups.search.designers.riccati import Riccati
from nuqups.search.designers.scheduling import GainScheduling
from nuqups.search.designers.shooting import Shooting
from nuqups.search.designers.tables import ValueIteration
from nuqups.search.objective import ScenarioObjective
from nuqups.search.problem import Problem
from nuqups.search.refinement import refine
from nuqups.search.selection import CUT, SCREENING, Selection, screen
from nuqups.search.settings import Settings

DESIGNERS = (ValueIteration(), Riccati(), GainScheduling(), Shooting(), RandomSearch())


def improve(problem: Problem, designers: Sequence[Designer]) -> tuple[Candidate, Candidate]:
    """The policy to recommend, and the one to try next."""
    guesses, others, final = [problem.previous[None]], [], False
    for designer in designers:
        if not final and designer.suits(problem):
            parameters, final, policy = designer.propose(problem)
            if policy is None:
                guesses.append(torch.atleast_2d(parameters))
            else:
                others.append(Candidate(policy, parameters, problem.loop.window))
    own, window = problem.incumbent, problem.loop.window
    if own and isinstance(own.policy, Scheduled) and own.window != window:
        resized = replace(own.window, changes=window.changes, actions=window.actions)
        others += [own] if resized == window else []  # it outlasts a change of the model's memory
    proposed, selection = problem.candidate(torch.cat(guesses)), problem.once(Selection)

    finalists = torch.cat([screen(problem, proposed).parameters, problem.previous[None]])
    ranked = selection.ranked([problem.candidate(finalists), *others])
    best, negligible = ranked[0], problem.settings.enough * problem.reward_range
    if not final and selection.regret(best) > negligible:
        best = refine(problem, ranked)

    if best.policy != proposed.policy or selection.reliable(best):
        return best, best
    return best, _most_promising(problem, best, proposed.parameters)


def _most_promising(problem: Problem, best: Candidate, guesses: Tensor) -> Candidate:
    """`best`, unless only the model's uncertainty holds a clearly better policy back."""
    objective = ScenarioObjective.optimistic(
        problem, SCREENING if problem.varied else SCREENING // CUT
    )
    hopes = objective.scores(torch.cat([best.parameters[None], guesses]))
    near_top = hopes >= hopes.max() - problem.settings.promise * hopes.max().abs()
    if near_top[0] or not near_top.any():
        return best
    return problem.candidate(
        screen(problem, problem.candidate(guesses[near_top[1:]]), 1).parameters[0]
    )


@dataclass(frozen=True)
class Search(Settings):
    """Finds a policy on a fitted model. Add to its designers, or replace `improve` in a subclass.

    Args:
        effort: Scales the work.
        plans: How many are sought from a narrow start, each by its own population of samples.
        samples: In each population.
        rounds: Of the cross-entropy method, for a plan.
        iterations: Of iLQR, at each stage of a plan.
        starts: How many plans are made for a wide start.
        regulators: How many LQR weights are tried in each round.
        generations: Of the cross-entropy method, for a linear law.
        population: Its first guesses of each kind.
        robust_steps: Of gradient ascent on scenarios whose model errors persist.
        steps: Of gradient ascent through the agent's quadrature or moments; 0 leaves it out.
        promise: The share of the return by which an uncertain policy must lead to earn a trial.
        enough: A policy within this share of the best possible return is not refined.
        table_nodes: The most that a table of actions may grow to, or a third of that for two
            actions. An export takes a third of a byte for each node and action.
        designers: They propose policies in turn, until one says that its proposal is final.

    Example:
        >>> nuqups.train(task="cart_pole", search=nuqups.Search(effort=2))
    """

    designers: Sequence[Designer] = DESIGNERS

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = isinstance(self.designers, Sequence)
        valid = valid and all(isinstance(one, Designer) for one in self.designers)
        require(valid, "the search's designers must be a list of nuqups.Designer instances")

    @property
    def built_in(self) -> bool:
        """A search of your own has the last word: no table competes, and it is never skipped."""
        return type(self).improve is Search.improve

    def improve(
        self,
        loop: ClosedLoop,
        previous: Tensor,
        seen: Tensor,
        propagator: Propagator,
        rng: np.random.Generator,
    ) -> tuple[Tensor, Tensor]:
        """The parameters to recommend, and those to try next. `seen` are (N, D) real states."""
        designers = [designer for designer in self.designers if designer.keeps_family]
        best, promising = improve(Problem(loop, previous, seen, propagator, self, rng), designers)
        return best.parameters, promising.parameters
