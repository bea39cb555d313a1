"""What a run shows while it works, and when it ends."""

import shlex
import time
from collections.abc import Mapping
from typing import Any

from nuqups.runs.loop import Run

SHOWN = {
    "return": "return {:.4g}",
    "predicted_return": "next predicted {:.4g}",
    "eval_return": "test return {:.4g}",
    "eval_success": "success {:.0%}",
    "cpu_seconds": "{:.1f} CPU s",
    "failure": "FAILED ({})",
}
LINE_PAUSE, FIGURE_PAUSE = 1.0, 15.0  # seconds; drawing a figure takes about as long as a search


class Progress:
    def __init__(self, run: Run, episodes: int, *, quiet: bool) -> None:
        self.run, self.episodes, self.quiet = run, episodes, quiet
        self.last_line = self.last_figure = time.monotonic()

    def say(self, text: str) -> None:
        if not self.quiet:
            print(text, flush=True)

    def show(self, metrics: Mapping[str, Any]) -> None:
        now, number = time.monotonic(), metrics["episode"]
        last = number >= self.episodes
        if last or number <= 20 or "eval_return" in metrics or now > self.last_line + LINE_PAUSE:
            parts = [
                form.format(metrics[k]) for k, form in SHOWN.items() if metrics.get(k) is not None
            ]
            self.say(f"episode {number}/{self.episodes}: " + ", ".join(parts))
            self.last_line = now
        forecast = self.run.agent.forecast
        if forecast is not None and (last or now > self.last_figure + FIGURE_PAUSE):
            from nuqups.report.forecast import forecast_figure, pixels

            figure = forecast_figure(self.run.task.space, forecast)
            self.run.dashboard.add_image("predicted_against_real", pixels(figure), number)
            self.last_figure = now

    def summarise(self) -> None:
        final, folder = self.run.history[-1], str(self.run.journal.folder)
        tested = f" Test return {final['eval_return']:.4g}." if "eval_return" in final else ""
        self.say(
            f"Learned from {final['episode']} episodes ({final['env_steps']} steps) "
            f"in {final['cpu_seconds']:.1f} CPU s.{tested}\n"
            f"  policy: nuqups.load_policy({folder!r})\n"
            f"  curves: tensorboard --logdir {shlex.quote(folder)}"
        )
