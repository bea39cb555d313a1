"""An agent's state as bytes: tensors and plain values, never a pickled object."""

import io
import pickle
from collections.abc import Mapping
from typing import Any

import torch

from nuqups.agents.base import Agent
from nuqups.errors import InputError
from nuqups.problem.task import Task
from nuqups.runs.journal import Journal
from nuqups.runs.objects import is_missing

TRACE = "traced_model"  # beside the agent's own keys: a trace, or why there is none


def holds_code(section: Mapping[str, Any] | None) -> bool:
    """Whether a stored part is an object, or names something to import."""
    if section is None:
        return False
    imports = any(isinstance(value, str) and ":" in value for value in section.values())
    return imports or is_missing(section) or bool(section.get("_target_"))


def write_checkpoint(agent: Agent, task: Task, *, traced: bool) -> bytes:
    state, dynamics = agent.state_dict(), getattr(agent, "dynamics", None)
    if traced and dynamics is not None:
        from nuqups.models.traced import trace_dynamics  # a black-box run needs no GPyTorch

        try:
            state[TRACE] = trace_dynamics(getattr(agent, "task", task).space, dynamics)
        except InputError as error:
            state[TRACE] = f"cannot be traced: {error}"
    content = io.BytesIO()
    torch.save(state, content)
    return content.getvalue()


def read_checkpoint(journal: Journal, number: int | None = None) -> dict[str, Any] | None:
    """The state after episode `number`, by default the last, if it was kept."""
    if (content := journal.checkpoint(number)) is None:
        return None
    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, KeyError, ValueError, EOFError) as error:
        raise InputError(
            f"the checkpoint in {journal.sql.path} is damaged "
            f"({type(error).__name__}: {str(error)[:80]})"
        ) from error
