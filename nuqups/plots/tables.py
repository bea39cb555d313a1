"""Rows of cells as Markdown, CSV or LaTeX. Text stays text in each."""

import csv
import io
import math
from collections.abc import Sequence

Rows = Sequence[Sequence[str]]  # the first is the header
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row, either would belong to the line break
    "*": "{*}",
    "±": r"$\pm$",
    "−": "$-$",
}


def markdown(rows: Rows) -> str:
    escaped = [
        ["".join(f"\\{c}" if c in "\\|<[`*" else c for c in _printable(cell)) for cell in row]
        for row in rows
    ]
    widths = [max(map(len, column)) for column in zip(*escaped, strict=True)]
    escaped.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in escaped)


def latex(rows: Rows, words: int) -> str:
    """A `tabular` for the package booktabs. The columns after the first `words` hold numbers."""

    def line(row: Sequence[str]) -> str:
        numbers = [c.replace("-", "−") if c != "-" else "--" for c in row[words:]]
        cells = (_printable(cell) for cell in (*row[:words], *numbers))
        return " & ".join(cell.translate(str.maketrans(LATEX)) for cell in cells) + r" \\"

    header, *body = map(line, rows)
    begin = rf"\begin{{tabular}}{{{'l' * words}{'r' * (len(rows[0]) - words)}}}"
    parts = [begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(parts) + "\n"


def comma_separated(rows: Sequence[Sequence[str | float]]) -> str:
    """NaN is an empty cell. A quote keeps a spreadsheet from taking a name for a formula."""

    def cell(value: str | float) -> str | float:
        if not isinstance(value, str):
            return "" if math.isnan(value) else value
        return "'" * _printable(value).lstrip().startswith(tuple("=+-@")) + _printable(value)

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return text.getvalue()


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " for c in text)
