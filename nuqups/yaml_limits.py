"""Refusing YAML that a few bytes could make huge or bottomless, before it is built."""

from pathlib import Path

import yaml

from nuqups.errors import require

MAX_DEPTH = 32
MAX_REPEATED = 10_000  # values that aliases add
TEXT_PER_VALUE = 50  # characters: a long text counts as several values


def require_modest(path: Path, content: str | bytes, loader: type) -> None:
    """It walks the parser's events, which takes no recursion and expands no alias."""
    anchored: dict[str | None, tuple[int, int]] = {}  # the values in each, and its height
    enclosing: list[tuple[str | None, int, int]] = []  # anchor, values before, height so far
    values = repeated = 0
    for event in yaml.parse(content, loader):
        height = 0
        if isinstance(event, yaml.CollectionStartEvent):
            enclosing.append((event.anchor, values, 0))
            anchored[event.anchor] = MAX_REPEATED + 1, 0  # until it ends, it would hold itself
            values += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, height = enclosing.pop()
            height += 1
            anchored[anchor] = values - before, height
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // TEXT_PER_VALUE
            anchored[event.anchor], values = (size, 0), values + size
        elif isinstance(event, yaml.AliasEvent):
            size, height = anchored.get(event.anchor, (0, 0))
            values, repeated = values + size, repeated + size
        if enclosing and height > enclosing[-1][2]:
            enclosing[-1] = (*enclosing[-1][:2], height)
        require(repeated <= MAX_REPEATED, f"{path}: its aliases repeat over {MAX_REPEATED} values")
        require(len(enclosing) + height <= MAX_DEPTH, f"{path} is nested over {MAX_DEPTH} deep")
