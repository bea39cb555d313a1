"""The user's working controller as a linear law on a window, which can be stored and exported."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nuqups.agents.probing import PROBES, Record, probed
from nuqups.errors import require
from nuqups.policies.controller import Controller
from nuqups.policies.linear import Linear
from nuqups.problem.episode import Episode
from nuqups.problem.glitches import likely_readings
from nuqups.problem.task import Task
from nuqups.problem.window import Window
from nuqups.problem.windowed import rate_limited

LAGS = (0, 0), (1, 0), (2, 1), (3, 2), (8, 0)  # changes and actions; the last is for a filter
PROBE_ERROR = 0.2  # of the spread of its actions: how far an imitation may be from the controller
LOG_ERROR = 0.3  # of the changes of a log's actions
LOG_STEPS, LOGS = 1000, 3  # the most that are read
SIMPLER = 1.1  # a smaller window wins unless its error is this many times larger
EXACT = 1e-7  # of the action's radius


def imitate_controller(task: Task, rest: np.ndarray) -> Controller:
    """`task.controller`, from its answers to small and large motions about the target."""
    require(not task.space.discrete, "task.controller needs continuous actions")
    record, imitator = probed(task), _Imitator(task, rest)
    # Controllers differ in how they wind up, so only the steps before any saturation count.
    rows = imitator.free(record.actions).cumprod(0).astype(bool)
    windows, actions = imitator.windows(record)[rows], record.actions[rows]
    require(len(actions) > PROBES, "task.controller nearly always acts at or past the limits")

    def error(controller: Controller) -> float:
        window = replace(controller.window, max_change=())
        own = Controller(
            controller.policy, controller.parameters, rest, window, controller.setpoints
        )
        pairs = zip(record.observations, record.setpoints, strict=True)
        return imitator.size(np.array([own.act(*pair) for pair in pairs]) - record.actions)

    fits = [imitator.fit(form, windows, actions, None) for form in imitator.forms()]
    best, missed = _simplest([(controller, error(controller)) for controller, _ in fits])
    spread = imitator.size(record.actions - record.actions.mean((0, 1)))
    require(
        missed <= PROBE_ERROR * spread + EXACT,
        f"task.controller is too far from a linear law with limits, such as a PID or an LQR: the "
        f"nearest misses its actions by {missed / max(spread, EXACT):.0%} of their spread. Leave "
        "it out, and tell logs of it instead",
    )
    return best


def imitate_logs(task: Task, rest: np.ndarray, logs: Sequence[Episode]) -> Controller | None:
    """The linear controller that made these logs, if one did."""
    imitator, parts = _Imitator(task, rest), []
    for number, log in enumerate(logs[-LOGS:]):
        assert log.observations is not None and log.actions is not None
        actions = log.actions[:LOG_STEPS]
        setpoints = task.commands.values(None, (len(actions),))
        setpoints = setpoints if log.setpoints is None else log.setpoints[: len(actions)]
        seen = likely_readings(task, log.observations, log.actions)[: len(actions)]
        windows = imitator.windows(Record(seen, setpoints, actions))
        free = imitator.free(actions)
        # A log may begin anywhere, and after a saturation the integral is anyone's guess.
        rows = free & (np.arange(len(actions)) > imitator.whole.depth)
        runs = number * (LOG_STEPS + 1) + (~free).cumsum()
        moves = np.diff(actions, axis=0, prepend=actions[:1])
        parts.append([values[rows] for values in (windows, actions, runs, moves)])
    windows, actions, runs, moves = map(np.concatenate, zip(*parts, strict=True))
    spare = len(runs) - len(np.unique(runs))
    forms = [form for form in imitator.forms() if 4 * len(form.space.states) < spare]
    if not forms:
        return None
    best, missed = _simplest([imitator.fit(form, windows, actions, runs) for form in forms])
    return best if missed < LOG_ERROR * imitator.size(moves) else None


class _Imitator:
    def __init__(self, task: Task, rest: np.ndarray) -> None:
        self.task, self.space, self.rest = task, task.space, rest
        self.commands = task.commands
        if any(task.space.is_angle):  # a linear law must not leap where a sensor wraps
            home = self.commands.home or task.space.vector(task.target or {}, 0.0)
            self.commands = replace(self.commands, home=home)
        held = self.commands.command or task.target or {}
        self.sums = tuple((name, float(value)) for name, value in held.items())
        changes, actions = np.max(LAGS, 0).tolist()
        self.whole = Window(task.space, changes, actions, self.commands.names, sums=self.sums)

    def forms(self) -> Iterator[Window]:
        """The simplest first."""
        for changes, actions in LAGS:
            for sums in dict.fromkeys([(), self.sums]):
                kept = max(changes, bool(self.commands.home))
                yield replace(self.whole, changes=kept, actions=actions, sums=sums)

    def windows(self, record: Record) -> np.ndarray:
        policy, windows = Linear(self.whole.space, squash="clip"), []
        idle = Controller(policy, policy.resting(self.rest), self.rest, self.whole, self.commands)
        steps = zip(record.observations, record.setpoints, record.actions, strict=True)
        for observation, setpoint, action in steps:
            idle.act(observation, setpoint)
            idle.applied(action)
            windows.append(idle.memory.window)
        return np.array(windows)

    def free(self, actions: np.ndarray) -> np.ndarray:
        return np.asarray(((actions > self.space.low) & (actions < self.space.high)).all(-1))

    def size(self, actions: np.ndarray) -> float:
        return float(np.sqrt(np.square(actions / self.space.action_radius).mean()))

    def fit(
        self, form: Window, windows: np.ndarray, actions: np.ndarray, runs: np.ndarray | None
    ) -> tuple[Controller, float]:
        """By least squares, with its error. Under an integral, each of `runs` has its own bias."""
        mixing = form.in_errors()
        if runs is None:  # probes show what it makes of a set-point alone
            mixing = np.hstack([mixing, np.eye(len(mixing))[:, form.parts[3]]])
        inputs = windows[:, self.whole.columns(form)] @ mixing
        drives = self.space.unit_action(actions)
        groups = runs if runs is not None and form.sums else np.zeros(len(inputs), int)
        x, y = _centred(inputs, groups), _centred(drives, groups)
        scale = np.maximum(x.std(0), 1e-9 * np.abs(inputs).max(0)) + 1e-300
        gains = np.linalg.lstsq(x / scale, y, rcond=1e-6)[0] / scale[:, None]
        bias = (drives - inputs @ gains)[groups == groups[0]].mean(0)
        window = form.joined(rate_limited(self.task))
        readout = np.zeros((len(window.space.states), len(bias)))
        readout[window.columns(form)] = mixing @ gains
        policy = Linear(window.space, squash="clip")
        parameters = policy.pack(np.append(readout, bias))
        missed = float(np.sqrt(np.square(y - x @ gains).mean()))
        controller = Controller(policy, parameters, self.rest, window, self.commands)
        return controller.safeguarded(self.task), missed


def _centred(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    _, members, counts = np.unique(groups, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), values.shape[1]))
    np.add.at(sums, members, values)
    return values - (sums / counts[:, None])[members]


def _simplest(fits: list[tuple[Controller, float]]) -> tuple[Controller, float]:
    least = min(error for _, error in fits)
    return next(fit for fit in fits if fit[1] <= SIMPLER * least + EXACT)
