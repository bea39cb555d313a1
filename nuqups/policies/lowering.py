"""A traced program as operations on flat vectors, for export."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from nuqups.errors import InputError
from nuqups.policies.graph import Graph, Value
from nuqups.tracing.operators import AFFINE, MOVING, operator
from nuqups.tracing.program import Program, resolved, step_function

DIRECT = "abs acos asin atan atan2 cos cosh erf exp floor log pow sin sinh sqrt tan tanh where"

# Each entry-wise operator, in terms of `op(name, *arguments)` on the graph's own.
FORMULAS: dict[str, Callable[..., Value]] = {
    "add": lambda op, x, y, alpha=1: op("add", x, y if alpha == 1 else op("mul", y, alpha)),
    "sub": lambda op, x, y, alpha=1: op("sub", x, y if alpha == 1 else op("mul", y, alpha)),
    "mul": lambda op, x, y: op("mul", x, y),
    "div": lambda op, x, y: op("div", x, y),
    "neg": lambda op, x: op("mul", x, -1),
    "reciprocal": lambda op, x: op("div", 1, x),
    "rsqrt": lambda op, x: op("div", 1, op("sqrt", x)),
    "log1p": lambda op, x: op("log", op("add", x, 1)),
    "expm1": lambda op, x: op("sub", op("exp", x), 1),
    "sigmoid": lambda op, x: op("div", op("add", op("tanh", op("mul", x, 0.5)), 1), 2),
    "remainder": lambda op, x, y: op("sub", x, op("mul", y, op("floor", op("div", x, y)))),
    "relu": lambda op, x: op("max", x, 0),
    "maximum": lambda op, x, y: op("max", x, y),
    "minimum": lambda op, x, y: op("min", x, y),
    "clamp": lambda op, x, low=None, high=None: _clamp(op, x, low, high),
    "sign": lambda op, x: op("sub", op("less", 0, x), op("less", x, 0)),
    "lt": lambda op, x, y: op("less", x, y),
    "gt": lambda op, x, y: op("less", y, x),
    "le": lambda op, x, y: op("sub", 1, op("less", y, x)),
    "ge": lambda op, x, y: op("sub", 1, op("less", x, y)),
    "ne": lambda op, x, y: op("add", op("less", x, y), op("less", y, x)),
    "eq": lambda op, x, y: op("sub", 1, FORMULAS["ne"](op, x, y)),
    "bitwise_and": lambda op, x, y: op("min", x, y),
    "bitwise_or": lambda op, x, y: op("max", x, y),
    "bitwise_not": lambda op, x: op("sub", 1, x),
}


def _clamp(op: Callable[..., Value], x: Value, low: Any, high: Any) -> Value:
    x = x if low is None else op("max", x, low)
    return x if high is None else op("min", x, high)


@dataclass(frozen=True)
class Symbol:
    """A tensor that depends on the state: its entries in the graph, and an example of it."""

    value: Value
    example: Tensor


def lower(graph: Graph, program: Program, state: Value, shared: Sequence[Tensor]) -> Value:
    """Write `program(state as one row, *shared)` into `graph`."""
    lowering = _Lowering(graph, state)
    values: list[Any] = [Symbol(state, torch.ones(1, state.size, dtype=torch.float64)), *shared]
    for name, arguments, keywords in program.steps:
        given = [] if name == "constant" else resolved(arguments, values)
        if name != "getitem" and _symbols(given):
            options = {key: resolved(value, values) for key, value in keywords.items()}
            values.append(lowering.step(name, given, options))
        else:
            values.append(step_function(name, arguments, keywords, "cpu")(values))
    return lowering.flat(values[-1])


def _symbols(arguments: Any) -> list[Symbol]:
    return [leaf for leaf in tree_leaves(arguments) if isinstance(leaf, Symbol)]


def _replacing(arguments: Any, replace: Callable[[Symbol], Tensor]) -> Any:
    return tree_map(lambda leaf: replace(leaf) if isinstance(leaf, Symbol) else leaf, arguments)


class _Lowering:
    def __init__(self, graph: Graph, state: Value) -> None:
        self.graph, self.state = graph, state

    def step(self, name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
        base, function = name.partition(".")[0], operator(name)
        example = function(*_replacing(arguments, lambda symbol: symbol.example), **options)
        call = lambda *given: function(*given, **options)  # noqa: E731
        if base in MOVING:
            return self._moved(call, arguments, example)
        if base in AFFINE and len(_symbols(arguments)) == 1:
            return Symbol(self._affine(call, arguments), example)
        if base in ("mm", "bmm"):
            return Symbol(self._product(arguments[0], arguments[1], example), example)
        if base in ("amax", "amin"):
            return Symbol(self._extreme(base[1:], *arguments[:2]), example)
        # Integers would round, and their bits are not truth values.
        if isinstance(example, Tensor) and example.dtype != torch.int64:
            if base == "_to_copy" and example.is_floating_point():
                return Symbol(arguments[0].value, example)
            if (base in FORMULAS or base in DIRECT.split()) and not options.get("rounding_mode"):
                return Symbol(self._entrywise(base, arguments, options, example.shape), example)
        raise InputError(f"the policy uses torch's operator {base!r}, which cannot be exported")

    def flat(self, x: Any, shape: Sequence[int] | None = None) -> Value:
        """The entries of a symbol, a tensor or a number, broadcast to `shape`."""
        if isinstance(x, Symbol):
            places = torch.arange(x.value.size).view(x.example.shape)
            return self._take(x.value, places if shape is None else places.expand(shape))
        tensor = torch.as_tensor(x, dtype=torch.float64)
        entries = (tensor if shape is None else tensor.expand(shape)).flatten()
        zeros = self.graph.take(self.state, [0] * len(entries))  # which gives it a batch in ONNX
        return self.graph.rescale(zeros, 0.0, entries.nan_to_num(0.0, 3e38, -3e38).numpy())

    def _take(self, x: Value, places: Tensor) -> Value:
        return self.graph.take(x, places.long().flatten().tolist())

    def _moved(self, call: Callable[..., Any], arguments: list[Any], example: Any) -> Any:
        """Run the operator on the entries' places, to see where each one goes."""
        pool: list[Value] = []

        def places(x: Any) -> Any:
            if not isinstance(x, Symbol) and not (torch.is_tensor(x) and x.is_floating_point()):
                return x
            start = sum(value.size for value in pool)
            pool.append(self.flat(x))
            shape = x.example.shape if isinstance(x, Symbol) else x.shape
            return torch.arange(start, start + pool[-1].size, dtype=torch.float64).view(shape)

        moved = call(*tree_map(places, arguments))
        whole = pool[0] if len(pool) == 1 else self.graph.join(*pool)
        return tree_map(lambda at, like: Symbol(self._take(whole, at), like), moved, example)

    def _affine(self, call: Callable[..., Tensor], arguments: list[Any]) -> Value:
        [symbol] = _symbols(arguments)

        def function(x: Tensor) -> Tensor:
            return call(*_replacing(arguments, lambda _: x.view(symbol.example.shape))).flatten()

        zero = torch.zeros(symbol.value.size, dtype=torch.float64)
        matrix = torch.func.jacrev(function)(zero).T
        return self.graph.affine(symbol.value, matrix.numpy(), function(zero).numpy())

    def _product(self, left: Symbol, right: Symbol, example: Tensor) -> Value:
        inner = left.example.shape[-1]
        shape = (*example.shape, inner)
        rows = torch.arange(left.value.size).view(left.example.shape).unsqueeze(-2)
        columns = torch.arange(right.value.size).view(right.example.shape).mT.unsqueeze(-3)
        factors = (
            self._take(x.value, at.expand(shape)) for x, at in [(left, rows), (right, columns)]
        )
        sums = torch.eye(example.numel()).repeat_interleave(inner, 0)
        return self.graph.affine(self.graph.add("mul", *factors), sums.numpy())

    def _extreme(self, name: str, x: Symbol, axes: Sequence[int] = ()) -> Value:
        places = torch.arange(x.value.size).view(x.example.shape)
        axes = list(axes or range(places.ndim))
        count = math.prod(places.shape[axis] for axis in axes)
        first, *others = places.movedim(axes, list(range(len(axes)))).reshape(count, -1)
        result = self._take(x.value, first)
        for other in others:
            result = self.graph.add(name, result, self._take(x.value, other))
        return result

    def _entrywise(self, name: str, arguments: list[Any], options: Any, shape: Any) -> Value:
        def op(operation: str, *given: Any) -> Value:
            vectors = (x if isinstance(x, Value) else self.flat(x, shape) for x in given)
            return self.graph.add(operation, *vectors)

        options = {key: value for key, value in options.items() if key != "rounding_mode"}
        return (
            FORMULAS[name](op, *arguments, **options) if name in FORMULAS else op(name, *arguments)
        )
