"""What `tell` says of its logs."""

from dataclasses import dataclass, field

from nuqups.logs import timing
from nuqups.logs.episodes import Reading


@dataclass(frozen=True)
class LogReport:
    source: str
    read: str  # how much, and at what rate
    notes: list[str]  # what was mapped, converted, split, filled or skipped
    findings: list[str]  # glitches, and what contradicts the task

    @classmethod
    def of(cls, reading: Reading, episodes: int, findings: list[str]) -> "LogReport":
        steps, table = sum(len(piece.actions) for piece in reading.pieces), reading.table
        read = f"{episodes} episode{'s' * (episodes > 1)}, {steps} step{'s' * (steps > 1)}"
        if reading.period is None or table.clock is None:
            read += ", with no clock: rows are taken to be one decision apart"
        else:
            read += f" of {timing.rate(reading.period)} by {table.clock.header!r}"
            read += "" if reading.in_seconds else ", taken as seconds"
        return cls(table.source, read, table.notes, findings)

    def __str__(self) -> str:
        lines = [*self.notes, *(f"Check: {finding}" for finding in self.findings)]
        return "\n  ".join([f"Read {self.source}: {self.read}.", *lines])


@dataclass(frozen=True)
class Report:
    """`str(report)` is what the shell shows."""

    logs: list[LogReport] = field(default_factory=list)

    @property
    def findings(self) -> list[str]:
        return [f"{log.source}: {finding}" for log in self.logs for finding in log.findings]

    def __str__(self) -> str:
        return "\n".join(map(str, self.logs))
