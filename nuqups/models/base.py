"""The seam between models and everything that predicts with them."""

from abc import ABC, abstractmethod

from torch import Tensor


class Dynamics(ABC):
    """States are (..., D) and actions (..., F), in physical units."""

    sensor_sd: Tensor  # (D,): noise on what the policy sees; it also fixes the device

    @abstractmethod
    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of the next state, whose axes are independent."""

    def mean(self, state: Tensor, action: Tensor) -> Tensor:
        return self(state, action)[0]


class MeanDynamics(Dynamics):
    """A model taken at its word: its mean, with one (D,) variance everywhere. Much cheaper."""

    def __init__(self, model: Dynamics, variance: Tensor) -> None:
        self.model, self.variance, self.sensor_sd = model, variance, model.sensor_sd

    def __call__(self, state: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.mean(state, action), self.variance.expand_as(state)
