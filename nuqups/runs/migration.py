"""From a run folder of format version 1. The tables here say what that version meant."""

from typing import Any

from nuqups.runs.settings import Settings, given

MODEL_BASED = {
    "nuqups.agents.model_based.nuqups": "nuqups",
    "nuqups.agents.model_based.particles": "particles",
    "nuqups.agents.pilco.pilco": "pilco",
    "nuqups.agents.value_iteration.PVI": "pvi",
    "nuqups.agents.value_iteration.LinPVI": "linpvi",
}
NAMES = {
    **MODEL_BASED,
    "nuqups.agents.black_box.gibo": "gibo",
    "nuqups.agents.black_box.gibo_paper": "gibo_paper",
    "nuqups.agents.black_box.ars": "ars",
    "nuqups.agents.black_box.cmaes": "cmaes",
    "nuqups.agents.black_box.bo": "bo",
    "nuqups.propagation.quadrature.lattice.Lattice": "lattice",
    "nuqups.propagation.quadrature.composed.gauss": "gauss",
    "nuqups.propagation.quadrature.composed.stroud": "stroud",
    "nuqups.propagation.quadrature.composed.composed": "custom",
}
POLICY_DEFAULTS: dict[str, dict[str, Any]] = {
    "linear": {"squash": "sine", "bias": True},
    "linear_sum": {"squash": "sine", "bias": True, "units": 4},
    "rbf": {"squash": "sine", "bias": True, "units": 40},
    "local_linear": {"squash": "tanh", "bias": True, "units": 20},
    "mlp": {"squash": "sine", "bias": True, "units": 8},
    "greedy": {"squash": "sine", "bias": False, "units": 40},
}
LONGEST = 1_000_000  # version 1 took any number of steps, and a huge one meant "until it ends"


def upgraded(old: Settings) -> Settings:
    """The settings of version 2. Upgrading them again changes nothing, so a crash does no harm."""
    new = dict(old)
    if old["agent"].get("_target_") in MODEL_BASED:
        new["choices"] = {**old["choices"], "model": "gp"}
        new["model"] = {"kind": "gp"}
    for group in ("agent", "rule"):
        options = dict(old.get(group) or {})
        if options.get("_target_") in NAMES:
            new[group] = {"kind": NAMES[options.pop("_target_")], **options}
    policy = given(old["policy"])
    new["policy"] = POLICY_DEFAULTS.get(policy["kind"], {}) | policy
    new["task"] = dict(old["task"])
    for key in given(old["task"]).keys() & {"horizon", "lookahead"}:
        new["task"][key] = min(old["task"][key], LONGEST)
    return new
