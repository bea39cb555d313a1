"""Running a stored torch program on symbols, for export."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from nuqups.errors import InputError
from nuqups.tracing.operators import AFFINE, MOVING, operator
from nuqups.tracing.program import Program, resolved, step_function
from nuqups.tracing.symbols import Symbol, entrywise, pooled, symbol


def _reduction(operation: str) -> Callable[..., Symbol]:
    def reduced(x: Symbol, axes: Any = (), keepdim: bool = False, **_: Any) -> Symbol:
        """The result's shape is restored by `lower`."""
        axes = [axes] if isinstance(axes, int) else list(axes or range(x.ndim))
        moved = Symbol(x.node, np.moveaxis(x.places, axes, range(len(axes))))
        return moved.reshape(math.prod(moved.shape[: len(axes)]), -1).reduced(operation, 0)

    return reduced


def _trunc(x: Any) -> Any:
    return np.sign(x) * np.floor(abs(x))


def _divide(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return x / y
    return np.floor(x / y) if rounding_mode == "floor" else _trunc(x / y)


def _round(x: Any, decimals: int = 0) -> Any:
    """Halves go to the even side."""
    x = x * 10.0**decimals
    up = np.floor(x + 0.5)
    return (up - ((up - x == 0.5) & (up % 2 == 1))) / 10.0**decimals


_ALIKE = "abs acos acosh asin asinh atan atan2 atanh cos cosh exp floor log maximum minimum pow"
_ALIKE += " remainder sign sin sinh sqrt tan tanh where bitwise_and bitwise_or bitwise_not"

# Each of torch's operators in NumPy's terms.
FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _ALIKE.split()},
    **{name: _reduction(name.removeprefix("a")) for name in ("amax", "amin", "max", "min", "prod")},
    "add": lambda x, y, alpha=1: x + (y if alpha == 1 else alpha * y),
    "addmm": lambda bias, x, y, beta=1, alpha=1: beta * bias + alpha * (x @ y),
    "any": lambda x, *axes: _reduction("max")(x != 0, *axes),
    "bmm": np.matmul,
    "ceil": lambda x: -np.floor(-x),
    "clamp": lambda x, low=None, high=None: np.clip(x, low, high),
    "div": _divide,
    "eq": np.equal,
    "erf": partial(entrywise, "erf"),
    "expm1": lambda x: np.exp(x) - 1,
    "fmod": lambda x, y: x - y * _trunc(x / y),
    "ge": np.greater_equal,
    "gt": np.greater,
    "isinf": lambda x: ~np.isfinite(x) & (x == x),
    "isnan": lambda x: x != x,
    "le": np.less_equal,
    "log10": lambda x: np.log(x) / math.log(10),
    "log1p": lambda x: np.log(x + 1),
    "log2": lambda x: np.log(x) / math.log(2),
    "logical_and": lambda x, y: (x != 0) & (y != 0),
    "logical_not": lambda x: x == 0,
    "logical_or": lambda x, y: (x != 0) | (y != 0),
    "lt": np.less,
    "mm": np.matmul,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "reciprocal": lambda x: 1 / x,
    "relu": lambda x: np.maximum(x, 0),
    "round": _round,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: (np.tanh(x / 2) + 1) / 2,
    "sub": lambda x, y, alpha=1: x - (y if alpha == 1 else alpha * y),
    "trunc": _trunc,
}


def lower(program: Program, row: Symbol, shared: Sequence[Tensor]) -> Symbol:
    """`program(row as a batch of one, *shared)`, flat. An example runs beside it, for the types."""
    examples: list[Any] = [torch.ones(1, row.size, dtype=torch.float64), *shared]
    values: list[Any] = [row[None], *shared]
    for name, arguments, keywords in program.steps:
        examples.append(step_function(name, arguments, keywords, "cpu")(examples))
        given = [] if name == "constant" else resolved(arguments, values)
        if not _symbols(given):
            values.append(examples[-1])
            continue
        options = {key: resolved(value, values) for key, value in keywords.items()}
        values.append(_step(name, given, options, examples[-1]))
    return symbol(values[-1]).reshape(-1)


def _symbols(arguments: Any) -> list[Symbol]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Symbol)]


def _step(name: str, arguments: list[Any], options: dict[str, Any], example: Any) -> Any:
    base, call = name.partition(".")[0], partial(operator(name), **options)
    if base == "getitem" and arguments[1] < len(arguments[0]):
        return call(*arguments)
    if base in MOVING:
        return _moved(call, arguments)
    if base in AFFINE and len(_symbols(arguments)) == 1:
        return _affine(call, arguments).reshape(example.shape)
    first = example[0] if isinstance(example, tuple) else example
    # Integers would round, and their bits are not truth values.
    if first.dtype != torch.int64 and (base in FORMULAS or base == "_to_copy"):
        if base == "_to_copy":
            return arguments[0] if first.is_floating_point() else arguments[0] != 0
        arrays = tree_map_only(Tensor, lambda tensor: tensor.double().numpy(), arguments)
        result = FORMULAS[base](*arrays, **options).reshape(first.shape)
        return [result] if first is not example else result  # without the indices of a maximum
    base = "argmax" if base == "getitem" else base
    raise InputError(f"the policy uses torch's operator {base!r}, which cannot be exported")


def _moved(call: Callable[..., Any], arguments: list[Any]) -> Any:
    """Run the operator on the entries' places, to see where each one goes."""

    def moves(x: Any) -> bool:
        return isinstance(x, Symbol) or (isinstance(x, Tensor) and x.is_floating_point())

    node, places = pooled([leaf for leaf in tree_leaves(arguments) if moves(leaf)])
    tensors = (torch.tensor(own.copy(), dtype=torch.float64) for own in places)
    moved = call(*tree_map(lambda leaf: next(tensors) if moves(leaf) else leaf, arguments))
    return tree_map(lambda at: Symbol(node, at.long().numpy()), moved)


def _affine(call: Callable[..., Tensor], arguments: list[Any]) -> Any:
    [own] = _symbols(arguments)

    def function(x: Tensor) -> Tensor:
        return call(*tree_map_only(Symbol, lambda _: x.view(own.shape), arguments)).flatten()

    zero = torch.zeros(own.size, dtype=torch.float64)
    matrix = torch.func.jacrev(function)(zero).T
    return own.reshape(-1) @ matrix.numpy() + function(zero).numpy()
