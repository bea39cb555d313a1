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
