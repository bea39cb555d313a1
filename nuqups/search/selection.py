"""Choosing among policies, by paired comparisons on common scenarios."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from nuqups.closed_loop import Candidate
from nuqups.problem.arrays import draw_seed, standard_error
from nuqups.search.objective import Outcome, ScenarioObjective, steady_state, terms_for
from nuqups.search.problem import Problem
from nuqups.search.scenarios import draw, width

FINALISTS = 8  # candidates that pass the screening
SCREENING, FINAL = 16, 128  # scenarios
CROWD, CUT = (
    100,
    4,
)  # of more candidates than the first, a rougher screening keeps one in the second
CONFIDENCE = 2.0  # standard errors by which a policy must lead
REGRET = 0.03  # and the share that it must make up of what the other loses
RELIABLE = 0.95  # the share of the scenarios in which a reliable policy succeeds
# As shares of the reward's range:
LEAST_GAIN = 0.001  # a lead that counts
JITTER = 0.015  # a steady state that is better by so little does not
TOLERANCE = 0.08  # how far a steady state may fall short of the promised one, and be a success
SHORTFALL = 0.3  # and its reward of the best there is, since a poor model promises little


def screen(problem: Problem, candidates: Candidate, keep: int = FINALISTS) -> Candidate:
    """The best few of a batch, best first."""
    loop, parameters = problem.loop.with_controller(candidates), candidates.parameters
    rounds = [(SCREENING // CUT, len(parameters) // CUT)] if len(parameters) > CROWD else []
    for count, kept in [*rounds, (SCREENING, keep)] if len(parameters) > keep else []:
        scores = ScenarioObjective.drawn(problem, count * width(loop), loop).scores(parameters)
        parameters = parameters[scores.argsort(descending=True, stable=True)[:kept]]
    return candidates._replace(parameters=parameters)


def succeeds(problem: Problem, steady: Tensor, promised: Tensor) -> Tensor:
    """Whether each steady state is good enough, beside the (S,) ones that a policy promises."""
    size = problem.reward_range
    least = steady_state(
        problem.loop.task, steady.new_tensor([problem.rewards[1] - SHORTFALL * size])
    )
    return steady >= least.maximum(promised.median() - TOLERANCE * size)


class Selection:
    """Simulates each policy once, on the same scenarios."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.seed = problem, draw_seed(problem.rng)
        self._outcomes: dict[bytes, Outcome] = {}
        terms = terms_for(problem.loop.task)
        worst, self.ideal = ((1 + terms.steady_state) * reward for reward in problem.rewards)
        self.floor = worst - terms.runaway * problem.reward_range

    @torch.no_grad()
    def ranked(self, batches: Sequence[Candidate]) -> list[Candidate]:
        """Each policy of these batches, best first."""
        singles = []
        for batch in batches:
            rows = torch.atleast_2d(batch.parameters)
            if new := [row for row in rows if _key(row) not in self._outcomes]:
                loop = self.problem.loop.with_controller(batch)
                scenarios = draw(loop, self.problem.seen, FINAL * width(loop), self.seed)
                objective = replace(ScenarioObjective.on(self.problem, scenarios), floor=self.floor)
                found = objective.outcome(torch.stack(new))
                self._outcomes |= {_key(r): Outcome(*o) for r, *o in zip(new, *found, strict=True)}
            singles += [batch._replace(parameters=row) for row in rows]
        return sorted(singles, key=lambda one: -self.outcome(one).value.mean().item())

    def outcome(self, candidate: Candidate) -> Outcome:
        if (key := _key(candidate.parameters)) not in self._outcomes:
            self.ranked([candidate])
        return self._outcomes[key]

    def regret(self, candidate: Candidate) -> float:
        """What it loses against the best reward at every step."""
        return self.ideal - self.outcome(candidate).value.mean().item()

    def beats(self, new: Candidate, old: Candidate) -> bool:
        """Whether it leads clearly, and by enough to be worth a trial."""
        after, before, size = self.outcome(new), self.outcome(old), self.problem.reward_range
        gains, steadier = after.value - before.value, after.steady_state - before.steady_state
        weight = terms_for(self.problem.loop.task).steady_state
        gain = gains.mean() - weight * steadier.mean().clamp(0, JITTER * size)
        least = CONFIDENCE * standard_error(gains), REGRET * self.regret(old), LEAST_GAIN * size
        return bool(gain > max(least))

    def successes(self, candidate: Candidate, beside: Candidate | None = None) -> float:
        """The share of the scenarios in which it ends about as well as `beside` usually does."""
        steady, promised = (
            self.outcome(one).steady_state for one in (candidate, beside or candidate)
        )
        return succeeds(self.problem, steady, promised).double().mean().item()

    def reliable(self, candidate: Candidate) -> bool:
        return self.successes(candidate) >= RELIABLE


def _key(parameters: Tensor) -> bytes:
    return parameters.cpu().numpy().tobytes()
