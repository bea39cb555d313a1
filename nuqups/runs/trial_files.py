"""What `ask` hands to a rig: the same trial as JSON, as C, and as tables."""

import csv
import io
import json
import math
from collections.abc import Sequence
from typing import Any

from nuqups.agents.base import Trial
from nuqups.exports.c_header import trial_header
from nuqups.exports.parameters import parameter_file
from nuqups.logs.past_trials import parameter_names
from nuqups.problem.space import NO_LIMIT
from nuqups.runs.trials import COMMANDS, EXCITATION, HEADER, PARAMETERS, PARAMETERS_HEADER, TRIAL


def trial_files(trial: Trial, number: int, steps: int) -> dict[str, str]:
    controller, policy = trial.controller, trial.controller.policy
    weights = {name: part.tolist() for name, part in policy.unpack(controller.parameters).items()}
    record = {"trial": number, "steps": steps, **trial.to_dict(), "weights": weights}
    added = None if trial.excitation is None else trial.excitation.tolist()
    files = {
        TRIAL: json.dumps(_finite(record), indent=1, allow_nan=False),
        HEADER: trial_header(trial, steps),
        PARAMETERS: _csv(parameter_names(policy), [controller.parameters.tolist()]),
    }
    if added is not None:
        # A fixed first word keeps a spreadsheet from taking a name for a formula.
        files[EXCITATION] = _csv([f"add_to_{name}" for name in policy.space.actions], added)
    if names := controller.setpoints.names:
        files[COMMANDS] = _csv([f"setpoint_{n}" for n in names], trial.commanded(steps).tolist())
    if gains := controller.gains:
        files[PARAMETERS] = parameter_file(gains.values, ".csv")
        files[PARAMETERS_HEADER] = parameter_file(gains.values, ".h")
        if gains.law != "exact":  # the rig has the true law, and this would only be like it
            del files[HEADER]
    return files


def _finite(value: Any) -> Any:
    """JSON has no infinity. A `Space` reads what stands for it as no limit."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return math.copysign(NO_LIMIT, value) if value in (math.inf, -math.inf) else value


def _csv(header: Sequence[str], rows: Sequence[Sequence[float]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
