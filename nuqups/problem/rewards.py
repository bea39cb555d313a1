"""Rewards of an action and the state that it led to."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from nuqups.errors import InputError, require
from nuqups.problem.arrays import constant
from nuqups.problem.cubature import sigma_points
from nuqups.problem.formula import evaluated, exponent_of
from nuqups.problem.space import Space


class Reward:
    """States are (..., D), actions (..., F) and rewards (...)."""

    height = 0.0  # of its peak, where its form tells: no data may have come near that

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        raise NotImplementedError

    def expected(self, mean: Tensor, variance: Tensor, action: Tensor) -> Tensor:
        """The mean reward under a Gaussian with independent axes, by a rule of degree 3."""
        points = sigma_points(mean, torch.diag_embed(variance.clamp_min(1e-300).sqrt()))
        return self(points, action.unsqueeze(-2).expand(*points.shape[:-1], -1)).mean(-1)

    def cost(self, state: Tensor, action: Tensor) -> Tensor:
        """What a trajectory planner minimises: it must slope even far from the target."""
        return -self(state, action)


class FunctionReward(Reward):
    """Any torch function `(state, action) -> reward`."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.function = function

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        value = self.function(state, action)
        if not isinstance(value, Tensor):
            return value
        return (value.squeeze(-1) if value.ndim == state.ndim else value).to(state)


class SaturatingReward(Reward):
    """exp(-d²/2) for some distance d from the target."""

    def squared_distance(self, state: Tensor) -> Tensor:
        raise NotImplementedError

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return torch.exp(-0.5 * self.squared_distance(state))

    def cost(self, state: Tensor, action: Tensor) -> Tensor:
        # Equal to 1 - reward near the target, but never flat.
        return torch.log1p(0.5 * self.squared_distance(state))


class GaussianReward(SaturatingReward):
    """Equation 4, with a width for each state that matters."""

    def __init__(
        self, space: Space, target: Mapping[str, float], widths: Mapping[str, float]
    ) -> None:
        require(widths, "widths must name at least one state")
        self.space = space
        self.target = space.vector(target, 0.0)
        self.precision = tuple(width**-2 for width in space.vector(widths, math.inf))

    def squared_distance(self, state: Tensor) -> Tensor:
        gap = self.space.difference(state, constant(self.target, state))
        return gap.square() @ constant(self.precision, state)

    def expected(self, mean: Tensor, variance: Tensor, action: Tensor) -> Tensor:
        """Exact, but for the mass of an angle that lies over half a turn from the target."""
        gap = self.space.difference(mean, constant(self.target, mean))
        precision = constant(self.precision, mean)
        widening = 1 + variance * precision
        return torch.exp(-0.5 * (gap.square() * precision / widening + widening.log()).sum(-1))


class QuadraticReward(Reward):
    """Minus weighted squares of the distance from the target and of the action."""

    def __init__(
        self,
        space: Space,
        target: Mapping[str, float],
        weights: Mapping[str, float],
        action_weight: float = 0.0,
    ) -> None:
        self.space = space
        self.target = space.vector(target, 0.0)
        self.weights = space.vector(weights, 0.0)
        self.action_weight = action_weight

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        gap = self.space.difference(state, constant(self.target, state))
        effort = self.action_weight * action.square().sum(-1)
        return -(gap.square() @ constant(self.weights, state)) - effort


class TipReward(SaturatingReward):
    """Falls with the distance of the last rod's tip from its upright place over the target."""

    def __init__(
        self,
        space: Space,
        target: Mapping[str, float],
        cart: str,
        rods: Mapping[str, float],
        width: float,
    ) -> None:
        self.cart, self.place, self.width = space.index(cart), target.get(cart, 0.0), width
        self.rods = {space.index(angle): length for angle, length in rods.items()}

    def squared_distance(self, state: Tensor) -> Tensor:
        across = state[..., self.cart] - self.place
        below = torch.zeros_like(across)
        for angle, length in self.rods.items():
            across = across - length * state[..., angle].sin()
            below = below + length * (1 - state[..., angle].cos())
        return (across.square() + below.square()) / self.width**2


class ReachReward(Reward):
    """Minus the distance from a planar arm's tip to a point in the state, and the effort."""

    def __init__(
        self,
        space: Space,
        target: Mapping[str, float],
        links: Mapping[str, float],
        point: Sequence[str],
    ) -> None:
        require(not target, "the reach reward takes its target from the state, in reward.point")
        self.joints = [space.index(joint) for joint in links]
        self.lengths = tuple(links.values())
        self.point = [space.index(name) for name in point]

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        headings = state[..., self.joints].cumsum(-1)
        tip = torch.stack([headings.cos(), headings.sin()], -2) @ constant(self.lengths, state)
        # The small floor keeps the gradient finite on the point itself.
        distance = ((tip - state[..., self.point]).square().sum(-1) + 1e-6).sqrt()
        return -distance - action.square().sum(-1)


class FormulaReward(Reward):
    """Arithmetic on the names of states and actions, such as `-wrap(theta)**2 - 0.1*u**2`."""

    def __init__(self, space: Space, target: Mapping[str, float], formula: str) -> None:
        self.space, self.formula = space, formula
        self.exponent, self.height = exponent_of(formula)
        try:
            self(torch.zeros(len(space.states)), torch.zeros(len(space.actions)))
        except RecursionError:
            raise InputError("the reward's formula has too many terms") from None

    def __call__(self, state: Tensor, action: Tensor) -> Tensor:
        return evaluated(self.formula, self.space.named(state, action))

    def cost(self, state: Tensor, action: Tensor) -> Tensor:
        if self.exponent is None:
            return -self(state, action)
        # Like 1 - exp near the top, but never flat.
        return -evaluated(self.exponent, self.space.named(state, action)).asinh()


REWARDS: dict[str, Callable[..., Reward]] = {
    "quadratic": QuadraticReward,
    "tip": TipReward,
    "reach": ReachReward,
    "formula": FormulaReward,
}
