"""A trace as C statements. `$name` and `$NAME` stand for the prefix of the identifiers."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np

from nuqups.tracing.symbols import ENTRYWISE, Node, Symbol, needed

LARGEST_FLOAT = float(np.finfo(np.float32).max)
# The others are functions of <math.h>.
EXPRESSIONS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "maximum": "{0} < {1} ? {1} : {0}",
    "minimum": "{0} > {1} ? {1} : {0}",
    "where": "{0} > 0 ? {1} : {2}",
    "isfinite": "${{name}}_is_finite(&{0})",
}
RENAMED = {"absolute": "fabs", "power": "pow"}
FOLDS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def table(name: str, values: np.ndarray, kind: str = "${name}_real") -> str:
    """What a `float` cannot hold stands for no limit."""
    numbers = [
        repr(x) if abs(x) <= LARGEST_FLOAT else "-" * (x < 0) + "${NAME}_HUGE"
        for x in values.ravel().tolist()
    ]
    rows = ",\n    ".join(", ".join(numbers[at : at + 4]) for at in range(0, len(numbers), 4))
    return f"static const {kind} {name}[{values.size}] = {{{rows}}};"


class Code:
    """Writes the bodies of functions, which share one copy of each table."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, bytes], str] = {}
        self._names: dict[Node, str] = {}
        self.tables: list[str] = []

    def body(self, outputs: Mapping[str, Symbol]) -> str:
        """Outputs are written last, and in their order, so one may share an input's place."""
        variables: list[str] = []
        statements = []
        for node in needed(outputs.values()):
            if node.operation == "input":
                self._names[node] = node.content
            elif node.operation == "constant":
                self._names[node] = self._table(node.content, "${name}_real")
            else:
                self._names[node] = f"v{len(variables)}"
                variables.append(f"${{name}}_real {self._names[node]}[{node.size}];")
                statements.append(self._statement(node))
        statements += [self._copy(name, 0, output) for name, output in outputs.items()]
        return textwrap.indent("\n".join(variables + statements), "  ")

    def _table(self, values: np.ndarray, kind: str) -> str:
        key = kind, values.tobytes()
        if key not in self._tables:
            self._tables[key] = f"${{name}}_table{len(self.tables)}"
            self.tables.append(table(self._tables[key], values, kind))
        return self._tables[key]

    def _statement(self, node: Node) -> str:
        name, operation, operands = self._names[node], node.operation, node.operands
        if operation == "join":
            starts = np.cumsum([0, *(x.size for x in operands)])
            return "\n".join(
                self._copy(name, *pair) for pair in zip(starts, operands, strict=False)
            )
        axes = [f"i{axis}" for axis in range(len(node.shape))]
        result, loops = self._entry(node.result(), axes), _loops(axes, node.shape)
        if operation in ENTRYWISE:
            entries = [self._entry(x, axes) for x in operands]
            return f"{loops}{result} = {_expression(operation, *entries)};"
        if operation == "lookup":
            index = self._entry(operands[1], axes)
            return f"{loops}{result} = {self._names[operands[0].node]}[(int){index}];"

        def term(k: str) -> str:
            if operation != "matmul":
                return self._entry(operands[0], [*axes, k])
            left = self._entry(operands[0], [*axes[:-1], k])
            return f"{left} * {self._entry(operands[1], [*axes[:-2], k, axes[-1]])}"

        inner = f"for (int k = 1; k < {operands[0].shape[-1]}; k++)"
        if operation == "argmax":
            steps = f"int t = 0; {inner} if ({term('k')} > {term('t')}) t = k;"
        else:
            fold = _expression(FOLDS.get(operation, "add"), "t", term("k"))
            steps = f"${{name}}_real t = {term('0')}; {inner} t = {fold};"
        return f"{loops}{{ {steps} {result} = (${{name}}_real)t; }}"

    def _copy(self, name: str, start: int, x: Symbol) -> str:
        place = f"{start} + i" if start else "i"
        return f"for (int i = 0; i < {x.size}; i++) {name}[{place}] = {self._entry(x, ['i'])};"

    def _entry(self, x: Symbol, axes: Sequence[str]) -> str:
        """Evenly spaced places are computed, and others looked up."""
        first = int(x.places.flat[0])
        strides = [
            int(x.places.take(min(n - 1, 1), k).flat[0]) - first for k, n in enumerate(x.shape)
        ]
        even = first + np.tensordot(strides, np.indices(x.shape), 1) if x.ndim else first
        if np.array_equal(even, x.places):
            return f"{self._names[x.node]}[{_place(first, strides, axes)}]"
        places = np.ascontiguousarray(x.places)
        own = _place(0, [stride // places.itemsize for stride in places.strides], axes, x.shape)
        return f"{self._names[x.node]}[{self._table(places, 'int')}[{own}]]"


def _place(
    first: int, strides: Sequence[int], axes: Sequence[str], shape: Sequence[int] = ()
) -> str:
    strides = [0 if shape and shape[k] == 1 else stride for k, stride in enumerate(strides)]
    terms = [
        axis if n == 1 else f"{n} * {axis}" for n, axis in zip(strides, axes, strict=True) if n
    ]
    return " + ".join([str(first)] * bool(first or not terms) + terms)


def _loops(axes: Sequence[str], shape: Sequence[int]) -> str:
    pairs = zip(axes, shape, strict=True)
    return "".join(f"for (int {axis} = 0; {axis} < {n}; {axis}++) " for axis, n in pairs if n > 1)


def _expression(operation: str, *entries: str) -> str:
    if operation in EXPRESSIONS:
        return EXPRESSIONS[operation].format(*entries)
    function = RENAMED.get(operation, operation.replace("arc", "a"))
    return f"${{NAME}}_MATH({function})({', '.join(entries)})"
