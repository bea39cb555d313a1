"""The parts that simulate the loop on draws of the model: a step, a load, and many starts."""

import logging
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import control
import numpy as np
import torch

from nuqups.analysis.model import LearnedModel
from nuqups.analysis.plant import ModelPlant, Response, draw_starts, respond
from nuqups.policies.controller import Controller
from nuqups.propagation.quadrature.success import TargetSet
from nuqups.report.blocks import Block, Finding, Grid, Picture, Section, shown
from nuqups.report.model_checks import time_unit
from nuqups.report.panels import MOST, band, mark, panels

DRAWS, MOST_STEPS = 64, 400
LOAD = 0.1  # of each action's radius
LATE = 0.1  # the share of a response, at its end, that counts as its steady state
SETTLED = 0.05  # of a step
RELIABLE = 0.9  # the share of the draws that must arrive


@contextmanager
def _unlogged() -> Iterator[None]:
    """A draw that runs off trips the controller's warning of bad readings, which are not real."""
    logger = logging.getLogger(Controller.__module__)
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before


@dataclass(frozen=True)
class Simulation:
    model: LearnedModel
    controller: Controller
    tolerance: Mapping[str, float]

    @property
    def steps(self) -> int:
        return min(self.model.task.horizon, MOST_STEPS)

    @property
    def target(self) -> dict[str, float]:
        return {**(self.model.task.target or {}), **self.controller.setpoints.command}

    def run(
        self,
        starts: np.ndarray,
        steps: int,
        setpoints: Mapping[str, np.ndarray] | None = None,
        loads: np.ndarray | None = None,
    ) -> Response:
        model, controller = self.model, self.controller
        ignored, rng = model.episodes[-1][0][0].numpy(), np.random.default_rng(0)
        plant = ModelPlant(
            model.task, model.dynamics.pruned(), starts, controller.rest, rng, ignored
        )
        controller.reset()
        with _unlogged():
            return respond(plant, lambda seen: controller(seen, setpoints), steps, loads)

    def arrived(self, response: Response, moved: np.ndarray | float = 0.0) -> np.ndarray:
        """(B,): whether each path ends within the tolerance of the target, plus `moved`."""
        task = self.model.task
        goal = TargetSet(task.space, self.target, self.tolerance)
        near = goal.contains(torch.tensor(response.states - moved)).numpy()
        return response.inside(task) & (near[-1] if task.hold else near.any(0))

    @cached_property
    def _both(self) -> Response:
        """From the task's starts for an episode, and then under a load for as long again."""
        task, steps = self.model.task, self.steps
        loads = LOAD * np.outer(np.arange(2 * steps) >= steps, task.space.action_radius)
        starts = draw_starts(task, DRAWS, np.random.default_rng(0))
        return self.run(starts, 2 * steps if task.hold else steps, loads=loads)

    @property
    def _step(self) -> Response:
        return Response(self._both.states[: self.steps + 1], self._both.actions[: self.steps])

    @property
    def _tracked(self) -> list[str]:
        names = [*self.target, *self.tolerance] or self.model.task.space.states
        return list(dict.fromkeys(names))[:MOST]

    def _errors(self, response: Response, name: str) -> np.ndarray:
        """(T + 1, B). An angle's is continuous in time, and ends within half a turn."""
        space = self.model.task.space
        errors = response.states[..., space.index(name)] - self.target.get(name, 0.0)
        return errors - space.is_angle[space.index(name)] * math.tau * np.round(
            errors[-1] / math.tau
        )

    def _picture(self, response: Response) -> Picture:
        actions = self.model.task.space.actions[:MOST]
        figure, plots = panels([*self._tracked, *actions], time_unit(self.model))
        times = np.arange(len(response.states)) * (self.model.period or 1)
        for plot, name in zip(plots, self._tracked, strict=False):
            band(plot, times, self.target.get(name, 0.0) + self._errors(response, name))
            if name in self.target:
                mark(plot, self.target[name])
        for index, plot in enumerate(plots[len(self._tracked) :]):
            band(plot, times, response.actions[..., index])
        return Picture.of(figure)

    def step_response(self) -> Section:
        response, rows, findings = self._step, [], []
        times = np.arange(self.steps + 1) * (self.model.period or 1)
        for name in self.controller.setpoints.names:
            errors = np.median(self._errors(response, name), 1)
            size, late = -errors[0], errors[-math.ceil(LATE * len(errors)) :].mean()
            cells = ["–"] * 3
            # A response that never comes near has no rise time.
            if abs(size) > self.tolerance.get(name, 0) and (errors / size).max() > -0.1:
                info = control.step_info(
                    errors + size, times, final_output=size, SettlingTimeThreshold=SETTLED
                )
                cells = [shown(info[key]) for key in ("RiseTime", "SettlingTime", "Overshoot")]
            rows.append((name, shown(size), *cells, shown(late, 2)))
        if self.tolerance:
            share = self.arrived(response).mean()
            box = ", ".join(f"{name} ± {shown(x)}" for name, x in self.tolerance.items())
            text = f"It reaches its target ({box}) on {share:.0%} of the model's draws."
            findings.append(Finding("good" if share >= RELIABLE else "doubt", text))
        unit = "s" if self.model.period else "steps"
        header = (
            "State",
            "Step",
            f"Rise, {unit}",
            f"Settling to 5%, {unit}",
            "Overshoot, %",
            "Final error",
        )
        text = "From the task's start, on the model. The band holds nine in ten of its draws."
        blocks: list[Block] = [text, self._picture(response), *[Grid(header, rows)] * bool(rows)]
        return Section("Step response" if rows else "Response", blocks, findings)

    def load_response(self) -> Section:
        both, space = self._both, self.model.task.space
        response = Response(both.states[self.steps :], both.actions[self.steps :])
        sizes = zip(space.actions, space.action_radius, strict=True)
        added = ", ".join(f"{shown(LOAD * radius)} to {name}" for name, radius in sizes)
        rows = []
        for name in self._tracked:
            errors = np.median(self._errors(response, name), 1)
            late = errors[-math.ceil(LATE * len(errors)) :].mean()
            rows.append((name, shown(errors[np.abs(errors).argmax()], 2), shown(late, 2)))
        text = f"After that, a load adds {added}, unknown to the controller."
        grid = Grid(("State", "Largest error", "Final error"), rows)
        return Section("Load response", [text, self._picture(response), grid])

    def actuator_use(self) -> Section:
        space, actions, rows = self.model.task.space, self._step.actions, []
        for index, name in enumerate(space.actions):
            own, low, high = actions[..., index], space.low[index], space.high[index]
            limited = np.minimum(own - low, high - own) < 0.01 * (high - low)
            moves = np.abs(np.diff(own, axis=0, prepend=own[:1]))
            late = moves[-math.ceil(LATE * len(moves)) :].mean()
            used = " to ".join(shown(np.median(side)) for side in (own.min(0), own.max(0)))
            cells = f"{limited.mean():.0%}", shown(np.median(moves.max(0))), shown(late, 2)
            rows.append((name, f"{low:g} to {high:g}", used, *cells))
        header = "Action", "Limits", "Used", "At a limit", "Largest move", "Mean move at the end"
        text = "In the response from the start, with the sensors' noise. Moves are in one step."
        return Section("Actuator use", [text, Grid(header, rows)])
