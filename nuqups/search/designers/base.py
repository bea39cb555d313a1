"""The seam between the search and the ways to propose a policy."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor

from nuqups.policies.base import Policy
from nuqups.search.problem import Problem


class Proposal(NamedTuple):
    """Candidates from a designer.

    Args:
        parameters: (C, P), one row for each.
        final: They are optimal on the model, so neither later designers nor gradient ascent run.
        policy: Their structure, where it is not that of the problem's loop.

    Example:
        >>> nuqups.Proposal(problem.loop.policy.random(problem.seen, 200, problem.rng))
    """

    parameters: Tensor
    final: bool = False
    policy: Policy | None = None


class Designer(ABC):
    """Proposes policies, which the search screens, refines and selects among.

    Example:
        >>> class Guess(nuqups.Designer):
        ...     def propose(self, problem):
        ...         return nuqups.Proposal(problem.loop.policy.random(problem.seen, 9, problem.rng))
        >>> nuqups.Search(designers=[Guess(), *nuqups.Search().designers])
    """

    keeps_family: ClassVar[bool] = True  # its proposals are for the loop's own policy

    def suits(self, problem: Problem) -> bool:
        return True

    @abstractmethod
    def propose(self, problem: Problem) -> Proposal: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
