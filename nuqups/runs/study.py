"""An experiment's `study` section: what to measure on the model once training is done."""

from collections.abc import Mapping
from typing import Any

from nuqups.errors import require
from nuqups.runs.build import construct
from nuqups.runs.parts import NAMING_KEYS


def build_study(section: Mapping[str, Any] | None) -> Any:
    """A `studies.base.Study`, which is imported only if there is a section."""
    if section is None:
        return None
    rules = {}
    for name, rule in (section.get("rules") or {}).items():
        require(
            isinstance(rule, Mapping) and rule.keys() & NAMING_KEYS,
            f"study.rules.{name} is no rule",
        )
        rules[name] = construct("rule", f"study.rules.{name}", rule)
    require("_target_" in section, "study settings need an experiment= that has a study")
    return construct("study", "study", {**section, "rules": rules})
