"""What `ask` hands to a rig: the same trial as JSON, as C, and as tables."""

import csv
import io
import json
from collections.abc import Sequence

from nuqups.agents.base import Trial
from nuqups.exports.c_header import c_header
from nuqups.runs.logs.past_trials import parameter_names
from nuqups.runs.trials import EXCITATION, HEADER, PARAMETERS, TRIAL


def trial_files(trial: Trial, number: int, steps: int) -> dict[str, str]:
    controller, excitation = trial.controller, trial.excitation
    policy, added = controller.policy, None if excitation is None else excitation.tolist()
    weights = {name: part.tolist() for name, part in policy.unpack(controller.parameters).items()}
    record = {"trial": number, "steps": steps, **controller.to_dict()}
    files = {
        TRIAL: json.dumps(record | {"weights": weights, "excitation": added}, indent=1),
        HEADER: c_header(controller, trial_steps=steps, excitation=excitation),
        PARAMETERS: _csv(parameter_names(policy), [controller.parameters.tolist()]),
    }
    if added is not None:
        # A fixed first word keeps a spreadsheet from taking a name for a formula.
        files[EXCITATION] = _csv([f"add_to_{name}" for name in policy.space.actions], added)
    return files


def _csv(header: Sequence[str], rows: Sequence[Sequence[float]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue()
