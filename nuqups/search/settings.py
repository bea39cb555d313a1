"""How much work a search does."""

import math
from dataclasses import dataclass, fields

from nuqups.errors import require


@dataclass(frozen=True)
class Settings:
    """`nuqups.Search` describes each."""

    effort: float = 1.0
    plans: int = 12
    samples: int = 48
    rounds: int = 10
    iterations: int = 6
    starts: int = 24
    regulators: int = 48
    generations: int = 4
    population: int = 128
    robust_steps: int = 10
    steps: int = 10
    promise: float = 0.05
    enough: float = 0.01
    table_nodes: int = 1_200_000

    def __post_init__(self) -> None:
        for name in (entry.name for entry in fields(Settings)):
            value = getattr(self, name)
            valid = isinstance(value, int | float) and 0 <= value < math.inf
            valid = valid and (value > 0 or name == "steps")
            require(valid, f"the search's {name} must be a positive number, not {value!r}")

    def scaled(self, count: float) -> int:
        return math.ceil(self.effort * count)
