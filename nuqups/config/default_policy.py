"""The policy settings whose defaults depend on the agent and the task."""

from typing import Any

PLANNING_AGENTS = ("nuqups", "particles")
PAPER_TASKS = ("mountain_car", "cart_pole_10hz", "double_pendulum")
CLOSED_FORM_KINDS = ("linear", "linear_sum", "rbf")  # PILCO's moments are exact under a sine


def with_default_policy(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` with the policy's kind filled in, and the sine where the paper needs it."""
    choices, policy = dict(settings["choices"]), dict(settings["policy"])
    if policy.get("kind") is None:
        plans = choices["agent"] in PLANNING_AGENTS and not settings["task"].get("setpoints")
        policy["kind"] = "local_linear" if plans else "linear"
    if choices["policy"] == "auto":
        choices["policy"] = policy["kind"]
    in_paper = policy["kind"] == "linear" and choices["task"] in PAPER_TASKS
    closed_form = policy["kind"] in CLOSED_FORM_KINDS and choices["agent"] == "pilco"
    if policy.get("squash") is None and (in_paper or closed_form):
        policy["squash"] = "sine"
    return settings | {"choices": choices, "policy": policy}
