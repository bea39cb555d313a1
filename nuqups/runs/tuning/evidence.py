"""What a run's trials say of a set of values, whatever the optimiser's model believes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

Line = dict[str, Any]
SAME = 1e-4  # relative: a notebook holds rounded values


def values_of(line: Line) -> dict[str, float]:
    prefix = "parameters/"
    return {key.removeprefix(prefix): x for key, x in line.items() if key.startswith(prefix)}


def trials_of(values: Mapping[str, float], lines: Sequence[Line]) -> list[Line]:
    """The lines of metrics of the trials that ran these values."""
    return [
        line
        for line in lines
        if all(math.isclose(line[f"parameters/{k}"], x, rel_tol=SAME) for k, x in values.items())
    ]


def objection(values: Mapping[str, float], lines: Sequence[Line]) -> str | None:
    """Why not to use them: one broken constraint is enough, as is failing in every trial."""
    own = trials_of(values, lines)
    for line in own:
        if "limit" in line:
            return f"trial {line['episode']} ran these values and broke {line['limit']}"
    if own and all("failure" in line for line in own):
        return f"trial {own[-1]['episode']} ran these values and failed"
    return None


def vouched(recommended: dict[str, Any], lines: Sequence[Line]) -> dict[str, Any]:
    """The recommendation, or if a trial speaks against it, the best trial that none does."""
    kept = [line for line in lines if not line.keys() & {"limit", "failure"} and _measured(line)]
    kept.sort(key=lambda line: -line["return"])
    best = next((line for line in kept if not objection(values_of(line), lines)), None)
    if best is None:
        return recommended | {"allowed": False}
    if objection(recommended["values"], lines):
        return recommended | {"values": values_of(best)}
    return recommended


def _measured(line: Line) -> bool:
    return all(x is not None for key, x in line.items() if key.startswith("constraints/"))
