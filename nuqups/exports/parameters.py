"""Tuned parameters as CSV, JSON and C."""

import csv
import io
import json
import re
from collections.abc import Mapping

from nuqups.errors import require

SUFFIXES = (".csv", ".json", ".h")


def parameter_file(values: Mapping[str, float], suffix: str, prefix: str = "nuqups") -> str:
    if suffix == ".json":
        return json.dumps(values, indent=1) + "\n"
    if suffix == ".h":
        return _header(values, prefix)
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([list(values), list(values.values())])
    return text.getvalue()


def _header(values: Mapping[str, float], prefix: str) -> str:
    valid = re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", prefix)
    require(valid, f"name must be a C identifier, not {prefix!r}")
    guard = f"{prefix}_parameters_h".upper()
    lines, taken = [f"#ifndef {guard}", f"#define {guard}"], {guard}
    for place, (name, value) in enumerate(values.items(), 1):
        macro = re.sub(r"[^A-Za-z0-9]", "_", f"{prefix}_{name}").upper()
        while macro in taken:  # as for Kp and kp
            macro += f"_{place}"
        taken.add(macro)
        lines.append(f"#define {macro} ({value if isinstance(value, int) else float(value)!r})")
    return "\n".join(["/* Parameters tuned by nuqups. */", *lines, "#endif", ""])
