"""The parts that have names. Run folders store the names, so the code behind them may move."""

from collections.abc import Mapping
from typing import Any

from nuqups.errors import InputError, require_choice
from nuqups.imports import imported

PARTS = {
    "agent": {
        "nuqups": "nuqups.agents.model_based:nuqups",
        "particles": "nuqups.agents.model_based:particles",
        "pilco": "nuqups.agents.pilco:pilco",
        "pvi": "nuqups.agents.value_iteration:PVI",
        "linpvi": "nuqups.agents.value_iteration:LinPVI",
        "gibo": "nuqups.agents.black_box:gibo",
        "gibo_paper": "nuqups.agents.black_box:gibo_paper",
        "ars": "nuqups.agents.black_box:ars",
        "cmaes": "nuqups.agents.black_box:cmaes",
        "bo": "nuqups.agents.black_box:bo",
    },
    "rule": {
        "lattice": "nuqups.propagation.quadrature.lattice:Lattice",
        "gauss": "nuqups.propagation.quadrature.composed:gauss",
        "stroud": "nuqups.propagation.quadrature.composed:stroud",
        "custom": "nuqups.propagation.quadrature.composed:composed",
    },
    "search": {
        "guided": "nuqups.search.improve:Search",
        "paper": "nuqups.search.paper:PaperSearch",
    },
    "model": {
        "auto": "nuqups.models.by_name:auto",
        "gp": "nuqups.models.by_name:gp",
        "mechanics": "nuqups.models.mechanics.model:MechanicsModel",
    },
}
NAMING_KEYS = ("kind", "_target_")


def factory_of(group: str, label: str, section: Mapping[str, Any]) -> Any:
    """What builds a section's part: the user's own `_target_` or `module:name`, or one of ours."""
    if section.get("_target_") is not None:
        return imported(label, str(section["_target_"]))
    kind, known = section.get("kind"), PARTS.get(group, {})
    if not isinstance(kind, str):
        raise InputError(f"{group} has no kind and no _target_")
    if ":" not in kind:
        require_choice(group, kind, known)
    return imported(label, kind, known)
