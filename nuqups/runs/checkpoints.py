"""An agent's state as bytes: tensors and plain values, never a pickled object."""

import io
import logging
import zipfile
from collections.abc import Callable, Mapping
from typing import Any

import torch

from nuqups.agents.base import Agent
from nuqups.errors import InputError
from nuqups.problem.task import Task
from nuqups.runs.journal import Journal
from nuqups.runs.objects import is_missing

TRACE = "traced_model"  # beside the agent's own keys: a trace, or why there is none

log = logging.getLogger(__name__)


class Damaged(InputError):
    """A checkpoint's bytes are not those that were written."""


def holds_code(section: Mapping[str, Any] | None) -> bool:
    """Whether a stored part is an object, or names something to import."""
    if section is None:
        return False
    imports = any(isinstance(value, str) and ":" in value for value in section.values())
    return imports or is_missing(section) or any(map(section.get, ("_target_", "prior")))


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
        if zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch itself checks no sums
            raise ValueError("a checksum is wrong")
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # damaged bytes can make the reader raise nearly anything
        raise Damaged(
            f"a checkpoint in {journal.sql.path} is damaged ({type(error).__name__}). "
            "`tell` and `resume` rebuild the last one from the episodes"
        ) from error


def restore(
    journal: Journal,
    load: Callable[[dict[str, Any]], None],
    relearn: Callable[[range], bytes],
) -> None:
    """Bring a fresh learner up to the last update, from the newest checkpoint that is sound.

    `relearn` takes each later batch of episodes again, and gives the state after it. What the
    run recorded of those episodes, its policies included, stays as it is.
    """
    done = 0
    for (number,) in journal.sql("SELECT number FROM checkpoints ORDER BY number DESC"):
        try:
            state = read_checkpoint(journal, number)
        except Damaged:
            continue
        try:
            load(state or {})
        except (RuntimeError, KeyError, ValueError) as error:
            raise InputError(
                f"the checkpoint in {journal.sql.path} does not suit config.yaml "
                f"({type(error).__name__}: {str(error)[:80]})"
            ) from error
        done = number
        break
    if done == (learned := journal.learned):
        return
    log.warning("The checkpoint is damaged or outdated, so it is rebuilt from the episodes.")
    while done < learned:
        numbers = journal.batch(done + 1)
        content, done = relearn(numbers), numbers[-1]
        journal.sql("UPDATE checkpoints SET state=? WHERE number=?", content, done)
    journal.sql("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", done, content)
