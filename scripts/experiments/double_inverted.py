"""InvertedDoublePendulum-v5's own reward, for double_inverted.yaml."""

from torch import Tensor


def reward(state: Tensor, action: Tensor) -> Tensor:
    x, _, lower_spin, upper_spin, lower, upper = state.unbind(-1)
    across = x + 0.6 * (lower.sin() + (lower + upper).sin())
    height = 0.6 * (lower.cos() + (lower + upper).cos())
    spinning = 1e-3 * lower_spin**2 + 5e-3 * upper_spin**2
    return 10 - 0.01 * across**2 - (height - 2) ** 2 - spinning
