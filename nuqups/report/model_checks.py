"""The parts on the model itself: its equations, and its forecasts of data that it had not seen."""

from dataclasses import replace

import numpy as np
import sympy

from nuqups.analysis.model import LearnedModel
from nuqups.errors import InputError
from nuqups.models.base import Model
from nuqups.models.equations import Summand, equations
from nuqups.problem.arrays import wrap
from nuqups.report.blocks import Block, Finding, Formula, Grid, Picture, Section, shown
from nuqups.report.panels import MOST, panels
from nuqups.runs.journal import Journal
from nuqups.runs.models import held_out

STRETCHES, LONGEST = 4, 50  # forecasts in an episode, and their most steps
LEAST_COVERAGE = 0.8  # of a band that should hold 95%


def identified(model: LearnedModel) -> Section:
    dynamics, found = model.dynamics, equations(model.dynamics, model.period)
    text = f"The model is: {dynamics.summary or 'your own'}."
    if not found:
        return Section("The model", [text, *_linearised(model)])
    text += f" Time is in {time_unit(model)}, [-1] is a step ago, and ± is one standard deviation."
    if not getattr(dynamics, "slight", False):
        text += " Gaussian processes add what these terms leave out."
    sides = [(_sum(equation.left), _sum(equation.right)) for equation in found]
    return Section("The model", [text, *(Formula(f"{left} = {right}") for left, right in sides)])


def _linearised(model: LearnedModel) -> list[Block]:
    """For a model that has no equations of its own."""
    try:
        system = model.linearize()
    except InputError:
        return []
    symbols = list(map(sympy.Symbol, [*system.state_labels, *system.input_labels]))
    blocks: list[Block] = ["It has no equations. In deviations from its target, it is about:"]
    for name, row in zip(model.task.space.states, np.hstack([system.A, system.B]), strict=False):
        terms = [Summand(x, 0.0, symbol) for x, symbol in zip(row, symbols, strict=True) if x]
        blocks.append(Formula(f"next {name} = {_sum(terms)}"))
    return blocks


def _sum(summands: list[Summand]) -> str:
    """Spaces that do not break keep each summand on one line."""
    parts = []
    for coefficient, sd, term in summands:
        size = shown(abs(coefficient), 4)
        size = f"({size} ± {shown(sd, 2)})" if sd else size
        rounded = term.xreplace({x: sympy.Float(x, 4) for x in term.atoms(sympy.Float)})
        factors = [f"({x})" if x.is_Add else str(x) for x in sympy.Mul.make_args(rounded) if x != 1]
        product = " · ".join([size] * (size != "1" or not factors) + factors).replace("**", "^")
        parts.append(f"{'−' if coefficient < 0 else '+'} {product}".replace(" ", "\u00a0"))
    return " ".join(parts).removeprefix("+\u00a0") or "0"


def forecasts(journal: Journal, model: LearnedModel, own: Model | None) -> Section:
    title, space = "Forecasts of unseen data", model.task.space
    try:
        dynamics, unseen = held_out(journal, model.task, own)
    except InputError as error:
        return Section(title, [f"None: {error}."], [Finding("doubt", "The model is unchecked.")])
    longest = max(unseen, key=lambda pair: len(pair[1]))
    earlier = replace(model, dynamics=dynamics, episodes=[longest])
    [(seen, actions)] = earlier.readings
    first = min(len(actions) - 1, dynamics.window.depth if dynamics.window else 0)
    length = min(LONGEST, -(-(len(actions) - first) // STRETCHES))
    starts = range(first, len(actions), length)[:STRETCHES]
    parts = [earlier.forecast(seen[: at + 1], actions[: at + length]) for at in starts]
    mean, sd = (np.concatenate(part) for part in zip(*parts, strict=True))
    errors = mean - seen[first + 1 :][: len(mean)]
    turning = [name in space.angles for name in space.observations]
    errors = np.where(turning, wrap(errors), errors)
    kept = [i for i, name in enumerate(space.observations) if name not in space.ignore]
    times = np.arange(first + 1 + len(mean)) * (model.period or 1)
    figure, plots = panels([space.observations[i] for i in kept[:MOST]], time_unit(model))
    for plot, index in zip(plots, kept, strict=False):
        real = seen[: len(times), index]
        plot.plot(times, real, "k", lw=1)
        for at in starts:
            rows = np.arange(at - first, min(at - first + length, len(mean)))
            own = np.unwrap(errors[rows, index]) if turning[index] else errors[rows, index]
            centre, width = real[first + 1 + rows] + own, 2 * sd[rows, index]
            span = times[first + 1 + rows]
            plot.fill_between(span, centre - width, centre + width, color="C0", alpha=0.25, lw=0)
            plot.plot(span, centre, "C0", lw=1.3)
    inside, rms = (np.abs(errors) <= 2 * sd).mean(0), np.sqrt(np.square(errors).mean(0))
    rows_ = [
        (space.observations[i], shown(rms[i]), shown(np.ptp(seen[:, i])), f"{inside[i]:.0%}")
        for i in kept
    ]
    share = inside[kept].mean()
    verdict = f"{share:.0%} of unseen readings fell inside the model's 95% band"
    finding = Finding("good", f"{verdict}.")
    if share < LEAST_COVERAGE:
        finding = Finding("doubt", f"Only {verdict}, so it is surer than it should be.")
    text = (
        f"A model that had not seen these data forecasts them {length} steps at a time, from the "
        "actions alone. Black is real; blue is the forecast, with its 95% band."
    )
    grid = Grid(("Observation", "RMS error", "Real range", "Inside the band"), rows_)
    return Section(title, [text, Picture.of(figure), grid], [finding])


def time_unit(model: LearnedModel) -> str:
    return "seconds" if model.period else "steps"
