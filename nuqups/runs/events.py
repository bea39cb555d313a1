"""A run's TensorBoard events, written so that a TensorBoard that is already running follows.

Its Python loader reads a folder's files in the order of their names, never goes back, and stalls
for good if the file that it has reached is deleted. So a run appends to one file. When what that
holds is no longer true, a new file says so with `SessionLog.START`, and the old one is emptied.
"""

import contextlib
import io
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import metadata
from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData
from tensorboard.summary.writer.record_writer import RecordWriter

from nuqups.runs.folder import write_atomically

OURS = re.compile(r"events\.out\.tfevents\.(\d+)\.(run|scalars|figure)")  # 0.1.0 wrote the last two
HEAD, TAIL = 12, 4  # bytes around a record's content: its length with a checksum, and a checksum


class EventFile:
    """Brings the folder's events into line with `history`. Each keeps its wall time."""

    def __init__(
        self, folder: Path, settings: Mapping[str, Any], history: Sequence[Mapping[str, Any]]
    ) -> None:
        paths = sorted(path for path in folder.iterdir() if OURS.fullmatch(path.name))
        found = {path: b"" if path.is_symlink() else path.read_bytes() for path in paths}
        content, self.figures = _revise(list(found.values()), settings, history)
        filled = [path for path in paths if found[path] or path.is_symlink()]
        if filled and filled == paths[-1:] and _can_append(paths[-1], found[paths[-1]], content):
            self.path = paths[-1]
            self._append(content[len(found[self.path]) :])
            return
        # The name must sort last, even if another machine's clock ran ahead of ours.
        number = max([time.time_ns(), *(int(path.name.split(".")[3]) + 1 for path in paths)])
        self.path = folder / f"events.out.tfevents.{number}.run"
        _replace(self.path, content)
        for path in filled:
            _replace(path, b"")

    def add_scalars(self, metrics: Mapping[str, Any]) -> None:
        self._append(_record(_scalars(metrics)))

    def add_figure(self, name: str, png: bytes, episode: int) -> None:
        width, height = (int.from_bytes(png[at : at + 4]) for at in (16, 20))
        image = Summary.Image(height=height, width=width, colorspace=4, encoded_image_string=png)
        summary = Summary(value=[Summary.Value(tag=name, image=image)])
        self._append(_record(Event(step=episode, summary=summary)))
        self.figures.add(episode)

    def _append(self, records: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(records)


def _revise(
    files: Sequence[bytes], settings: Mapping[str, Any], history: Sequence[Mapping[str, Any]]
) -> tuple[bytes, set[int]]:
    """All the records that the run should have, and the episodes that have a figure among them."""
    known, figures = {}, {}
    for event, record in (pair for content in files for pair in _read(content)):
        if any(value.HasField("image") for value in event.summary.value):
            figures[event.step] = record
        else:
            event.ClearField("wall_time")
            known[event.SerializeToString()] = record

    start = SessionLog(status=SessionLog.START)
    opening = [Event(file_version="brain.Event:2"), Event(session_log=start), _hparams(settings)]
    records = [known.get(event.SerializeToString()) or _record(event) for event in opening]
    drawn = set()
    for event in map(_scalars, history):
        old = known.get(event.SerializeToString())
        records.append(old or _record(event))
        if old and event.step in figures:  # otherwise it shows an episode that was withdrawn
            records.append(figures[event.step])
            drawn.add(event.step)
    return b"".join(records), drawn


def _can_append(path: Path, old: bytes, content: bytes) -> bool:
    linked = path.is_symlink() or path.stat().st_nlink > 1
    return not linked and content.startswith(old)


def _replace(path: Path, content: bytes) -> None:
    draft = path.with_name(".events")  # TensorBoard reads any file with "tfevents" in its name
    write_atomically(draft, content)
    draft.replace(path)


def _read(content: bytes) -> Iterator[tuple[Event, bytes]]:
    """Each event with its record, up to any that a crash cut short."""
    start = 0
    with contextlib.suppress(DecodeError):
        while True:
            end = start + HEAD + int.from_bytes(content[start : start + 8], "little") + TAIL
            if end > len(content):
                return
            yield Event.FromString(content[start + HEAD : end - TAIL]), content[start:end]
            start = end


def _record(event: Event) -> bytes:
    """Encoded here and now: a `SummaryWriter`'s thread would hide a full disk from us."""
    event.wall_time, buffer = time.time(), io.BytesIO()
    RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


def _scalars(metrics: Mapping[str, Any]) -> Event:
    values = [
        Summary.Value(tag=name, simple_value=value)
        for name, value in metrics.items()
        if name != "episode" and isinstance(value, int | float)
    ]
    return Event(step=metrics["episode"], summary=Summary(value=values))


def _hparams(settings: Mapping[str, Any]) -> Event:
    """No experiment summary: the first that TensorBoard finds fixes all runs' columns."""
    data = HParamsPluginData(version=metadata.PLUGIN_DATA_VERSION)
    for name, value in settings.items():
        entry = data.session_start_info.hparams[name]
        if isinstance(value, bool):
            entry.bool_value = value
        elif isinstance(value, int | float) and math.isfinite(value):  # the page is sent as JSON
            entry.number_value = value
        else:
            entry.string_value = str(value)
    content = data.SerializeToString(deterministic=True)
    plugin = SummaryMetadata.PluginData(plugin_name=metadata.PLUGIN_NAME, content=content)
    tag, about = metadata.SESSION_START_INFO_TAG, SummaryMetadata(plugin_data=plugin)
    return Event(summary=Summary(value=[Summary.Value(tag=tag, metadata=about)]))
