"""`metrics.jsonl` and the TensorBoard events: views of the journal, mended from it on opening."""

import json
from collections.abc import Mapping
from typing import Any

from nuqups.runs.events import EventFile
from nuqups.runs.folder import write_atomically
from nuqups.runs.journal import Journal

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
        self.lines = journal.folder / METRICS
        write_atomically(self.lines, "".join(json.dumps(m) + "\n" for m in history))
        self.events = EventFile(journal.folder, flatten(journal.config), history)

    def add(self, metrics: Mapping[str, Any]) -> None:
        with self.lines.open("ab") as file:
            file.write(json.dumps(metrics).encode() + b"\n")
        self.events.add_scalars(metrics)

    def add_figure(self, name: str, png: bytes, episode: int) -> None:
        self.events.add_figure(name, png, episode)

    def has_figure(self, episode: int) -> bool:
        return episode in self.events.figures
