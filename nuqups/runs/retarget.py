"""`nuqups retarget`: a policy for a new target or reward, from an old run's data alone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nuqups.errors import require, require_choice
from nuqups.problem.glitches import likely_readings
from nuqups.problem.task import build_task
from nuqups.problem.tuning import is_tuning
from nuqups.runs.build import build_learner, one_pool, process_settings, stored_task
from nuqups.runs.folder import require_vacant
from nuqups.runs.found import at_own_rate
from nuqups.runs.journal import Batch, Journal, Origin
from nuqups.runs.objects import changed, is_data, is_missing, storable
from nuqups.runs.rig import Say, learn
from nuqups.runs.scoring import digest, task_rewards
from nuqups.runs.settings import GROUPS, Settings

GOALS = ("target", "widths", "reward", "tolerance")
COMMANDS = ("setpoints", "preview", "reference")
TASK_KEYS = (*GOALS, "start", "limits", "horizon", "lookahead", "max_change", "fault", *COMMANDS)
PARTS, VALUES = ("agent", "rule", "model"), ("seed", "device", "threads")
RIVALS = {"task.reward": "widths", "task.widths": "reward"}


def retarget(source: Path, folder: Path, changes: Mapping[str, Any], say: Say) -> Journal:
    """The old run stays as it is."""
    old = Journal(source)
    require(not is_tuning(old.config["task"]), "only a model-based run can be retargeted")
    require(
        not old.config["task"].get("controller") or not old.config["task"].get("parameters"),
        "gains of your own are tuned for a new goal by a new run: tell it the same logs",
    )
    require_vacant(folder)
    kept = {key: value for key, value in changes.items() if _repeats(old.config, key, value)}
    goal = {key: value for key, value in changes.items() if key not in kept}
    settings = changed(old.config, kept, allowed=())
    found = at_own_rate(old)
    if any(key.split(".")[1] in GOALS for key in goal if key.startswith("task.")):
        found.pop("hold", None)
    settings["task"] |= found
    settings = _changed(settings, goal)
    if old.learned and (rest := old.policy().get("rest")):
        # Here every episode is a log, and their mean action would take the old rest's place.
        settings["task"]["rest"] = dict(zip(settings["task"]["actions"], rest, strict=True))
    settings["task"]["controller"] = False  # whatever made the episodes served the old goal
    with process_settings(settings):
        task, agent = build_learner(settings, new=True)
        require(
            agent.needs_trajectories, f"only a model-based run keeps the data; {source} has none"
        )
        require(task.reward is not None, f"{source} has found no reward yet: give task.reward")
        batch, origins = [], old.origins()
        same_commands = list(task.setpoints) == list(old.config["task"].get("setpoints") or ())
        for number, episode in enumerate(old.episodes(), 1):
            if episode.observations is not None and episode.actions is not None:
                commanded = episode.setpoints if same_commands else None
                wanted = episode.wanted if same_commands else None
                seen = likely_readings(task, episode.observations, episode.actions)
                rewards = task_rewards(task, seen[1:], episode.actions, wanted)
                mark = digest(episode.observations, episode.actions)
                told, source_name = origins.get(number), f"episode {number} of {old.folder.name}"
                origin = Origin(source_name, mark, period=told.period if told else None)
                paid = replace(episode, total_reward=float(rewards.sum()), rewards=rewards)
                batch.append((replace(paid, success=None, setpoints=commanded), origin))
        require(batch, f"{source} has no episodes to learn from")
        if not _is_new_function(old.config["task"].get("reward"), goal.get("task.reward")):
            _require_read(settings["task"], stored_task(old.config["task"]).target or {}, batch)
        settings["episodes"] = len(batch)
        journal = Journal.create(folder, storable(settings), batch)
        say("The returns below are the old episodes', by the new reward.")
        with one_pool(settings):
            learn(journal, task, agent, say)
    say(f"Made {folder} from the {len(batch)} episodes of {source}.")
    return journal


def _repeats(stored: Settings, key: str, value: Any) -> bool:
    """Whether it is one of the old run's parts, given again."""
    if key in GROUPS and isinstance(value, str):
        return value == stored["choices"].get(key)
    return key != "task.reward" and not is_data(value)


def _is_new_function(stored: Any, reward: Any) -> bool:
    """Such a reward is the goal itself, and a target beside it only guides the search."""
    if isinstance(reward, Mapping | None):
        return False
    return storable({"task": {"reward": reward}})["task"]["reward"] != stored


def _require_read(section: Mapping[str, Any], before: Mapping[str, float], batch: Batch) -> None:
    """Each value of the target that moved must move the reward, or the old goal would stay."""
    task = build_task(section)
    target = task.target or {}
    observations = torch.tensor(np.concatenate([episode.observations for episode, _ in batch]))
    states = task.space.state(observations)
    actions = states.new_zeros(len(states), len(task.space.actions))
    costs = task.objective()[1].cost(states, actions)
    for name, value in target.items():
        if value != before.get(name, 0.0):
            old = {"target": {**target, name: before.get(name, 0.0)}, "setpoints": None}
            unmoved = build_task({**section, **old})
            require(
                not torch.equal(unmoved.objective()[1].cost(states, actions), costs),
                f"the task's reward does not read target.{name}, so the goal would stay as it is: "
                "change task.reward or task.widths too",
            )


def _changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    require(changes, "say what changes, such as task.target.NAME=0.3 or task.reward=module:name")
    for key, value in changes.items():
        *parents, leaf = path = key.split(".")
        require_choice("setting for retarget", path[0], ("task", *PARTS, *VALUES))
        require(parents or leaf in VALUES, f"change settings of {key}, as {key}.NAME=")
        if path[0] == "task":
            require_choice("task setting for retarget", path[1], TASK_KEYS)
            settings["task"].pop(RIVALS.get(key), None)
            if path[1] in GOALS:  # the environment still pays for the old goal
                settings["task"]["env_reward"] = False
        section = settings
        for parent in parents:
            section = section.setdefault(parent, {})
            named = isinstance(section, dict) and not is_missing(section)
            require(named, f"{key}: {parent} has no settings inside it")
        section[leaf] = value
    return settings
