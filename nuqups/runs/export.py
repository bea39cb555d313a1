"""`nuqups export`."""

from pathlib import Path

from nuqups.exports.c_header import c_header
from nuqups.problem.tuning import is_tuning
from nuqups.runs.folder import subfolder, write_atomically
from nuqups.runs.journal import Journal
from nuqups.runs.stored import load_policy
from nuqups.runs.tuning.stored import export_parameters


def export_run(
    folder: Path, out: Path | None = None, episode: int | None = None, name: str = "nuqups"
) -> list[Path]:
    """Both forms into the folder `out`, or the one form that its suffix names."""
    if is_tuning(Journal(folder).config["task"]):
        return export_parameters(folder, out, episode, name)
    controller, out = load_policy(folder, episode), out or subfolder(folder.expanduser(), "export")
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
