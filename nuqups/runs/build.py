"""From plain settings to the library's objects. All checks happen here, before any episode."""

import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from nuqups.agents.base import Agent
from nuqups.errors import InputError, require, require_choice, require_count
from nuqups.imports import trusting
from nuqups.policies.base import Policy
from nuqups.policies.controller import make_policy
from nuqups.problem.task import Incomplete, NeedsContinuous, Task, build_task, require_radians
from nuqups.problem.tuning import is_tuning, require_name
from nuqups.runs.checkpoints import holds_code
from nuqups.runs.objects import ENVIRONMENT, description, is_missing, require_objects
from nuqups.runs.parts import NAMING_KEYS, factory_of
from nuqups.runs.reference import stored_reference
from nuqups.runs.reward_checks import require_defined_reward, try_reward
from nuqups.runs.settings import given

OPEN_HORIZON = 10_000  # for a black-box agent, where the system ends its own episodes
MAX_THREADS = 1024
MAX_UNITS = 1000  # of a policy: the search solves for all of them at once
OPTIONAL_PARTS = {"rule": "quadrature rule", "model": "model", "search": "policy search"}


@contextmanager
def process_settings(settings: Mapping[str, Any], *, trust: bool = True) -> Iterator[None]:
    """Set the thread count, allow gradients and find the user's modules; undo it afterwards."""
    require_count("threads", settings["threads"])
    require(settings["threads"] <= MAX_THREADS, f"threads can be at most {MAX_THREADS}")
    threads, folder = torch.get_num_threads(), str(Path.cwd())
    added = trust and folder not in sys.path  # a console script does not look in the current folder
    torch.set_num_threads(settings["threads"])
    if added:
        sys.path.append(folder)
    try:
        with trusting(trust), torch.inference_mode(False), torch.enable_grad():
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
        found = f"device={name}, but torch finds {count} CUDA GPUs: add device=cpu"
        require(int(index or 0) < count, found)
    return torch.device(name)


def stored_task(section: Mapping[str, Any], *, with_code: bool = False) -> Task:
    """From a run folder. A reward to import is left out unless `with_code`, and a missing one."""
    reward, section = section.get("reward"), {**section, "controller": None}
    unusable = is_missing(reward) or (isinstance(reward, str) and not with_code)
    return build_task({**section, "reward": None} if unusable else section)


def unused_parts(settings: Mapping[str, Any]) -> list[str]:
    """The parts that are set, and that the named agent does not take."""
    label = f"agent={settings['choices']['agent']}"
    with process_settings(settings):
        takes = inspect.signature(factory_of("agent", label, settings["agent"])).parameters
    return [part for part in OPTIONAL_PARTS if settings.get(part) and part not in takes]


def construct(group: str, label: str, section: Any, **supplied: Any) -> Any:
    """Call the factory that a section names, or a factory itself, with the section's settings."""
    factory, options = section, {}
    if isinstance(section, Mapping):
        factory = factory_of(group, label, section)
        options = {key: value for key, value in given(section).items() if key not in NAMING_KEYS}
    require(callable(factory), f"{label} must be a class or function that builds the {group}")
    signature = inspect.signature(factory)
    for part in supplied.keys() & OPTIONAL_PARTS.keys():
        require(part in signature.parameters, f"{label} has no {OPTIONAL_PARTS[part]}")
    if group == "model" and "task" not in signature.parameters:
        del supplied["task"]
    try:
        signature.bind(**supplied, **options)
    except TypeError as error:
        raise InputError(f"{label}: {error}") from error
    return factory(**supplied, **options)


def build_policy(chosen: Any, task: Task) -> Policy:
    if isinstance(chosen, Mapping):
        return make_policy(task.space, **given(chosen))
    valid = isinstance(chosen, torch.nn.Module | Policy)
    require(valid, f"policy must be a name, a torch.nn.Module or a Policy, not {chosen!r:.80}")
    return make_policy(task.space, chosen)


def build_agent(settings: Mapping[str, Any], task: Task) -> Agent:
    """The named agent, inside one that makes up for what it cannot take."""
    if task.parameters or _is_pid(settings):
        return _gain_tuner(settings, task)
    try:
        return _named_agent(settings, task)
    except NeedsContinuous:
        from nuqups.agents.choices import ChoosingAgent

        return ChoosingAgent(task, partial(build_agent, settings), settings["seed"])
    except Incomplete:
        return _discovering_agent(settings, task)


def _discovering_agent(settings: Mapping[str, Any], task: Task) -> Agent:
    """A user's policy, prior or kernel reads the state, which must then stay as it is."""
    from nuqups.agents.discovering import DiscoveringAgent
    from nuqups.models.auto import AutoModel
    from nuqups.models.gp import GPModel
    from nuqups.models.mechanics.model import MechanicsModel
    from nuqups.models.on_states import OnStates

    declared, model = given(settings["task"]), settings.get("model") or {}
    own_code = not isinstance(settings["policy"], Mapping)
    if isinstance(model, Mapping):
        own_code |= holds_code(model)
    elif isinstance(model, GPModel):
        own_code = True
    else:
        if not isinstance(model, AutoModel | MechanicsModel):
            settings = {**settings, "model": OnStates(_checked("model", model))}
        declared["action_repeat"] = task.action_repeat  # it may know the length of a step
    return DiscoveringAgent(task, declared, partial(build_agent, settings), own_code)


def _is_pid(settings: Mapping[str, Any]) -> bool:
    return isinstance(settings["policy"], Mapping) and settings["policy"].get("kind") == "pid"


def _gain_tuner(settings: Mapping[str, Any], task: Task) -> Agent:
    from nuqups.agents.own_gains.agent import GainTuner

    require(
        bool(task.controller) != _is_pid(settings),
        "task.parameters are the gains either of task.controller or of policy=pid: give one",
    )
    require(
        settings["choices"]["agent"] == "nuqups",
        "agent=nuqups tunes gains on a model. To tune them by their scores alone, give a task "
        "that is only `parameters`",
    )
    unclocked = (
        _is_pid(settings) and task.parameters and not (task.dt or settings["task"].get("env"))
    )
    require(not unclocked, "a PID's ki and kd are in seconds, so their starts need task.dt")
    require_count("seed", settings["seed"], least=0)
    for name in task.parameters:
        require_name("parameter", name)
    model, effort = settings.get("model"), settings["agent"].get("effort")
    if isinstance(model, Mapping):
        model = construct("model", "model", model, task=task)
    valid = effort is None or (isinstance(effort, int | float) and 0 < effort < math.inf)
    require(valid, f"agent.effort must be a positive number, not {effort!r}")
    device = build_device(settings["device"])
    return GainTuner(task, settings["seed"], device, effort, model and _checked("model", model))


def _named_agent(settings: Mapping[str, Any], task: Task) -> Agent:
    """Each part is a section that names it, or the user's own object."""
    require_count("seed", settings["seed"], least=0)
    choices = settings["choices"]
    supplied = {
        "task": task,
        "policy": build_policy(settings["policy"], task),
        "seed": settings["seed"],
        "device": build_device(settings["device"]),
    }
    for group in OPTIONAL_PARTS:
        if (part := settings.get(group)) is None:
            continue
        if isinstance(part, Mapping):
            extra = {"task": task} if group == "model" else {}
            part = construct(group, f"{group}={choices.get(group)}", part, **extra)
        supplied[group] = _checked(group, part)
    label = f"agent={choices['agent']}"
    agent = construct("agent", label, settings["agent"], **supplied)
    if not isinstance(settings["policy"], Mapping):
        used = type(agent.recommend().policy) is type(supplied["policy"])
        require(used, f"{label} makes its own policy, and has no use for yours")
    return agent


def _checked(group: str, part: Any) -> Any:
    # Imported here, since a black-box agent starts faster without them.
    from nuqups.models.base import Model
    from nuqups.propagation.base import Propagator
    from nuqups.search.improve import Search

    wanted = {"rule": Propagator, "model": Model, "search": Search}[group]
    require(
        isinstance(part, wanted),
        f"{group} must be an instance of nuqups.{wanted.__name__}, not {part!r:.80}",
    )
    return part


def build_learner(settings: dict[str, Any], *, new: bool = False) -> tuple[Task, Agent]:
    """The task and its agent. What a later default could change is filled into `settings`."""
    require_objects(settings, but=ENVIRONMENT)
    section = settings["task"]
    if is_tuning(section):
        from nuqups.runs.tuning.learning import build_tuner  # the others need no BoTorch

        return build_tuner(settings, new=new)
    if new:
        section |= stored_reference(section)
    task = build_task({"horizon": 1} | given(section))
    require(
        task.reward is not None or not task.setpoints,
        "task.setpoints needs task.widths or task.reward, to score a trial by its own set-point",
    )
    if new:
        require_radians(task)
        _pin_policy(settings, task)
    agent = build_agent(settings, task)
    if section.get("horizon") is None:
        require(not agent.needs_trajectories, "a model-based agent needs task.horizon, in steps")
        section["horizon"] = OPEN_HORIZON
        return build_learner(settings)
    if not isinstance(section.get("reward"), Mapping | None):
        # Logs are scored on the CPU, and plans on the agent's device.
        for device in dict.fromkeys([torch.device("cpu"), getattr(agent, "device", "cpu")]):
            try_reward(task, description(section["reward"]), device)
    if new and task.reward is not None:
        require_defined_reward(task, everywhere=isinstance(section.get("reward"), Mapping))
    return task, agent


def _pin_policy(settings: dict[str, Any], task: Task) -> None:
    if not isinstance(section := settings["policy"], Mapping) or _is_pid(settings):
        return
    policy = build_policy(section, task)
    units = getattr(policy, "units", 1)
    require(units <= MAX_UNITS, f"policy.units can be at most {MAX_UNITS}, not {units}")
    defaults = {key: getattr(policy, key, None) for key in section}
    settings["policy"] = defaults | given(section)
