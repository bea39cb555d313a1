"""From plain settings to the library's objects. All checks happen here, before any episode."""

import inspect
import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from nuqups.agents.base import Agent
from nuqups.errors import InputError, require, require_choice, require_count
from nuqups.policies.controller import make_policy
from nuqups.problem.task import Task, make_task
from nuqups.runs.settings import given

OPEN_HORIZON = 10_000  # for a black-box agent, where the system ends its own episodes


@contextmanager
def process_settings(settings: Mapping[str, Any], *, trust: bool = True) -> Iterator[None]:
    """Set the thread count and find the user's modules, and undo both afterwards."""
    require_count("threads", settings["threads"])
    threads, folder = torch.get_num_threads(), str(Path.cwd())
    added = trust and folder not in sys.path  # a console script does not look in the current folder
    torch.set_num_threads(settings["threads"])
    if added:
        sys.path.append(folder)
    try:
        yield
    finally:
        if added:
            sys.path.remove(folder)
        torch.set_num_threads(threads)


def one_pool(settings: Mapping[str, Any]) -> AbstractContextManager[Any]:
    """Hold NumPy and SciPy to the thread count too. Build the agent first, to load them."""
    return threadpool_limits(settings["threads"], user_api="blas")


def build_device(name: Any) -> torch.device:
    kind, _, index = str(name).partition(":")
    require_choice("device", kind, ("cpu", "cuda"))
    require(not index or index.isdecimal(), f"device={name} needs a number after the colon")
    if kind == "cuda":
        count = torch.cuda.device_count()
        require(int(index or 0) < count, f"device={name}, but torch finds {count} CUDA GPUs")
    return torch.device(name)


def build_task(section: Mapping[str, Any]) -> Task:
    return make_task(**section)


def stored_task(section: Mapping[str, Any], *, trust: bool = False) -> Task:
    """From a run folder. Without `trust`, a reward that would be imported is left out."""
    imported = isinstance(section.get("reward"), str)
    return build_task({**section, "reward": None} if imported and not trust else section)


def _factory(label: str, section: Mapping[str, Any]) -> Any:
    target = section.get("_target_")
    require(target, f"{label} has no _target_")
    try:
        return pkgutil.resolve_name(str(target))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{label}: cannot import {target!r}: {error}") from error


def takes_rule(settings: Mapping[str, Any]) -> bool:
    with process_settings(settings):
        factory = _factory(f"agent={settings['choices']['agent']}", settings["agent"])
    return "rule" in inspect.signature(factory).parameters


def construct(label: str, section: Mapping[str, Any], **supplied: Any) -> Any:
    """Call a section's `_target_` with its other settings."""
    factory, options = _factory(label, section), given(section)
    del options["_target_"]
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


def build_learner(settings: dict[str, Any]) -> tuple[Task, Agent]:
    """The task and its agent. A horizon that may be left out is filled into `settings`."""
    section = settings["task"]
    if section.get("horizon") is None:
        probe = build_agent(settings, build_task({**section, "horizon": 1}))
        require(not probe.needs_trajectories, "a model-based agent needs task.horizon, in steps")
        section["horizon"] = OPEN_HORIZON
    task = build_task(section)
    agent = build_agent(settings, task)
    if isinstance(section.get("reward"), str):
        _try_reward(task, section["reward"])
    return task, agent


def _try_reward(task: Task, name: str) -> None:
    """A fault in the user's reward must show now, not after an episode on the rig."""
    assert task.reward is not None
    sizes = len(task.space.states), len(task.space.actions)
    state, action = (
        torch.full((3, 5, n), 0.1, dtype=torch.float64, requires_grad=True) for n in sizes
    )
    wanted = f"task.reward {name} must map torch states (..., {sizes[0]}) "
    wanted += f"and actions (..., {sizes[1]}) to rewards (...)"
    try:
        value = task.reward(state, action)
    except Exception as error:
        raise InputError(f"{wanted}, but it raised {type(error).__name__}: {error}") from error
    shape = tuple(getattr(value, "shape", ()))
    require(
        isinstance(value, torch.Tensor) and shape == (3, 5), f"{wanted}; for (3, 5) it gave {shape}"
    )
