"""The parts that need no model: what was run, and what came of it."""

import numpy as np

from nuqups.plots.curves import learning_figure
from nuqups.plots.tuning import tuning_figure
from nuqups.policies.controller import Controller
from nuqups.report.blocks import Block, Finding, Grid, Picture, Section, shown
from nuqups.report.panels import MOST, panels
from nuqups.runs.evidence import Evidence, Line, failed
from nuqups.runs.export import operating_facts
from nuqups.runs.journal import Journal
from nuqups.runs.tuning import evidence as tuning

MOST_ROWS, MOST_DRAWN, MOST_POINTS = 200, 8, 2000


def use(evidence: Evidence, controller: Controller) -> Section:
    number = len(evidence.lines)
    last, trials = evidence.lines[-1], evidence.trials(number)
    findings = []
    if reason := evidence.objection(number):
        good = evidence.last_good(number)
        sequel = f" The last good one is that after episode {good}." if good else ""
        findings.append(
            Finding("bad", f"The evidence speaks against this policy: {reason}.{sequel}")
        )
    elif not evidence.has_worked(number):
        findings.append(Finding("doubt", "The record shows no trial or test that it has lasted."))
    elif "policy" in last:
        findings.append(Finding("good", "It is a copy of your own controller."))
    if trials:
        lasted = sum(not failed(line) for line in trials)
        text = f"It has run in {len(trials)} of the trials, and lasted in {lasted}."
        findings.append(Finding("good" if lasted == len(trials) else "doubt", text))
    if last.get("eval_return") is not None:
        text = f"In tests it earned {shown(last['eval_return'])}"
        share = last.get("eval_success", 1.0)
        text += f", and {share:.0%} succeeded" if "eval_success" in last else ""
        findings.append(Finding("good" if share > 0.9 else "doubt", f"{text}."))
    facts = operating_facts(evidence, controller, number)
    return Section("Using it", [Grid((), list(facts.items()))], findings)


def gains(journal: Journal) -> Section:
    """Of a run that tunes parameters by their scores alone."""
    lines, stored = journal.metrics(), journal.policy()
    values, own = stored["values"], tuning.trials_of(stored["values"], lines)
    if not stored["allowed"]:
        finding = Finding("bad", "No trial has worked and kept every constraint yet.")
    elif reason := tuning.objection(values, lines):
        finding = Finding("bad", f"The evidence speaks against these values: {reason}.")
    elif not own:
        finding = Finding("doubt", "These values are an estimate: no trial has run exactly them.")
    else:
        earned = [line["return"] for line in own if line["return"] is not None]
        text = f"These values kept every constraint, and earned {shown(float(np.mean(earned)))}"
        finding = Finding("good", f"{text}; the first trial earned {shown(lines[0]['return'])}.")
    first = tuning.values_of(lines[0])
    rows = [(name, shown(value, 5), shown(first[name], 5)) for name, value in values.items()]
    scope = Finding("good", "Scores alone give no model, and so no margins.")
    grid = Grid(("Parameter", "Recommended", "First trial"), rows)
    return Section("The values", [grid, Picture.of(tuning_figure(lines))], [finding, scope])


def trials(journal: Journal) -> Section:
    lines, origins = journal.metrics(), journal.origins()
    extra = [key for key in lines[-1] if key.startswith(("parameters/", "constraints/"))][:MOST]
    columns = {"return": "Return", "expected_return": "Expected", "eval_return": "Test after it"}
    columns = {key: label for key, label in columns.items() if any(key in line for line in lines)}
    columns |= {key: key.partition("/")[2] for key in extra}
    rows = [
        (
            str(line["episode"]),
            origins[line["episode"]].source if line["episode"] in origins else "simulated",
            *(shown(line.get(key), 4) for key in columns),
            _outcome(line),
        )
        for line in lines[-MOST_ROWS:]
    ]
    blocks: list[Block] = [Grid(("Episode", "From", *columns.values(), "Outcome"), rows)]
    if len(lines) > MOST_ROWS:
        blocks.insert(0, f"The table has the last {MOST_ROWS} of {len(lines)}.")
    if len(lines) > MOST_DRAWN and not extra:
        blocks.insert(0, Picture.of(learning_figure(lines)))
    return Section("Each trial", blocks)


def _outcome(line: Line) -> str:
    if "failure" in line:
        return f"failed: {line['failure']}"
    return f"past the limit of {line['limit']}" if "limit" in line else "lasted"


def coverage(evidence: Evidence, controller: Controller) -> Section:
    """The real signals, and how hard they worked the actuators."""
    space, steps = controller.space, dict(list(evidence.steps.items())[-MOST_DRAWN:])
    names = [*space.observations[:MOST], *space.actions[:MOST]]
    period = evidence.journal.period
    figure, plots = panels(names, "seconds" if period else "steps")
    for number, (seen, actions) in steps.items():
        columns = [*seen.T[:MOST], *actions.T[:MOST]]
        for plot, values in zip(plots, columns, strict=True):
            kept = np.arange(0, len(values), 1 + len(values) // MOST_POINTS)
            plot.plot(kept * (period or 1), values[kept], lw=1, label=str(number))
    plots[0].legend(fontsize=7, ncols=4, frameon=False, handlelength=1)
    findings = []
    states = space.state(np.concatenate([seen for seen, _ in evidence.steps.values()]))
    commands = controller.setpoints
    for name, low, high in zip(commands.names, commands.low, commands.high, strict=True):
        values, slack = states[:, space.index(name)], (high - low) / 10
        if values.min() > low + slack or values.max() < high - slack:
            text = (
                f"Trials took {name} from {shown(values.min())} to {shown(values.max())}, which "
                f"leaves out part of its set-points, {low:g} to {high:g}."
            )
            findings.append(Finding("doubt", text))
    text = "The latest episodes, by number. Away from them the model can only guess."
    return Section("What trials have covered", [text, Picture.of(figure)], findings)
