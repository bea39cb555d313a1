"""`task.reference` from a file. A run stores the values, and never needs the file again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nuqups.errors import require
from nuqups.logs.headers import Layout
from nuqups.logs.text import Text
from nuqups.problem.schema import parse_task


def stored_reference(section: Mapping[str, Any]) -> dict[str, Any]:
    """The setting that takes the place of a path. The file has a column for each set-point."""
    if not isinstance(section.get("reference"), str | Path):
        return {}
    path = Path(section["reference"]).expanduser()
    require(path.is_file(), f"task.reference: there is no file {path}")
    settings = parse_task({key: section.get(key) for key in ("setpoints", "angles")})
    require(settings.setpoints, "task.reference needs task.setpoints")
    names = list(settings.setpoints or ())
    table = Text(path).table(Layout(names, angular=settings.angles or (), episodic=False))
    for row, column in np.argwhere(np.isnan(table.stacked(names)))[:1]:
        raise table.lacks_number(names[column], row)
    return {"reference": {name: table.columns[name].tolist() for name in names}}
