"""What a run shows while it works, and when it ends."""

import shlex
import time
from collections.abc import Mapping, Sequence
from typing import Any

from nuqups.agents.base import Forecast
from nuqups.runs.folder import command
from nuqups.runs.found import TASK_FILE, run_task
from nuqups.runs.loop import Run

SHOWN = {
    "return": "return {:.4g}",
    "failure": "FAILED ({})",
    "limit": "ENDED at the limit of {}",
    "model": "model: {}",
    "policy": "policy: {}",
    "gains": "gains: {}",
    "predicted_return": "next predicted {:.4g}",
    "predicted_return_low": "a return between {:.4g} and {predicted_return_high:.4g}",
    "failure_chance": "chance of a limit {:.1g}",
    "eval_return": "test return {:.4g}",
    "eval_success": "success {:.0%}",
    "eval_failures": "{} tests FAILED",
    "eval_limits": "{} tests ended at a limit",
    "cpu_seconds": "{:.1f} CPU s",
}
FINAL_TESTS = ("eval_return", "eval_failures", "eval_limits")
GAIN, NEGLIGIBLE = 0.05, 1e-3  # a return has gained if by this share of itself, plus this much
ADVICE = "Run more episodes, or see in `nuqups report` whether the model predicts."
LINE_PAUSE, FIGURE_PAUSE = 1.0, 15.0  # seconds; drawing a figure takes about as long as a search


def describe_line(metrics: Mapping[str, Any]) -> str:
    return ", ".join(
        form.format(metrics[k], **metrics)
        for k, form in SHOWN.items()
        if metrics.get(k) is not None
    )


def news(history: Sequence[Mapping[str, Any]]) -> list[str]:
    """What the last episode has added to the task, a line for each finding."""
    *earlier, last = (line.get("found", "").split("; ") for line in ({}, *history))
    known: list[str] = next((notes for notes in reversed(earlier) if any(notes)), [])
    return [f"  found: {note}" for note in last if note and note not in known]


def learned_nothing(history: Sequence[Mapping[str, Any]]) -> bool:
    """Whether the last test, or without one each later episode, is no better than blind pushes."""
    first, final = history[0], history[-1]
    if first.get("return") is None or "model" not in final or "policy" in final or "gains" in final:
        return False
    later = [final["eval_return"]] if "eval_return" in final else [m["return"] for m in history[1:]]
    least = first["return"] + GAIN * abs(first["return"]) + NEGLIGIBLE
    return bool(later) and all(value is None or value < least for value in later)


def draw_forecast(run: Run) -> None:
    """Put the newest forecast on the dashboard, unless it is there."""
    for number, arrays in run.journal.forecasts(newest=1).items():
        if not run.dashboard.has_figure(number):
            from nuqups.runs.forecast_figure import forecast_figure, png

            figure = forecast_figure(
                run_task(run.journal, number).space, {number: Forecast(**arrays)}
            )
            run.dashboard.add_figure("predicted_against_real", png(figure), number)


class Progress:
    """With `labelled`, each line names its run, since a sweep's jobs share one terminal."""

    def __init__(self, run: Run, episodes: int, *, quiet: bool, labelled: bool = False) -> None:
        self.run, self.episodes, self.quiet = run, episodes, quiet
        self.label = f"[{run.journal.folder.name}] " if labelled else ""
        self.last_line = self.last_figure = time.monotonic()
        self.idle = True

    def say(self, text: str) -> None:
        if not self.quiet:
            print(f"{self.label}{text}\n", end="", flush=True)  # one write, so lines never mix

    def show(self, metrics: Mapping[str, Any]) -> None:
        now, number, self.idle = time.monotonic(), metrics["episode"], False
        tested = "eval_return" in metrics or "failure" in metrics
        notable = number <= 20 or number == self.episodes or tested
        if notable or now > self.last_line + LINE_PAUSE:
            self.say(f"episode {number}/{self.episodes}: {describe_line(metrics)}")
            self.last_line = now
            for line in news(self.run.history[:number]) if "found" in metrics else ():
                self.say(line)
        if now > self.last_figure + FIGURE_PAUSE:
            draw_forecast(self.run)
            self.last_figure = now

    def summarise(self) -> None:
        draw_forecast(self.run)
        final, folder = self.run.history[-1], self.run.journal.folder
        tests = describe_line({k: v for k, v in final.items() if k in FINAL_TESTS})
        tested = f" {tests[0].upper()}{tests[1:]}." if tests else ""
        failures = sum("failure" in line for line in self.run.history)
        limited = sum("limit" in line for line in self.run.history)
        mishaps = f", {failures} failed" if failures else ""
        mishaps += f", {limited} ended at a limit" if limited else ""
        stuck = learned_nothing(self.run.history)
        verb = "Learned nothing yet" if stuck else "Already learned" if self.idle else "Learned"
        self.say(
            f"{verb} from {final['episode']} "
            f"episode{'s' * (final['episode'] != 1)} "
            f"({final['env_steps']} steps{mishaps}) "
            f"in {final['cpu_seconds']:.1f} CPU s.{tested}"
        )
        if stuck:
            self.say(f"  It does no better than its first episode. {final.get('advice', ADVICE)}")
        if "found" in final:
            self.say(f"  task:     {folder / TASK_FILE}")
        if not self.label:
            self.say(
                f"  policy:   nuqups.load_policy({str(folder)!r})\n"
                f"  pictures: {command('plot', folder)}\n"
                f"  curves:   tensorboard --logdir {shlex.quote(str(folder))}"
            )
