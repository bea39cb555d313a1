"""`nuqups export`."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from nuqups.errors import InputError
from nuqups.exports.c_header import c_header
from nuqups.logs.timing import rate
from nuqups.policies.controller import Controller
from nuqups.policies.table import Table
from nuqups.problem.tuning import is_tuning
from nuqups.runs.evidence import Evidence
from nuqups.runs.folder import subfolder, write_atomically
from nuqups.runs.journal import Journal
from nuqups.runs.stored import stored_controller
from nuqups.runs.tuning.stored import export_parameters, load_parameters


def export_run(
    folder: Path,
    out: Path | None,
    episode: int | None,
    name: str,
    force: bool,
    say: Callable[[str], object],
) -> list[Path]:
    """Both forms into the folder `out`, or the one form that its suffix names."""
    journal = Journal(folder)
    if is_tuning(journal.config["task"]):
        values = journal.policy(episode)["values"] if force else load_parameters(folder, episode)
        return export_parameters(values, out or subfolder(journal.folder, "export"), name)
    controller, number = stored_controller(journal, episode), journal.update_after(episode)
    evidence = Evidence(journal)
    if (reason := evidence.objection(number)) and not force:
        good = evidence.last_good(number)
        sequel = f"The last good one is episode={good}" if good else "No earlier one is good"
        raise InputError(
            f"the policy after episode {number} is not exported: {reason}. {sequel}; "
            "--force exports this one all the same"
        )
    out = out or subfolder(journal.folder, "export")
    if controller.gains:
        paths = export_parameters(controller.gains.values, out, name)
    else:
        paths = _export_policy(controller, out, name)
    facts = operating_facts(evidence, controller, number) | ({"FORCED": reason} if reason else {})
    facts["Size"] = ", ".join(f"{path.name} {path.stat().st_size / 1e3:,.0f} KB" for path in paths)
    if isinstance(controller.policy, Table):
        nodes, floats = math.prod(controller.policy.counts), controller.policy.length
        facts["Table"] = (
            f"{nodes:,} nodes, in {4 * floats / 1e3:,.0f} KB of float; search.table_nodes caps it"
        )
    say("\n".join(f"{topic}: {text}" for topic, text in facts.items()))
    return paths


def _export_policy(controller: Controller, out: Path, name: str) -> list[Path]:
    paths = [out] if out.suffix in (".h", ".onnx") else [out / "policy.h", out / "policy.onnx"]
    for path in paths:
        content: str | bytes
        if path.suffix == ".h":
            content = c_header(controller, str(name))
        else:
            from nuqups.exports.onnx_model import onnx_model

            content = onnx_model(controller)
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    return paths


def operating_facts(evidence: Evidence, controller: Controller, number: int) -> dict[str, str]:
    """What an engineer must know before the policy after episode `number` runs a machine."""
    space, period = controller.space, evidence.journal.period
    unknown = "unknown, so call it at the rate of the trials; task.dt would state it"
    covered = "not kept, since this agent learns from returns alone"
    if steps := [pair for n, pair in evidence.steps.items() if n <= number]:
        seen, applied = (np.concatenate(part) for part in zip(*steps, strict=True))
        covered = f"{_ranges(space.observations, seen)}; with {_ranges(space.actions, applied)}"
    faults = zip(space.actions, controller.fault, strict=True)
    facts = {
        "Period": rate(period) if period else unknown,
        "Trials covered": covered,
        "Fault action": ", ".join(f"{name} = {value:.4g}" for name, value in faults),
    }
    if controller.gains:  # what a sensor's failure does is up to the firmware
        del facts["Fault action"]
        facts = {"Gains": evidence.lines[number - 1].get("gains", "none yet")} | facts
    if (chance := evidence.lines[number - 1].get("failure_chance")) is not None:
        shown = f"{chance:.0%}" if chance >= 0.01 else "under 1%"
        facts["Chance of passing a limit"] = f"{shown}, by the model"
    return facts


def _ranges(names: Iterable[str], values: np.ndarray) -> str:
    values = values * (np.abs(values) > 1e-9 * np.ptp(values, axis=0)) + 0.0  # rounding is no range
    spans = zip(names, values.min(0), values.max(0), strict=True)
    return ", ".join(f"{name} {low:.4g} to {high:.4g}" for name, low, high in spans)
