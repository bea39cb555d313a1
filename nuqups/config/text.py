"""Keeping users' text as it is on its way through YAML and Hydra's grammars."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from nuqups.errors import InputError
from nuqups.yaml_limits import require_modest

INTEGER, FLOAT = "tag:yaml.org,2002:int", "tag:yaml.org,2002:float"
DIGITS = r"[0-9]+(?:_[0-9]+)*"


class TaskLoader(yaml.SafeLoader):
    """Numbers as YAML 1.2 reads them: -.5 and 1e-3 are numbers, 010 is ten and 1:30 is text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


TaskLoader.yaml_implicit_resolvers = {
    first: [pair for pair in pairs if not pair[0].endswith(("int", "float", "timestamp", "value"))]
    for first, pairs in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
TaskLoader.add_implicit_resolver(INTEGER, re.compile(rf"[-+]?{DIGITS}$"), "-+0123456789")
TaskLoader.add_implicit_resolver(
    FLOAT,
    re.compile(rf"[-+]?(({DIGITS}\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|\.inf|\.nan)$", re.IGNORECASE),
    "-+.0123456789",
)
TaskLoader.add_constructor(INTEGER, lambda loader, node: int(node.value))


def read_yaml(path: Path) -> Any:
    try:
        require_modest(path, content := path.read_bytes(), TaskLoader)
        return yaml.load(content, TaskLoader)
    except yaml.MarkedYAMLError as error:
        # Quoted, so that a tab or a no-break space shows.
        marks = [mark for mark in (error.context_mark, error.problem_mark) if mark and mark.buffer]
        lines = {mark.line + 1: str(mark.buffer).splitlines()[mark.line] for mark in marks}
        shown = " and ".join(f"line {number} is {text!r:.100}" for number, text in lines.items())
        raise InputError(f"cannot read {path}: {error.problem}; {shown}") from error
    except yaml.YAMLError as error:
        raise InputError(f"cannot read {path}: {' '.join(str(error).split())}") from error


def unquote(values: dict[str, Any], schema: type[BaseModel]) -> None:
    """Read `"25"` as 25 wherever the schema wants a number, in place. A name stays text."""
    try:
        schema.model_validate(values)
    except ValidationError as error:
        for problem in error.errors():
            if problem["type"] in ("int_type", "float_type", "bool_type"):
                _unquote_at(values, problem["loc"])


def _unquote_at(holder: Any, location: tuple[int | str, ...]) -> None:
    for step in location:  # it also names the members of unions, which are no keys
        if step not in (holder if isinstance(holder, dict) else range(len(holder))):
            continue
        value = holder[step]
        if isinstance(value, dict | list):
            holder = value
            continue
        if isinstance(value, str) and re.fullmatch(r"[-+]?[\w.]+([-+][0-9]+)?", value):
            read = yaml.load(value, TaskLoader)
            holder[step] = read if isinstance(read, int | float) else value
        return


def literal(value: Any) -> Any:
    """Values that OmegaConf will give back unchanged, with no `${...}` expanded."""
    if isinstance(value, Mapping):
        return {key: literal(item) for key, item in value.items()}
    if isinstance(value, list):
        return [literal(item) for item in value]
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def spelled(word: str) -> str:
    """An override whose names, such as θ, are spelled in the ASCII that Hydra's grammar takes."""

    def code(match: re.Match[str]) -> str:
        return f"_u{ord(match[0]):06x}_"

    key, equals, value = word.partition("=")
    key = re.sub(r"[^A-Za-z0-9_.+~@/-]", code, key) if equals else key
    return re.sub(r"[^\x00-\x7f]", code, key + equals + value)


def unspelled(value: Any) -> Any:
    """The inverse. A name that an override spelled is merged into the same name from a file."""
    if isinstance(value, Mapping):
        result: dict[Any, Any] = {}
        for key, item in value.items():
            result = _merged(result, {unspelled(key): unspelled(item)})
        return result
    if isinstance(value, list):
        return [unspelled(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"_u(0[0-9a-f]{5})_", lambda match: chr(int(match[1], 16)), value)
    return value


def _merged(old: Any, new: Any) -> Any:
    if not isinstance(old, dict) or not isinstance(new, dict):
        return new
    return old | {key: _merged(old.get(key), item) for key, item in new.items()}
