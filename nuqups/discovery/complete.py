"""The settings that complete a task, from its episodes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nuqups.discovery import ends
from nuqups.discovery.contacts import find_stops, has_contacts
from nuqups.discovery.prospects import prospect
from nuqups.discovery.reward import fit_reward
from nuqups.discovery.stand_ins import arriving, leaving, staying
from nuqups.discovery.steps import Steps, Table
from nuqups.discovery.structure import Structure
from nuqups.errors import Unsuited, require
from nuqups.problem.episode import Episode
from nuqups.problem.formula import names_in
from nuqups.problem.task import Task, make_task

LEAST_STEPS = 6
MANY_STATES, NONLINEAR = 10, 0.1  # the second is the share of the changes' sd that is left over
CONTACTS = "it seems to have contacts, which suit agent=gibo better than a model"
LEVEL = 0.8  # a reward that stays above this share of its best is paid for staying alive


@dataclass(frozen=True)
class Found:
    """Task settings, and what they mean in words. No settings: the episodes are too few."""

    settings: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    seeking: bool = False  # the reward has not shown itself, so the task's only explores

    @property
    def advice(self) -> str:
        """Why a run may have learned nothing, and what to try."""
        if CONTACTS in self.notes:
            return "The system seems to have contacts, which a model cannot learn: try agent=gibo."
        if self.seeking:
            return (
                "No episode has shown where the reward is higher. Run more episodes, or say where "
                "with task.target and task.widths, or with task.reward."
            )
        return (
            "The model or the fitted reward may be wrong. Run more episodes, correct the task "
            "file, or try agent=gibo."
        )


class Aim(NamedTuple):
    formula: str  # the reward to plan with
    note: str
    hold: bool = True
    seeking: bool = False


def discover(
    task: Task,
    declared: Mapping[str, Any],
    episodes: Sequence[Episode],
    own_code: bool = False,
) -> Found:
    """What `declared`, the settings of `task`, leave out.

    Args:
        episodes: Each with at least one transition.
        own_code: The user's policy or model reads the state, so that must stay as it is.
    """
    if sum(len(np.asarray(episode.actions)) for episode in episodes) < LEAST_STEPS:
        return Found()
    fixed = own_code or task.start is not None or task.reward is not None
    structure = Structure(task.space, episodes, declared, fixed)
    if not _can_be_modelled(Steps(structure.space, episodes)):
        return Found()
    structure.complete()
    steps = Steps(structure.space, episodes)
    settings, notes = dict(structure.settings), _structure_notes(structure)
    moving = [n for n, moves in zip(steps.space.states, steps.changes.any(0), strict=True) if moves]
    if not moving:
        return Found()
    positions = [*structure.velocities, *task.positions] or moving

    ending = ends.find_ending(steps)
    if task.start is None:
        settings["start"] = ends.find_start(
            steps, structure.velocities, ending == "fall", task.limits
        )
        home = np.mean([list(side.values()) for side in settings["start"].values()], 0)
    else:
        home = np.array(task.start.mean)
    if ending == "fall" and "limits" not in declared:
        limits = ends.find_limits(steps, positions, home)
        settings |= {"limits": limits} if limits else {}
        notes.append(f"it ends by a fall{' of ' * bool(limits)}{' or '.join(limits)}")
    elif ending == "goal":
        notes.append("it ends at a goal")
    if "stops" not in declared and (stops := find_stops(steps, structure.velocities)):
        settings["stops"] = stops
        notes.append(f"{' and '.join(stops)} ran into a stop")
    if has_contacts(Steps(steps.space, episodes[:1]), structure.velocities):
        notes.append(CONTACTS)
    if own_code and not {"sine_cosine", "ignore"} <= declared.keys():
        notes.append("the observations stay as they are, since your own code reads them")
    seeking = False
    if task.reward is None:
        aim = _reward(steps, structure, positions, home, ending)
        if aim is None:
            known = make_task(**{**declared, **settings, "goals": structure.goals})
            aim = _exploration(known, steps, structure, positions, home)
        seeking = aim.seeking
        settings["reward"] = {"kind": "formula", "formula": aim.formula}
        if not aim.hold and "hold" not in declared:
            settings["hold"] = False
        notes.append(aim.note)
    if "lookahead" not in declared:
        # A policy that remembers must run at the rate that it was made for.
        remembers = task.needs_memory or task.max_change or task.setpoints
        mechanism = bool(structure.velocities) and not remembers
        own_rate = own_code or task.controller or "action_repeat" in declared
        timing = _timing(task, steps, structure, positions, mechanism and not own_rate)
        settings |= timing
        stride = f" of {timing['action_repeat']} steps each" if "action_repeat" in timing else ""
        notes.append(f"it looks {timing['lookahead']} decisions{stride} ahead")
    return Found(settings, notes, seeking)


def completed(declared: Mapping[str, Any], found: Mapping[str, Any]) -> Task:
    """The task to plan with. Found settings replace no declared one, but for a stride's horizon."""
    unremembering = {"memory": 0, "delay": 0} if "action_repeat" in found else {}
    return make_task(**{**declared, **found, **unremembering})


def _can_be_modelled(steps: Steps) -> bool:
    """False until there are steps enough to tell, and an error if it is hopeless."""
    count = len(steps.space.states)
    if count <= MANY_STATES:
        return True
    design = np.column_stack([steps.before, steps.actions, np.ones(len(steps))])
    if len(steps) < 3 * design.shape[1]:
        return False
    design = design / (np.abs(design).max(0) + 1e-300)
    missed = design @ np.linalg.lstsq(design, steps.changes)[0] - steps.changes
    share = np.mean(missed.std(0) / (steps.changes.std(0) + 1e-300))
    if share >= NONLINEAR:
        raise Unsuited(
            f"this system has {count} states and is far from linear, as with contacts (a linear "
            f"model misses {share:.0%} of their changes), so a model will not learn it from a few "
            "episodes. Use agent=gibo; or, to try a model anyway, declare task.start and "
            "task.reward"
        )
    return True


def _structure_notes(structure: Structure) -> list[str]:
    settings = structure.settings
    notes = [f"{n} = atan2({s}, {c})" for n, (s, c) in settings.get("sine_cosine", {}).items()]
    notes += [f"{name} = {formula}" for name, formula in settings.get("derived", {}).items()]
    notes += [f"{name} is an angle" for name in settings.get("angles", ())]
    notes += [f"{v} is the velocity of {p}" for p, v in settings.get("velocities", {}).items()]
    notes += [f"{name} is fixed within an episode" for name in structure.goals]
    read = set().union(*map(names_in, settings.get("derived", {}).values()))
    for name in settings.get("ignore", ()):
        why = (
            "follows from the others"
            if name in {*structure.followers, *read}
            else "hardly ever changes"
        )
        notes.append(f"{name} {why}")
    return notes


def _reward(
    steps: Steps,
    structure: Structure,
    positions: Sequence[str],
    home: np.ndarray,
    ending: str | None,
) -> Aim | None:
    rewards = steps.rewards
    require(np.isfinite(rewards).any(), "the episodes hold no rewards, so the task needs its own")
    if ending == "goal":
        return Aim(arriving(steps, positions), "it heads for where episodes ended", hold=False)
    rows = np.flatnonzero(np.isfinite(rewards) & ~steps.final)
    usual = rewards[rows] if len(rows) else np.ones(1)
    central = Aim(
        staying(steps, positions, home), "the reward is for staying alive, so it stays central"
    )
    if ending == "fall" and np.quantile(usual, 0.05) > LEVEL * usual.max():
        return central
    if np.ptp(usual) > 1e-9 * np.abs(usual).max():
        fit = fit_reward(steps, rows, structure.followers, structure.goals)
        if fit and _slopes(steps, fit.formula):
            return Aim(
                fit.formula, f"the reward is {fit.formula}, within {fit.error:.1%}{fit.measure}"
            )
    return central if ending == "fall" else None


def _exploration(
    task: Task, steps: Steps, structure: Structure, positions: Sequence[str], home: np.ndarray
) -> Aim:
    """Where every step costs, there is probably a way out: every other trial looks for that."""
    if np.nanmax(steps.rewards) < 0 and len(steps.episodes) % 2:
        moving = [*positions, *structure.velocities.values()]
        note = "the reward has shown no slope, so it heads beyond its data"
        return Aim(leaving(steps, moving, home), note, hold=False, seeking=True)
    offsets = {n: own for n, own in structure.followers.items() if names_in(own) & {*task.goals}}
    formula, place = prospect(task, steps, list(offsets.values()))
    shown = zip(offsets or place, place.values(), strict=True)
    where = ", ".join(f"{name} = {value + 0.0:.3g}" for name, value in shown)
    return Aim(formula, f"the reward has shown no slope, so it tries to hold {where}", seeking=True)


def _slopes(steps: Steps, formula: str) -> bool:
    """Whether the formula depends on the state, and not only on the action."""
    table = Table(steps.space, steps.after, np.broadcast_to(steps.actions[0], steps.actions.shape))
    return bool(np.ptp(table(formula)) > 0)


def _timing(
    task: Task, steps: Steps, structure: Structure, positions: Sequence[str], may_stride: bool
) -> dict[str, int]:
    """A system that is slow against its step is modelled at every few steps.

    Another stride means another model and policy, so it changes only when it is far off.
    """
    stride, wanted = 0, 0
    for count in range(1, len(steps.episodes) + 1):
        known = Steps(steps.space, steps.episodes[:count])
        wanted = min(ends.find_lookahead(known, positions, structure.velocities), task.horizon)
        slow = may_stride and wanted > 1.3 * ends.MOST_LOOKAHEAD
        best = min(math.ceil(wanted / (0.7 * ends.MOST_LOOKAHEAD)), ends.MOST_STRIDE) if slow else 1
        stride = stride if stride / 2 < best <= 2 * stride else best
    lookahead = {"lookahead": min(math.ceil(wanted / stride), 2 * ends.MOST_LOOKAHEAD)}
    strides = {"action_repeat": stride, "horizon": task.horizon // stride}
    return lookahead | (strides if stride > 1 else {})
