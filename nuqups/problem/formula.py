"""A reward that is written as arithmetic on names. It is data: reading one runs no code."""

import ast
import keyword
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from nuqups.errors import InputError, require, require_choice
from nuqups.problem.arrays import Array, library, wrap

MAX_LENGTH = 4000
MAX_DEPTH = 400  # of operations, well inside Python's own limit on recursion
Values = Mapping[str, Array]
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
FUNCTIONS = "abs", "cos", "exp", "sin", "sqrt", "tanh", "wrap"


def symbol(name: str) -> str:
    """A name as a formula has it: in quotes, unless it is one plain word."""
    plain = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return name if plain else repr(name)


@lru_cache(maxsize=1024)
def parsed(formula: str) -> ast.expr:
    require(len(formula) <= MAX_LENGTH, f"a formula has at most {MAX_LENGTH} characters")
    try:
        tree = ast.parse(" ".join(formula.splitlines()).strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"cannot read the formula {formula!r:.80}: {error}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    require(not level, f"the formula {formula!r:.80} is nested over {MAX_DEPTH} deep")
    return tree


def evaluated(formula: str | ast.expr, values: Values) -> Array:
    """Of the shape that the values broadcast to, even if it reads none of them."""
    node = parsed(formula) if isinstance(formula, str) else formula
    like = next(iter(values.values()))
    if library(like) is np:
        return _value(node, values, like) + np.zeros(like.shape)
    shape = torch.broadcast_shapes(*{value.shape for value in values.values()})
    return _value(node, values, like).expand(shape)


def names_in(formula: str) -> set[str]:
    """With those of its functions."""
    texts = (getattr(node, "id", getattr(node, "value", 0)) for node in ast.walk(parsed(formula)))
    return {text for text in texts if isinstance(text, str)}


def _number(value: float, like: Array) -> Array:
    return np.float64(value) if library(like) is np else like.new_full((), value)


def _value(node: ast.expr, values: Values, like: Array) -> Array:
    match node:
        case ast.Constant(value=int() | float() as number) if abs(number) < 1e308:
            return _number(float(number), like)
        case ast.Name(id=name) | ast.Constant(value=str() as name):
            if name == "pi" and name not in values:
                return _number(math.pi, like)
            require_choice("name in the formula", name, values)
            return values[name]
        case ast.BinOp(left=base, op=ast.Pow(), right=ast.Constant(value=2)):
            return library(like).square(_value(base, values, like))  # its curvature at 0 is finite
        case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_value(left, values, like), _value(right, values, like))
        case ast.UnaryOp(op=op, operand=operand) if type(op) in OPERATORS:
            return OPERATORS[type(op)](_value(operand, values, like))
        case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]):
            require_choice("function in the formula", name, FUNCTIONS)
            function = wrap if name == "wrap" else getattr(library(like), name)
            return function(_value(argument, values, like))
    raise InputError(
        f"a formula cannot hold {ast.unparse(node)!r:.80}: it has numbers, names, + - * / ** "
        f"and {', '.join(FUNCTIONS)}"
    )


def exponent_of(formula: str) -> tuple[ast.expr | None, float]:
    """B and a, if the formula is a exp(B) with a above 0, or a number plus that."""
    node, factor = parsed(formula), 1.0
    match node:
        case ast.BinOp(left=ast.Constant() | ast.UnaryOp(operand=ast.Constant()), op=ast.Add()):
            node = node.right
    match node:
        case ast.BinOp(left=ast.Constant(value=int() | float() as size), op=ast.Mult()) if size > 0:
            node, factor = node.right, size
    match node:
        case ast.Call(func=ast.Name(id="exp"), args=[exponent]):
            return exponent, factor
    return None, 0.0
