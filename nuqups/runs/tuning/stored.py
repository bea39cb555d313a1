"""Reading and exporting a run's parameters."""

from dataclasses import dataclass
from pathlib import Path

from nuqups.errors import InputError, require
from nuqups.exports.parameters import SUFFIXES, parameter_file
from nuqups.problem.tuning import is_tuning
from nuqups.runs.folder import write_atomically
from nuqups.runs.journal import Journal
from nuqups.runs.tuning.evidence import objection, vouched


@dataclass(frozen=True)
class TuningTrial:
    """What `ask` gives for a task that is only `parameters`."""

    number: int
    folder: Path
    parameters: dict[str, float]


def load_parameters(run_dir: str | Path, episode: int | None = None) -> dict[str, float]:
    """The recommended values of a run's `task.parameters`, or the gains of its `policy=pid`.

    Args:
        run_dir: The run folder.
        episode: The recommendation after this trial; by default the last.

    Example:
        >>> nuqups.load_parameters("runs/gains")["kp"]
    """
    journal = Journal(run_dir)
    stored, lines = journal.policy(episode), journal.metrics()
    if "gains" in stored:
        return stored["gains"]["values"]
    require(is_tuning(journal.config["task"]), f"{run_dir} holds a policy: use load_policy")
    require(stored["allowed"], f"no trial in {run_dir} has worked and kept every constraint yet")
    if reason := objection(stored["values"], lines):
        other = vouched(stored, lines)
        sequel = f". The best that no trial speaks against: {other['values']}" * other["allowed"]
        raise InputError(f"{run_dir}: {reason}{sequel}")
    return stored["values"]


def export_parameters(values: dict[str, float], out: Path, name: str) -> list[Path]:
    """All forms into the folder `out`, or the one form that its suffix names."""
    require(out.suffix != ".onnx", f"parameters are no network: export them as one of {SUFFIXES}")
    paths = [out] if out.suffix in SUFFIXES else [out / f"parameters{s}" for s in SUFFIXES]
    texts = [parameter_file(values, path.suffix, str(name)) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    return paths
