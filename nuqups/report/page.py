"""The page: which parts a run gets, and the verdict that they add up to."""

import math
from importlib.resources import files
from pathlib import Path
from typing import get_args

import jinja2

from nuqups.errors import InputError, require
from nuqups.models.base import Model
from nuqups.policies.controller import Controller
from nuqups.problem.tuning import is_tuning
from nuqups.report import model_checks, record, stability
from nuqups.report.blocks import Finding, Level, Section
from nuqups.report.recovery import recovery
from nuqups.report.responses import Simulation
from nuqups.runs.build import process_settings
from nuqups.runs.evidence import Evidence
from nuqups.runs.folder import write_atomically
from nuqups.runs.journal import Journal
from nuqups.runs.models import load_model
from nuqups.runs.stored import stored_controller

REPORT = "report.html"
HEADLINES = {
    "bad": "Do not use this controller.",
    "doubt": "Use this controller only with care: see the points in bold.",
    "good": "Nothing here speaks against this controller.",
}


def write_report(folder: Path, out: Path | None = None, model: Model | None = None) -> Path:
    """It builds no agent and no environment, so it runs no code that the folder names."""
    journal = Journal(folder)
    require(journal.learned, f"{folder} has not learned from any episode yet")
    out = out or journal.folder / REPORT
    require(not out.is_dir(), f"{out} is a folder: name a file, such as {out / REPORT}")
    with process_settings({"threads": 1}, trust=False):
        sections = [*_sections(journal, model), record.trials(journal)]
    findings = [finding for section in sections for finding in section.findings]
    findings.sort(key=lambda finding: get_args(Level).index(finding.level))
    level = findings[0].level
    templates = jinja2.Environment(autoescape=True, trim_blocks=True)
    page = templates.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    count = journal.learned
    text = page.render(
        title=f"Report on {journal.folder.resolve().name}",
        subtitle=f"The recommendation after {count} episode{'s' * (count > 1)}",
        verdict={"level": level, "headline": HEADLINES[level], "findings": findings},
        sections=sections,
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(out, text)
    return out


def _sections(journal: Journal, own: Model | None) -> list[Section]:
    if is_tuning(journal.config["task"]):
        return [record.gains(journal)]
    evidence, controller = Evidence(journal), stored_controller(journal)
    use = record.use(evidence, controller)
    try:
        require(evidence.steps, "it kept no steps")
        parts = _on_the_model(journal, controller, own)
    except InputError as error:
        text = f"This run gives no model, and so no margins: {error}."
        parts = [Section("The model", [text], [Finding("doubt", text)])]
    return [use, *parts, *([record.coverage(evidence, controller)] if evidence.steps else [])]


def _on_the_model(journal: Journal, controller: Controller, own: Model | None) -> list[Section]:
    model, section = load_model(journal.folder, model=own), journal.config["task"]
    sizes = section.get("tolerance") or section.get("widths") or {}
    simulation = Simulation(model, controller, {k: x for k, x in sizes.items() if x < math.inf})
    checks = [model_checks.identified(model), model_checks.forecasts(journal, model, own)]
    law = controller.gains.law if controller.gains else "exact"
    if law == "none":
        text = "Your controller is far from linear, so there are no responses or margins for it."
        return [*checks, Section("The loop", [text], [Finding("doubt", text)])]
    if law == "linear copy":
        text = "The responses and margins are those of a linear copy of your controller."
        checks.append(Section("The loop", [text], [Finding("good", text)]))
    return [
        *checks,
        simulation.step_response(),
        *([simulation.load_response()] if model.task.hold else []),
        *stability.sections(model, controller),
        simulation.actuator_use(),
        *([recovery(simulation)] if simulation.tolerance else []),
    ]
