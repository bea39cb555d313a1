"""Run folders, found below any folders and grouped by all their settings but the seed."""

import json
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nuqups.errors import require
from nuqups.runs.dashboard import flatten
from nuqups.runs.folder import CONFIG, VERSION
from nuqups.runs.journal import Journal
from nuqups.runs.settings import FROM_ENVIRONMENT

log = logging.getLogger(__name__)
History = list[dict[str, Any]]
# These say how long a run went on and how it was watched, but not what it learned.
INCIDENTAL = {
    *FROM_ENVIRONMENT,
    "seed",
    "episodes",
    "eval_episodes",
    "eval_every",
    "threads",
    "choices",
}
CHOICES = ("agent", "rule", "policy")
AGENT_NAMES = {
    "ars": "ARS",
    "bo": "BO",
    "cmaes": "CMA-ES",
    "gibo": "GIBO",
    "gibo_paper": "GIBO (as published)",
    "linpvi": "linPVI",
    "nuqups": "nuQuPS",
    "pilco": "PILCO",
    "pvi": "PVI",
}


@dataclass(frozen=True)
class Group:
    task: str
    label: str  # the settings that set it apart
    runs: list[History]
    name: str = ""  # the same, for a reader
    folder: Path | None = None  # of one of its runs


@dataclass
class _Variant:
    choices: dict[str, Any]
    settings: dict[str, Any]  # by dotted name
    runs: dict[Any, History]  # by seed
    folder: Path


def find_runs(folders: Sequence[Path]) -> list[Path]:
    found: dict[Path, None] = {}
    for folder in folders:
        require(folder.is_dir(), f"{folder} is not a folder")
        runs = [p.parent for p in sorted(folder.rglob(VERSION)) if p.with_name(CONFIG).exists()]
        require(runs, f"{folder} holds no run")
        found |= dict.fromkeys(run.resolve() for run in runs)
    return list(found)


def load_groups(folders: Sequence[Path]) -> list[Group]:
    variants: dict[str, _Variant] = {}
    for folder in find_runs(folders):
        journal = Journal(folder)
        config, history = journal.config, journal.metrics()
        if not history:
            log.warning("%s has no finished episode, and is left out.", folder)
            continue
        settings = flatten({k: v for k, v in config.items() if k not in INCIDENTAL})
        key = json.dumps(settings, sort_keys=True, default=str)
        variant = variants.setdefault(
            key, _Variant(config.get("choices") or {}, settings, {}, folder)
        )
        seed = config.get("seed")
        if seed in variant.runs:  # counted twice, it would narrow the intervals falsely
            log.warning("%s repeats another run's settings and seed; the longer counts.", folder)
        variant.runs[seed] = max(variant.runs.get(seed, []), history, key=len)
    require(variants, "none of the runs has finished an episode")

    groups = []
    for variant in variants.values():
        peers = [
            v for v in variants.values() if v.choices.get("task") == variant.choices.get("task")
        ]
        task = str(variant.choices.get("task") or variant.settings.get("task.env"))
        apart = _apart(variant, peers)
        label = " ".join(f"{key}={value}" for key, value in apart)
        groups.append(Group(task, label, list(variant.runs.values()), _name(apart), variant.folder))
    return sorted(groups, key=lambda group: (group.task, group.label))


def unfinished(folders: Sequence[Path]) -> list[str]:
    """A line for each run that stopped before its last episode, or has not got there yet."""
    journals = map(Journal, find_runs(folders))
    counts = ((own.folder, len(own.metrics()), own.config.get("episodes") or 1) for own in journals)
    return [f"{run}: {done} of {asked} episodes" for run, done, asked in counts if done < asked]


def _name(settings: list[tuple[str, Any]]) -> str:
    return ", ".join(
        AGENT_NAMES.get(value, str(value))
        if key == "agent"
        else f"{key.removeprefix('agent.').replace('.', ' ').replace('_', ' ')} {value}"
        for key, value in settings
    )


def _apart(variant: _Variant, peers: list[_Variant]) -> list[tuple[str, Any]]:
    """The agent, the other choices that vary, and what sets it apart from the same choices."""
    words = [
        (group, choice)
        for group in CHOICES
        if (choice := variant.choices.get(group)) is not None
        and (group == "agent" or any(p.choices.get(group) not in (choice, None) for p in peers))
    ]
    twins = [p for p in peers if all(p.choices.get(g) == variant.choices.get(g) for g in CHOICES)]
    words += [
        (key, value)
        for key, value in variant.settings.items()
        if any(twin.settings.get(key) != value for twin in twins)
    ]
    return words
