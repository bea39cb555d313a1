"""Trying the user's function at once, so that its fault does not show after a real episode."""

from collections.abc import Callable

from torch import Tensor

from nuqups.errors import InputError, require


def tried(
    function: Callable[[Tensor, Tensor], Tensor],
    state: Tensor,
    action: Tensor,
    shape: tuple[int, ...],
    wanted: str,
) -> Tensor:
    """Its value, which must be a tensor of `shape`. `wanted` begins the error's message."""
    try:
        value = function(state, action)
    except Exception as error:
        raise InputError(f"{wanted}, but it raised {type(error).__name__}: {error}") from error
    found = tuple(getattr(value, "shape", ()))
    require(
        isinstance(value, Tensor) and found == shape,
        f"{wanted}; for states {tuple(state.shape)} it gave {type(value).__name__} {found}",
    )
    return value
