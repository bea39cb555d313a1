"""GIBO on the model's scenarios, and how far towards its answer the model can vouch for."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from gibo import GIBO
from nuqups.agents.own_gains.laws import Law, Values
from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.problem.arrays import draw_seed
from nuqups.problem.schema import Parameter
from nuqups.propagation.scenarios import Paths, Scenarios, margin
from nuqups.search.objective import WORST, Terms, penalties
from nuqups.search.scenarios import draw

SCENARIOS, CHECKS = 15, 64  # that the search sees; and fresh ones, on which a move is judged
ROUNDS, BATCH = 20, 4  # of GIBO, at an effort of 1
TERMS = Terms(cost=0.03, control_rate=0.5)  # light, as a given law has few ways to be calm
MOVES = 1.0, 0.8, 0.6, 0.4, 0.2  # shares of the way to the best gains, tried in turn
RISK = 0.05  # of the scenarios may pass a limit, or be clearly worse, under gains that are tried
CLEARLY = 0.1  # of the best mean reward


def optimiser(ranges: Mapping[str, Parameter], start: Values, seed: int) -> GIBO:
    """A gain with no stated range keeps its sign, and moves by factors."""
    each = {name: ranges.get(name, Parameter(start=value)) for name, value in start.items()}
    try:
        return GIBO(
            start,
            {name: (one.low, one.high) for name, one in each.items()},
            seed,
            scale={name: one.scale for name, one in each.items()},
            log={name: True if one.is_open_gain else one.log for name, one in each.items()},
            integer=[name for name, one in each.items() if one.integer],
        )
    except ValueError as error:
        raise InputError(f"task.parameters: {error}") from error


def between(start: Values, end: Values, share: float) -> Values:
    """By factors, where a gain keeps its sign."""
    return {
        name: a * (b / a) ** share if a * b > 0 else a + share * (b - a)
        for name, a, b in zip(end, map(start.__getitem__, end), end.values(), strict=True)
    }


@dataclass(frozen=True)
class GainSearch:
    law: Law
    loop: ClosedLoop
    seen: Tensor
    rng: np.random.Generator

    def scenarios(self, count: int) -> Scenarios:
        return draw(self.loop, self.seen, count, draw_seed(self.rng), loaded=True)

    @torch.no_grad()
    def paths(self, scenarios: Scenarios, candidates: Sequence[Values]) -> Paths:
        law = self.law.on(scenarios.loop, candidates, len(scenarios))
        return scenarios.scored(*scenarios.rollout(law, (len(candidates),)))

    def values(self, paths: Paths) -> Tensor:
        """(candidates, scenarios). The cost slopes where a narrow reward is flat."""
        earned = paths.rewards.nan_to_num(-WORST, -WORST, -WORST).mean(0)
        return earned - penalties(self.loop, paths, TERMS)

    def failed(self, paths: Paths) -> Tensor:
        """(candidates, scenarios): whether each passed a limit or ran off within the horizon."""
        return (margin(self.loop, paths.states[1 : self.loop.task.steps + 1]) < 0).any(0)

    def best(self, starts: Sequence[Values], effort: float) -> Values:
        scenarios = self.scenarios(SCENARIOS)

        def scores(candidates: Sequence[Values]) -> list[float]:
            return self.values(self.paths(scenarios, candidates)).mean(-1).tolist()

        starts = [*starts, *self.law.guesses(self.rng)]
        first = scores(starts)
        best, top = starts[int(np.argmax(first))], max(first)
        search = optimiser(self.law.ranges, best, draw_seed(self.rng))
        search.tell(best, top)
        for _ in range(math.ceil(effort * ROUNDS)):
            candidates = search.ask(BATCH)
            search.tell(candidates, scores(candidates))
        found = search.best_observation
        return best if found is None else found.x

    def vouched(self, safe: Values, best: Values, reach: float) -> Values:
        """The furthest gains on the way from `safe` that the model's draws agree are no harm."""
        candidates = [safe, *(between(safe, best, reach * share) for share in MOVES)]
        whole = [name for name, one in self.law.ranges.items() if one.integer]
        candidates = [own | {name: round(own[name]) for name in whole} for own in candidates]
        paths = self.paths(replace(self.scenarios(CHECKS), actuator=None), candidates)
        values, risks = self.values(paths), self.failed(paths).double().mean(-1)
        gains = values - values[0]
        harmed = (gains < -CLEARLY * values.mean(-1).max().abs()).double().mean(-1)
        sound = (risks <= risks[0].clamp_min(RISK)) & (harmed <= RISK) & (gains.mean(-1) > 0)
        return next((own for own, ok in zip(candidates, sound, strict=True) if ok), safe)
