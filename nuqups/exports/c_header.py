"""A C99 header that needs only standard headers, allocates nothing, and compiles as C++ too."""

import re
from collections.abc import Iterable
from string import Template

import numpy as np

from nuqups.agents.base import Trial
from nuqups.errors import require
from nuqups.exports import c_templates
from nuqups.exports.c_code import Code, table
from nuqups.exports.traces import single_limits, trace, trace_trial
from nuqups.policies.controller import Controller
from nuqups.policies.guard import PATIENCE, Watch
from nuqups.policies.step import DROPOUT, Memory


def c_header(controller: Controller, name: str = "nuqups") -> str:
    """`name` starts every identifier."""
    require(re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name), f"{name!r} is not a name in C")
    return _header(controller, Code(), name, trial="")


def trial_header(trial: Trial, steps: int) -> str:
    """The header of a trial's controller, with a function for the trial too."""
    code, tables, rows = Code(), trial.tables, []
    for key, own in tables.items():
        last = len(own) - len(trial.rows(0)[key])
        row = f"${{name}}_{key} + {own[0].size} * (step < {last} ? step : {last})"
        rows.append(f"  const ${{name}}_real *{key} = {row};\n  (void){key};")
    text = Template(c_templates.TRIAL).safe_substitute(
        steps=steps,
        watch=sum(Watch.sizes(trial.controller.space)),
        patience=PATIENCE,
        tables="\n".join(table(f"${{name}}_{key}", own) for key, own in tables.items()),
        rows="\n".join(rows),
        trial_body=code.body(trace_trial(trial)),
    )
    return _header(trial.controller, code, "nuqups", text)


def _header(controller: Controller, code: Code, name: str, trial: str) -> str:
    space, commands, window = controller.space, controller.setpoints, controller.window
    low, high = np.array(space.low, float), np.array(space.high, float)
    places = Memory(*np.cumsum([0, *controller.step.sizes])[:-1])

    def limits(*pair: np.ndarray) -> str:
        sides = zip(("low", "high"), pair, strict=True)
        return "\n".join(table(f"${{name}}_{side}", values) for side, values in sides)

    body = code.body(trace(controller))
    text = Template(c_templates.HEADER).safe_substitute(
        kind=controller.policy.kind,
        observations=_comment(space.observations),
        actions=_comment(space.actions),
        setpoints=_comment(commands.names) or "none",
        D=len(space.observations),
        F=len(space.actions),
        S=len(commands.names),
        H=window.preview,
        ahead=max(window.preview * len(commands.names), 1),  # C has no empty arrays
        M=0 if window.plain else sum(controller.step.sizes),
        slots=sum(controller.step.sizes),
        acted=places.acted,
        last=places.action,
        dropout=DROPOUT,
        limits=limits(low, high),
        single_limits=limits(*single_limits(low, high)),
        rest=table("${name}_rest", controller.rest),
        fault=table("${name}_fault", controller.fault),
        command=table("${name}_setpoint", np.array(commands.default or [0.0])),
        tables="\n".join(code.tables),
        body=body,
        trial=trial,
    )
    return Template(text).substitute(name=name, NAME=name.upper())


def _comment(names: Iterable[str]) -> str:
    """Names that cannot end the comment that they stand in."""
    return ", ".join(re.sub(r"[^A-Za-z0-9_ .()\[\]-]", "_", str(name)) for name in names)
