"""`metrics.jsonl` and the TensorBoard events: views of the journal, rebuilt from it on opening."""

import io
import json
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams

from nuqups.runs.folder import write_atomically
from nuqups.runs.journal import Journal

METRICS, EVENTS = "metrics.jsonl", "events.out.tfevents"


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names, with lists as text."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        elif value is not None:
            flat[f"{prefix}{key}"] = str(value) if isinstance(value, list) else value
    return flat


def _records(summaries: Iterable[tuple[int, Summary]], *, first: bool = False) -> bytes:
    """Encoded here and now: a `SummaryWriter`'s thread would hide a full disk from us."""
    buffer, now = io.BytesIO(), time.time()
    events = [Event(wall_time=now, file_version="brain.Event:2")] if first else []
    events += [Event(wall_time=now, step=step, summary=summary) for step, summary in summaries]
    for event in events:
        RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _scalars(metrics: Mapping[str, Any]) -> tuple[int, Summary]:
    values = [
        Summary.Value(tag=name, simple_value=value)
        for name, value in metrics.items()
        if name != "episode" and isinstance(value, int | float)
    ]
    return metrics["episode"], Summary(value=values)


class Dashboard:
    def __init__(self, journal: Journal, history: list[dict[str, Any]]) -> None:
        self.folder = journal.folder
        write_atomically(self.folder / METRICS, "".join(json.dumps(m) + "\n" for m in history))
        # Rewriting the scalars leaves one curve however often the run was cut off.
        for stale in self.folder.glob(f"{EVENTS}.*.scalars"):
            stale.unlink()
        for figure in self.folder.glob(f"{EVENTS}.*.figure"):
            if figure.name > self._figure_name(len(history)):  # of a withdrawn episode
                figure.unlink()
        # A new name tells a running TensorBoard to read it from the start.
        self.events = self.folder / f"{EVENTS}.{time.time_ns()}.scalars"
        settings = hparams(flatten(journal.config), {"return": 0, "eval_return": 0})
        summaries = [*((0, summary) for summary in settings), *map(_scalars, history)]
        self.events.write_bytes(_records(summaries, first=True))

    def add(self, metrics: Mapping[str, Any]) -> None:
        line = json.dumps(metrics).encode() + b"\n"
        for path, data in (
            (self.folder / METRICS, line),
            (self.events, _records([_scalars(metrics)])),
        ):
            with path.open("ab") as file:
                file.write(data)

    def add_figure(self, name: str, png: bytes, episode: int) -> None:
        """Pictures are slow to draw again, so each has an event file of its own, which stays."""
        width, height = (int.from_bytes(png[at : at + 4]) for at in (16, 20))
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        summary = Summary(value=[Summary.Value(tag=name, image=image)])
        draft = self.folder / ".figure"  # TensorBoard reads any file with "tfevents" in its name
        write_atomically(draft, _records([(episode, summary)], first=True))
        draft.replace(self.folder / self._figure_name(episode))

    @staticmethod
    def _figure_name(episode: int) -> str:
        return f"{EVENTS}.{episode:010d}.figure"

    def has_figure(self, episode: int) -> bool:
        return (self.folder / self._figure_name(episode)).exists()
