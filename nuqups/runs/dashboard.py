"""`metrics.jsonl` and the TensorBoard events: views of the journal, rebuilt from it on opening."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from nuqups.runs.journal import Journal, write_atomically

METRICS = "metrics.jsonl"


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names, with lists as text."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = str(value) if isinstance(value, list) else value
    return flat


class Dashboard:
    def __init__(self, journal: Journal, history: list[dict[str, Any]]) -> None:
        self.folder = journal.folder
        write_atomically(self.folder / METRICS, "".join(json.dumps(m) + "\n" for m in history))
        # Rewriting the scalars leaves one curve however often the run was cut off.
        for stale in self.folder.glob("events.out.tfevents.*.scalars"):
            stale.unlink()
        self.writer = SummaryWriter(str(self.folder), filename_suffix=".scalars", max_queue=1000)
        assert self.writer.file_writer is not None
        for summary in hparams(flatten(journal.config), {"return": 0, "eval_return": 0}):
            self.writer.file_writer.add_summary(summary)
        for metrics in history:
            self._plot(metrics)

    def _plot(self, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            if name != "episode" and isinstance(value, int | float):
                self.writer.add_scalar(name, value, metrics["episode"])

    def add(self, metrics: Mapping[str, Any]) -> None:
        with (self.folder / METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
        self._plot(metrics)
        self.writer.flush()

    def add_image(self, name: str, image: np.ndarray, episode: int) -> None:
        """Pictures cannot be rebuilt from the journal, so they have event files of their own."""
        with SummaryWriter(str(self.folder), filename_suffix=".figures") as writer:
            writer.add_image(name, image, episode, dataformats="HWC")

    def close(self) -> None:
        self.writer.close()
