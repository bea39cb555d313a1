"""The policy of `agent=pvi`."""

import itertools
from dataclasses import dataclass
from functools import cached_property

from nuqups.errors import require, require_count
from nuqups.policies.base import Parts
from nuqups.policies.rbf import RBF
from nuqups.problem.arrays import Array, constant, lookup


@dataclass(frozen=True)
class Greedy(RBF):
    """The best of a grid of actions, whose values are sums of bumps. Value iteration builds it."""

    bias: bool = False
    levels: int = 11  # along each action
    kind = "greedy"
    takes_memory = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("levels", self.levels, least=3)
        require(self.levels % 2, f"levels must be odd, to include the middle, not {self.levels}")
        require(self.outputs <= 1000, f"{self.levels} levels give over 1000 actions to choose from")

    @property
    def outputs(self) -> int:
        return self.levels ** len(self.space.actions)

    @cached_property
    def choices(self) -> tuple[tuple[float, ...], ...]:
        """The actions in [-1, 1]. The gentlest come first, and so win ties."""
        ticks = sorted((2 * rank / (self.levels - 1) - 1 for rank in range(self.levels)), key=abs)
        return tuple(itertools.product(ticks, repeat=len(self.space.actions)))

    def squashed(self, parts: Parts, drive: Array) -> Array:
        choices = constant(self.choices, drive)
        columns = constant(tuple(range(choices.shape[1])), drive)
        return lookup(choices.reshape(-1), len(columns) * drive.argmax(-1)[..., None] + columns)
