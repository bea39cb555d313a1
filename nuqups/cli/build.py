"""From plain settings to the library's objects. All checks happen here, before any episode."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from nuqups.agents.base import Agent
from nuqups.errors import InputError, require, require_choice, require_count
from nuqups.problem.controller import make_policy
from nuqups.problem.task import Task, make_task

ENVIRONMENT_KEYS = ("env", "env_options")


def given(section: Mapping[str, Any]) -> dict[str, Any]:
    """A null setting leaves the choice to the library."""
    return {key: value for key, value in section.items() if value is not None}


@contextmanager
def process_settings(settings: Mapping[str, Any]) -> Iterator[None]:
    """Set the thread count and find the user's modules, and undo both afterwards."""
    require_count("threads", settings["threads"])
    threads, folder = torch.get_num_threads(), str(Path.cwd())
    torch.set_num_threads(settings["threads"])
    sys.path.append(folder)  # a console script does not look in the current folder
    try:
        yield
    finally:
        sys.path.remove(folder)
        torch.set_num_threads(threads)


def build_device(name: Any) -> torch.device:
    kind, _, index = str(name).partition(":")
    require_choice("device", kind, ("cpu", "cuda"))
    require(not index or index.isdecimal(), f"device={name} needs a number after the colon")
    if kind == "cuda":
        count = torch.cuda.device_count()
        require(int(index or 0) < count, f"device={name}, but torch finds {count} CUDA GPUs")
    return torch.device(name)


def build_task(section: Mapping[str, Any]) -> Task:
    facts = {key: value for key, value in given(section).items() if key not in ENVIRONMENT_KEYS}
    try:
        return make_task(**facts)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"a task setting has the wrong form: {error}") from error


def construct(label: str, section: Mapping[str, Any], **supplied: Any) -> Any:
    """Call a section's `_target_` with its other settings."""
    options = given(section)
    target = options.pop("_target_")
    try:
        factory = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{label}: cannot import {target!r}: {error}") from error
    parameters = inspect.signature(factory).parameters
    require("rule" in parameters or "rule" not in supplied, f"{label} has no quadrature rule")
    try:
        inspect.signature(factory).bind(**supplied, **options)
    except TypeError as error:
        raise InputError(f"{label}: {error}") from error
    return factory(**supplied, **options)


def build_agent(settings: Mapping[str, Any], task: Task) -> Agent:
    require_count("seed", settings["seed"], least=0)
    choices = settings["choices"]
    supplied = {
        "task": task,
        "policy": make_policy(task.space, **given(settings["policy"])),
        "seed": settings["seed"],
        "device": build_device(settings["device"]),
    }
    if settings.get("rule") is not None:
        supplied["rule"] = construct(f"rule={choices['rule']}", settings["rule"])
    return construct(f"agent={choices['agent']}", settings["agent"], **supplied)
