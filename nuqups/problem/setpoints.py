"""What a policy may be told to hold at run time."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from nuqups.errors import InputError, require, require_choice

Command = Mapping[str, ArrayLike] | ArrayLike | None  # a lone set-point needs no name
ROUNDING = 1e-6  # of a range: its end may have passed through a float32


@dataclass(frozen=True)
class Setpoints:
    """The states that take a set-point, each with its range and its default command."""

    names: tuple[str, ...] = ()
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    default: tuple[float, ...] = ()
    home: tuple[float, ...] = ()  # of every state: an angle is first read within half a turn of it

    @classmethod
    def from_dict(cls, values: Mapping[str, Sequence[Any]]) -> "Setpoints":
        """The inverse of `dataclasses.asdict`, through JSON too."""
        return cls(**{key: tuple(value) for key, value in values.items()})

    @property
    def command(self) -> dict[str, float]:
        """The default, by name."""
        return dict(zip(self.names, self.default, strict=True))

    def with_default(self, values: ArrayLike) -> "Setpoints":
        return replace(self, default=tuple(np.asarray(values, dtype=float).tolist()))

    def values(self, command: Command, batch: tuple[int, ...] = ()) -> np.ndarray:
        """(*batch, S) checked set-points. Those that `command` leaves out take their default."""
        values = np.empty((*batch, len(self.names)))
        values[...] = self.default
        for name, value in self._by_name(command).items():
            index = self._index(name)
            if isinstance(value, float | int) and self.low[index] <= value <= self.high[index]:
                values[..., index] = value  # at once, since a control loop waits
                continue
            wanted = f"a number, or one for each of {batch} rows" if batch else "a number"
            values[..., index] = self._checked(name, value, batch, wanted)
        return values

    def coming(self, upcoming: Command, present: np.ndarray, batch: tuple[int, ...]) -> np.ndarray:
        """(*batch, K, S) checked set-points. Each holds its last value, or else its present one."""
        series = {}
        for name, value in self._by_name(upcoming).items():
            wanted = "a list of numbers" + f", or one for each of {batch} rows" * bool(batch)
            series[self._index(name)] = self._checked(name, value, (*batch, -1), wanted)
        steps = max((own.shape[-1] for own in series.values()), default=0)
        values = np.zeros((*batch, steps, len(self.names))) + present[..., None, :]
        for index, own in series.items():
            if own.shape[-1]:
                values[..., index] = own[..., np.arange(steps).clip(max=own.shape[-1] - 1)]
        return values

    def _index(self, name: str) -> int:
        require_choice("set-point", name, self.names)
        return self.names.index(name)

    def _checked(self, name: str, given: Any, shape: tuple[int, ...], wanted: str) -> np.ndarray:
        """A length of -1 is that of what is given."""
        index = self._index(name)
        try:
            array = np.asarray(given, dtype=float)
            values = np.empty([array.shape[-1] if n < 0 else n for n in shape])
            values[...] = array
        except (TypeError, ValueError, IndexError):
            raise InputError(f"the set-point of {name} must be {wanted}") from None
        low, high = self.low[index], self.high[index]
        slack = ROUNDING * (high - low)
        inside = (low - slack <= values) & (values <= high + slack)
        if not inside.all():
            raise InputError(
                f"the set-point of {name} must be from {low:g} to {high:g}, as task.setpoints "
                f"says, not {np.extract(~inside, values)[0]:g}"
            )
        return values

    def _by_name(self, command: Command) -> Mapping[str, ArrayLike]:
        if command is None or (isinstance(command, Mapping) and not command):
            return {}
        require(self.names, "this policy takes no set-point: its task has no task.setpoints")
        if isinstance(command, Mapping):
            return command
        require(len(self.names) == 1, f"give the set-points by name, like {self.command}")
        return {self.names[0]: command}
