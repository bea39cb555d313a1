"""What a controller keeps between calls. exports/graph.py writes the same steps for firmware."""

import numpy as np

from nuqups.errors import require
from nuqups.problem.window import Window


class Memory:
    """One window for each row of a batch. After a reset the system counts as still, at `rest`."""

    def __init__(self, window: Window, rest: np.ndarray, home: tuple[float, ...]) -> None:
        self.window, self.rest, self.home = window, rest, np.array(home)
        self.seen: np.ndarray | None = None
        self.action = rest  # the last that was applied

    def reset(self) -> None:
        self.seen, self.action = None, self.rest

    def read(self, state: np.ndarray, setpoint: np.ndarray) -> np.ndarray:
        """The window that ends in this state."""
        window, before = self.window, self.seen
        if before is not None:
            require(
                before.shape[:-1] == state.shape[:-1],
                f"the policy remembers a batch of shape {before.shape[:-1]}, and this one has "
                f"{state.shape[:-1]}: call reset() first",
            )
        if self.home.size and any(window.system.is_angle):
            # A linear law's error must not leap where the sensor wraps.
            near = self.home if before is None else before[..., window.parts[0]]
            state = near + window.system.difference(state, near)
        if before is None:
            seen = window.begin(state, self.action, setpoint)
        else:
            seen = window.advance(before, self.action, state)
        self.seen = seen = window.commanded(seen, setpoint)
        return seen
