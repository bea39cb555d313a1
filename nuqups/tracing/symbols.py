"""Arrays whose values are not known yet. NumPy code that is run on them records what it computes.

So a law is written once, and an export is a trace of the very code that Python runs. Truth values
are 0 and 1. Whatever only moves entries about, such as indexing, records nothing.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# What every export must provide: these entry by entry, under NumPy's names; the reductions, over
# the last axis; and `input`, `constant`, `join`, `matmul` and `lookup`.
_ENTRYWISE = """
    absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh cos cosh divide erf exp floor
    isfinite less less_equal log maximum minimum multiply power sin sinh sqrt subtract tan tanh
    where
"""
ENTRYWISE = frozenset(_ENTRYWISE.split())
REDUCTIONS = frozenset({"sum", "prod", "max", "min", "argmax"})


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. Its result is stored flat, row by row."""

    operation: str
    shape: tuple[int, ...]
    operands: tuple["Symbol", ...] = ()
    content: Any = None  # an input's name, or a constant's flat values
    age: int = field(default_factory=count().__next__)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def result(self) -> "Symbol":
        return Symbol(self, np.arange(self.size).reshape(self.shape))


class Symbol(NDArrayOperatorsMixin):
    """An array of `places` in the result of a node."""

    def __init__(self, node: Node, places: Any) -> None:
        self.node, self.places = node, np.asarray(places)
        self.shape, self.ndim, self.size = self.places.shape, self.places.ndim, self.places.size

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            return NotImplemented
        return matmul(*inputs) if ufunc is np.matmul else entrywise(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        if function not in FUNCTIONS:
            return NotImplemented
        return FUNCTIONS[function](*arguments, **options)

    def __bool__(self) -> bool:
        raise TypeError("a symbol has no value to branch on: use where")

    def __getitem__(self, index: Any) -> "Symbol":
        return Symbol(self.node, self.places[index])

    def __iter__(self) -> Iterator["Symbol"]:
        return (Symbol(self.node, places) for places in self.places)

    def reshape(self, *shape: Any) -> "Symbol":
        return Symbol(self.node, self.places.reshape(*shape))

    def astype(self, _: Any) -> "Symbol":
        """For numbers that are whole already."""
        return self

    def clip(self, low: Any, high: Any) -> Any:
        above = self if low is None else entrywise("maximum", self, low)
        return above if high is None else entrywise("minimum", above, high)

    def dot(self, other: Any) -> "Symbol":
        return matmul(self, other)

    def reduced(self, operation: str, axis: int, keepdims: bool = False) -> "Symbol":
        operand = Symbol(self.node, np.moveaxis(self.places, axis, -1))
        result = Node(operation, operand.shape[:-1], (operand,)).result()
        return Symbol(result.node, np.expand_dims(result.places, axis)) if keepdims else result

    def sum(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self.reduced("sum", axis, keepdims)

    def prod(self, axis: int) -> "Symbol":
        return self.reduced("prod", axis)

    def max(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self.reduced("max", axis, keepdims)

    def argmax(self, axis: int) -> "Symbol":
        return self.reduced("argmax", axis)

    def all(self, axis: int, keepdims: bool = False) -> "Symbol":
        return self.reduced("min", axis, keepdims)

    any = max


def unknown(name: str, *shape: int) -> Any:
    """An input of the trace."""
    return Node("input", shape, content=name).result() if math.prod(shape) else np.zeros(shape)


def symbol(array: Any) -> Symbol:
    if isinstance(array, Symbol):
        return array
    values = np.asarray(array, dtype=float)
    return Node("constant", values.shape, content=values.ravel()).result()


def needed(outputs: Iterable[Symbol]) -> list[Node]:
    """The nodes that these depend on, each after its operands."""
    found, waiting = set(), [output.node for output in outputs]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += [operand.node for operand in node.operands]
    return sorted(found, key=lambda node: node.age)


def entrywise(operation: str, *arguments: Any) -> Any:
    if operation not in ENTRYWISE:
        return DERIVED[operation](*arguments)
    shape = np.broadcast_shapes(*(symbol(argument).shape for argument in arguments))
    if not math.prod(shape):
        return np.zeros(shape)
    return Node(operation, shape, tuple(_broadcast(x, shape) for x in arguments)).result()


def matmul(left: Any, right: Any) -> Symbol:
    """The node's operands are matrices with the same batch."""
    left, right = symbol(left), symbol(right)
    if left.ndim == 1:
        return matmul(left[None], right)[..., 0, :]
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    operands = tuple(_broadcast(x, (*batch, *x.shape[-2:])) for x in (left, right))
    return Node("matmul", (*batch, left.shape[-2], right.shape[-1]), operands).result()


def pooled(arrays: Sequence[Any]) -> tuple[Node, list[np.ndarray]]:
    """One node that holds all these arrays, and the places of each in it."""
    symbols = [symbol(array) for array in arrays]
    parts = tuple(x.reshape(-1) for x in symbols if x.size)
    if len({part.node for part in parts}) == 1:
        return parts[0].node, [x.places for x in symbols]
    starts = np.cumsum([0, *(x.size for x in symbols)]).tolist()
    places = [
        at + np.arange(x.size).reshape(x.shape) for at, x in zip(starts, symbols, strict=False)
    ]
    return Node("join", (starts[-1],), parts), places


def _joining(function: Callable[..., np.ndarray]) -> Callable[..., Symbol]:
    def joined(arrays: Sequence[Any], axis: int = 0) -> Symbol:
        node, places = pooled(arrays)
        return Symbol(node, function(places, axis))

    return joined


def _broadcast(array: Any, shape: Sequence[int]) -> Symbol:
    own = symbol(array)
    return Symbol(own.node, np.broadcast_to(own.places, shape))


def _lookup(table: np.ndarray, index: Any, axis: int) -> Symbol:
    """In a constant vector. An index outside it counts as 0."""
    inside = np.where(np.isfinite(index) & (index >= 0) & (index < len(table)), index, 0)
    return Node("lookup", index.shape, (symbol(table), symbol(inside))).result()


def _remainder(x: Any, y: Any) -> Any:
    """Clipped, since for a huge `x` rounding leaves anything."""
    return np.clip(x - y * np.floor(x / y), np.minimum(y, 0), np.maximum(y, 0))


DERIVED: dict[str, Callable[..., Any]] = {
    "negative": lambda x: -1.0 * x,
    "square": lambda x: x * x,
    "exp2": lambda x: np.exp(math.log(2) * x),
    "remainder": _remainder,
    "sign": lambda x: (x > 0) - (x < 0),
    "greater": lambda x, y: np.less(y, x),
    "greater_equal": lambda x, y: np.less_equal(y, x),
    "equal": lambda x, y: (x <= y) & (x >= y),
    "not_equal": lambda x, y: ~(x == y),
    "bitwise_and": np.minimum,
    "bitwise_or": np.maximum,
    "invert": lambda x: 1.0 - x,
}
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    np.amax: Symbol.max,
    np.amin: lambda x, axis: x.reduced("min", axis),
    np.clip: lambda x, low, high: symbol(x).clip(low, high),
    np.concatenate: _joining(np.concatenate),
    np.moveaxis: lambda x, *axes: Symbol(x.node, np.moveaxis(x.places, *axes)),
    np.nan_to_num: lambda x: np.where(np.isfinite(x), x, 0.0),
    np.ones_like: lambda x: np.ones(x.shape),
    np.stack: _joining(np.stack),
    np.take_along_axis: _lookup,
    np.where: lambda *arguments: entrywise("where", *arguments),
    np.zeros_like: lambda x: np.zeros(x.shape),
}
