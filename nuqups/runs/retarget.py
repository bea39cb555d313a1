"""`nuqups retarget`: a policy for a new target or reward, from an old run's data alone."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nuqups.errors import require, require_choice
from nuqups.runs.build import build_learner, one_pool, process_settings
from nuqups.runs.folder import require_vacant
from nuqups.runs.journal import Journal, Origin
from nuqups.runs.logs import digest, task_return
from nuqups.runs.rig import Say, learn
from nuqups.runs.settings import Settings

GOALS = ("target", "widths", "reward", "tolerance")
TASK_KEYS = (*GOALS, "start", "limits", "horizon", "lookahead")
RIVALS = {"task.reward": "widths", "task.widths": "reward"}


def retarget(source: Path, folder: Path, changes: Mapping[str, Any], say: Say) -> Journal:
    """The old run stays as it is."""
    old = Journal(source)
    require_vacant(folder)
    settings = _changed(old.config, changes)
    if old.learned and (rest := old.policy().get("rest")):
        # Here every episode is a log, and their mean action would take the old rest's place.
        settings["task"]["rest"] = dict(zip(settings["task"]["actions"], rest, strict=True))
    with process_settings(settings):
        task, agent = build_learner(settings)
        require(
            agent.needs_trajectories, f"only a model-based run keeps the data; {source} has none"
        )
        batch = []
        for number, episode in enumerate(old.episodes(), 1):
            if episode.observations is not None and episode.actions is not None:
                total = task_return(task, episode.observations[1:], episode.actions)
                mark = digest(episode.observations, episode.actions)
                origin = Origin(f"episode {number} of {old.folder.name}", mark)
                batch.append((replace(episode, total_reward=total, success=None), origin))
        require(batch, f"{source} has no episodes to learn from")
        settings["episodes"] = len(batch)
        journal = Journal.create(folder, settings, batch)
        with one_pool(settings):
            learn(journal, task, agent, say)
    say(f"Made {folder} from the {len(batch)} episodes of {source}.")
    return journal


def _changed(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    require(changes, "say what changes, such as task.target.NAME=0.3 or task.reward=module:name")
    for key, value in changes.items():
        *parents, leaf = path = key.split(".")
        require_choice("setting for retarget", path[0], ("task", "agent", "rule", "seed", "device"))
        require(parents or leaf in ("seed", "device"), f"change settings of {key}, as {key}.NAME=")
        if path[0] == "task":
            require_choice("task setting for retarget", path[1], TASK_KEYS)
            settings["task"].pop(RIVALS.get(key), None)
            if path[1] in GOALS:  # the environment still pays for the old goal
                settings["task"]["env_reward"] = False
        section = settings
        for parent in parents:
            section = section.setdefault(parent, {})
            require(isinstance(section, dict), f"{key}: {parent} has no settings inside it")
        section[leaf] = value
    return settings
