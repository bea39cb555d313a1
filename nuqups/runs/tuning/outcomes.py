"""A trial's return and constraints, or a table of past trials, checked before they are stored."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from nuqups.agents.tuner import Tuner
from nuqups.errors import InputError, require
from nuqups.logs.episodes import Log, open_log
from nuqups.logs.headers import Layout, listed
from nuqups.logs.past_trials import trial_table
from nuqups.logs.text import Text
from nuqups.problem.columns import RETURN, parse_columns
from nuqups.problem.episode import Episode
from nuqups.problem.tuning import NAME, require_name
from nuqups.runs.folder import command
from nuqups.runs.journal import Journal, Origin
from nuqups.runs.outcomes import FAILED, Outcome, Told, stored_limit, trial_digest

MAX_FOUND = 10  # constraints that are taken from a table unasked
PREFIX = re.compile(r"^constraints?[\s_./:]+", re.IGNORECASE)


class TuningOutcome(Outcome):
    def __init__(self, journal: Journal, tuner: Any, again: bool, constraints: Any) -> None:
        super().__init__(journal, tuner.task, tuner, again)
        self.tuner: Tuner = tuner
        self.given = {} if constraints is None else constraints
        require(isinstance(self.given, Mapping), "constraints must be a dict of numbers by name")
        episodes, declared = journal.episodes(), self.tuner.task.constraints
        told = next((list(one.constraints) for one in episodes if one.constraints), None)
        require(
            told is None or declared is None or set(told) == set(declared),
            f"task.constraints must be {told}, which this run's trials have",
        )
        self.names: list[str] | None = told if declared is None else declared
        self.seen = {
            trial_digest(
                np.array(origin.parameters), episodes[n - 1]
            ): f"episode {n} ({origin.source})"
            for n, origin in journal.origins().items()
        }

    def read(self, logs: Sequence[Log], total_reward: float | None, failed: bool) -> list[Told]:
        if not logs:
            return [self._result(total_reward, failed)]
        scored = total_reward is not None or failed or self.given
        require(not scored, "a table of trials has its own returns and constraints")
        require(self.waiting is None, "a trial is waiting: tell its outcome before other trials")
        return [told for log in logs for told in self._table(log)]

    def _result(self, total_reward: float | None, failed: bool) -> Told:
        ask = command("ask", self.journal.folder)
        require(self.waiting is not None, f"no trial is waiting: get one with `{ask}`")
        assert self.waiting is not None
        for name, value in self.given.items():
            require_name("constraint", name)
            number = value is None or (isinstance(value, Real) and not isinstance(value, bool))
            require(number, f"constraint {name} must be a number, at most 0 if kept, not {value!r}")
        names = list(self.given) if self.names is None else self.names
        complete = set(self.given) == set(names) or (failed and set(self.given) <= set(names))
        wanted = " ".join(f"--constraint {name}=X" for name in names) or "no constraint"
        require(complete, f"this run's trials need {wanted}, but got {list(self.given)}")
        limits = {name: stored_limit(self.given.get(name)) for name in names} or None
        failure = FAILED if failed else None
        episode = Episode(float(total_reward or 0), 0, failure=failure, constraints=limits)
        values = list(self.waiting["parameters"].values())
        return episode, Origin("the command line", None, values, asked=True)

    def _table(self, log: Log) -> list[Told]:
        text, task = open_log(log), self.tuner.task
        if not isinstance(text, Text):
            raise InputError(f"past trials come as a CSV with {listed([*task.parameters, RETURN])}")
        columns = parse_columns(task.columns, [*task.parameters, *(self.names or ())], ())
        headers, notes = self._constraint_headers(
            text, Layout([*task.parameters, RETURN], columns, episodic=False)
        )
        table = trial_table(text, self.tuner.names, columns, list(headers.values()))
        self.names = list(headers) or self.names
        probe = Tuner(task, 0).optimiser
        for row, values in zip(table.rows, table.stacked(self.tuner.names), strict=True):
            try:
                probe.check(values)
            except ValueError as error:
                raise InputError(f"{table.source}, row {row}: {error}") from error
        table.notes[:0] = notes
        return self._rows(table, self.tuner.names, headers)

    def _constraint_headers(self, text: Text, layout: Layout) -> tuple[dict[str, str], list[str]]:
        """Each constraint's header by its name, and notes on that choice."""
        header = text.find_header(layout)[2]
        known = replace(layout, names=[*layout.names, *(self.names or ())])
        taken = {place for name in known.names for place in known.find(header, name)[0]}
        others = {place: cell for place, cell in enumerate(header.cells) if place not in taken}
        marked = {PREFIX.sub("", cell): cell for cell in others.values() if PREFIX.match(cell)}
        headers = {name: marked.get(name, name) for name in self.names or ()}
        notes = []
        if self.tuner.task.constraints is None:
            unknown = {
                others[place]: values
                for place, values in text.measurements(layout).items()
                if others.get(place) and others[place] not in headers.values()
            }
            if self.names is None:
                plain = {cell: cell for cell, values in unknown.items() if (values < 0).any()}
                headers = {PREFIX.sub("", cell): cell for cell in plain} | marked
            self._require_decided(text, headers, unknown)
            if headers and self.names is None:
                notes = [
                    f"Took {listed(list(headers))} for constraints, of which at most 0 is allowed."
                ]
        ignored = [cell for cell in others.values() if cell and cell not in headers.values()]
        return headers, notes + [f"Ignored {listed(ignored)}."] * bool(ignored)

    def _require_decided(
        self, text: Text, headers: Mapping[str, str], numeric: Iterable[str]
    ) -> None:
        """A constraint that every trial broke looks like any other measurement, so ask."""
        doubtful = [cell for cell in numeric if cell not in headers.values()]
        if self.names is None:
            many = len(headers) > MAX_FOUND
            doubtful += [cell for name, cell in headers.items() if many or not NAME.fullmatch(name)]
        if doubtful:
            certain = [name for name, cell in headers.items() if cell not in doubtful]
            setting = shlex.quote(f"task.constraints=[{','.join(certain)}]")
            raise InputError(
                f"{text.source}: is {listed(doubtful, 6)} a constraint, of which at most 0 is "
                f"allowed? If not, tell the table again with {setting}; if so, add it to that list"
            )
