"""Which controller to recommend: the newest, one that has worked, or the user's own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nuqups.agents.base import Trial
from nuqups.agents.imitation import imitate_logs
from nuqups.closed_loop import Candidate
from nuqups.policies.controller import Controller
from nuqups.problem.episode import Episode
from nuqups.problem.task import Task
from nuqups.problem.windowed import commanded_rewards, unwindowed
from nuqups.search.objective import steady_state
from nuqups.search.problem import Problem
from nuqups.search.selection import RELIABLE, Selection, succeeds

LATE = 0.2  # the share of a real episode, at its end, that shows its steady state
WHOLE = 0.9  # of the steps that the model predicts: an episode so long has lasted
OWN_ACTIONS = 0.1  # of the action's radius: how far logged actions may be from the policy's
CHECKED_STEPS = 2000  # of a log, for that


class Tried(NamedTuple):
    controller: Controller
    episode: Episode | None  # None if it did not last


@dataclass(frozen=True)
class Incumbent:
    controller: Controller
    proven: bool = False  # it has worked on the real system
    inherited: bool = False  # it is the user's own

    def revised(
        self, problem: Problem, found: Controller, tried: Sequence[Tried], failed: bool = False
    ) -> "Incumbent":
        """The best of those that have worked, unless the model is evidence enough for `found`.

        It is not just after an episode has `failed`: a runaway may have spoiled its fit.
        """
        own, selection, new = self.controller, problem.once(Selection), candidate(problem, found)
        if self.inherited:  # the model alone never replaces the user's
            tried = [one for one in tried if not same(one.controller, own)]
            if not any(one.episode for one in tried):
                return self
        proven = [own] if self.proven else []
        for one in tried:
            proven = [other for other in proven if not same(other, one.controller)]
            proven += [one.controller] if worked(problem, one, new) else []
        if not proven:
            return Incumbent(found)
        best = min(proven, key=lambda one: selection.regret(candidate(problem, one)))
        if not failed and _supersedes(problem, new, candidate(problem, best)):
            return Incumbent(found)
        return Incumbent(best, True, self.inherited and best is own)

    def confirmed(self, problem: Problem, tried: Sequence[Tried]) -> bool:
        """Whether these were all trials of it, and it worked in each."""
        own = self.controller
        return bool(tried) and all(
            same(one.controller, own) and worked(problem, one, candidate(problem, own))
            for one in tried
        )


def _supersedes(problem: Problem, untried: Candidate, proven: Candidate) -> bool:
    """A better policy waits for its own trial, unless it is reliable and the proven one is not.

    A model on which the proven one usually fails denies what really happened, and is no evidence.
    Where episodes differ and none has to be survived, one real episode says little.
    """
    selection, task = problem.once(Selection), problem.loop.task
    if not selection.beats(untried, proven):
        return False
    if task.setpoints or (problem.varied and not task.limits):
        return True
    riskier = selection.successes(proven, beside=untried) < RELIABLE
    return riskier and selection.reliable(untried) and selection.successes(proven) > 0.5


def worked(problem: Problem, tried: Tried, promising: Candidate) -> bool:
    """Whether a whole real episode ended about as well as a policy promises to on the model."""
    if (episode := tried.episode) is None:
        return False
    task, tensor = unwindowed(problem.loop.task), problem.seen.new_tensor
    assert episode.observations is not None and episode.actions is not None
    late = -math.ceil(LATE * min(len(episode.actions), task.horizon))
    states, actions = tensor(task.space.state(episode.observations[late:])), episode.actions[late:]
    held = tried.controller.setpoints.default or None
    commands = held if episode.wanted is None else episode.wanted[late:]
    steady = steady_state(task, commanded_rewards(task, states, tensor(actions), commands))
    return bool(succeeds(problem, steady, problem.once(Selection).outcome(promising).steady_state))


def logged_controller(
    problem: Problem, task: Task, rest: np.ndarray, logs: list[Episode], found: Controller
) -> Incumbent | None:
    """The controller behind these logs, if it is linear and has done the task in them."""
    if not logs or task.controller is False or task.memory == 0 or task.space.discrete:
        return None
    controller = imitate_logs(task, rest, logs)
    if controller and worked(problem, Tried(controller, logs[-1]), candidate(problem, found)):
        return Incumbent(controller, proven=True, inherited=True)
    return None


def as_tried(task: Task, trial: Trial, episode: Episode) -> Tried | None:
    """None unless these are the trial's own actions: a user may tell any log for a trial."""
    if episode.observations is None or episode.actions is None or not len(episode.actions):
        return Tried(trial.controller, None) if episode.failure else None
    actions = episode.actions[:CHECKED_STEPS]
    own = trial.replayed(episode.observations, actions)
    gaps = (own.round() if task.rounded else own) - actions
    if np.abs(gaps / trial.controller.space.action_radius).mean() >= OWN_ACTIONS:
        return None
    lasted = not episode.failure and episode.ending not in ("terminated", "limit")
    lasted = lasted and len(episode.actions) >= WHOLE * task.steps
    return Tried(trial.controller, episode if lasted else None)


def candidate(problem: Problem, controller: Controller) -> Candidate:
    parameters = problem.seen.new_tensor(controller.parameters)
    return Candidate(controller.policy, parameters, controller.window)


def same(controller: Controller, other: Controller) -> bool:
    return np.array_equal(controller.parameters, other.parameters)
