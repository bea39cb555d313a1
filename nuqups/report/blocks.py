"""What a report is made of. Everything in them is plain text, which the page escapes."""

import base64
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import matplotlib
from matplotlib.figure import Figure

from nuqups.runs.forecast_figure import encoded

Level = Literal["bad", "doubt", "good"]


@dataclass(frozen=True)
class Finding:
    """One sentence of the verdict."""

    level: Level
    text: str


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    kind = "grid"


@dataclass(frozen=True)
class Formula:
    text: str
    kind = "formula"


@dataclass(frozen=True)
class Picture:
    data: str  # an SVG file in base 64: as an image, it can run and fetch nothing
    kind = "picture"

    @classmethod
    def of(cls, figure: Figure) -> "Picture":
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text
            return cls(base64.b64encode(encoded(figure, "svg")).decode())


Block = str | Grid | Formula | Picture  # text is a paragraph


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    findings: Sequence[Finding] = field(default_factory=tuple)


def shown(value: float | None, digits: int = 3) -> str:
    if value is None or value != value:
        return "–"
    return "unlimited" if abs(value) == float("inf") else f"{float(f'{value:.{digits}g}') + 0:g}"
