"""A trial's return and constraints, or a table of past trials, checked before they are stored."""

import re
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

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
from nuqups.runs.outcomes import FAILED, Outcome, Told, stored_limit

PREFIX = re.compile(r"^constraints?[\s_./:]+", re.IGNORECASE)


class TuningOutcome(Outcome):
    def __init__(self, journal: Journal, tuner: Any, again: bool, constraints: Any) -> None:
        super().__init__(journal, tuner.task, tuner, again)
        self.tuner: Tuner = tuner
        self.given = {} if constraints is None else constraints
        require(isinstance(self.given, Mapping), "constraints must be a dict of numbers by name")
        told = (list(one.constraints) for one in journal.episodes() if one.constraints)
        declared = self.tuner.task.constraints
        self.names: list[str] | None = next(told, None) if declared is None else declared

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
        headers, notes = self._constraint_headers(text, Layout([*task.parameters, RETURN], columns))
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
        """Each constraint's header by its name, and notes on that choice.

        Until the run knows its constraints, they are the other columns with a negative number.
        """
        header = text.find_header(layout)[2]
        taken = {place for name in layout.names for place in layout.find(header, name)[0]}
        others = [cell for place, cell in enumerate(header.cells) if cell and place not in taken]
        found = {PREFIX.sub("", cell): cell for cell in others}
        if self.names is not None:
            prefixed = {name: cell for name, cell in found.items() if name != cell}
            return {name: prefixed.get(name, name) for name in self.names}, []
        headers = {
            name: cell
            for name, cell in found.items()
            if name != cell or _holds_negative(text, layout, cell)
        }
        unnamed = [cell for name, cell in headers.items() if not NAME.fullmatch(name)]
        require(
            not unnamed, f"{text.source}: is {listed(unnamed)} a constraint? Set task.constraints"
        )
        ignored = [cell for cell in others if cell not in headers.values()]
        notes = [f"Took {listed(list(headers))} for constraints, of which at most 0 is allowed."]
        return headers, notes * bool(headers) + [f"Ignored {listed(ignored)}."] * bool(ignored)


def _holds_negative(text: Text, layout: Layout, header: str) -> bool:
    try:
        table = text.table(Layout([*layout.names, header], layout.columns, episodic=False))
    except InputError:  # a column of text
        return False
    return bool((table.columns[header] < 0).any())
