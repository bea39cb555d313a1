"""A short list of operations on vectors, into which a policy writes itself for export."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Value:
    name: str
    size: int


@dataclass(frozen=True)
class Step:
    operation: str
    result: Value
    inputs: tuple[Value, ...]
    constants: tuple[np.ndarray, ...]


@dataclass
class Graph:
    steps: list[Step] = field(default_factory=list)

    def add(self, operation: str, *arguments: Any, size: int | None = None) -> Value:
        """Arguments are values, then constants. The result is as long as the first by default."""
        inputs = tuple(a for a in arguments if isinstance(a, Value))
        constants = tuple(np.asarray(a) for a in arguments[len(inputs) :])
        result = Value(f"v{len(self.steps)}", size or inputs[0].size)
        self.steps.append(Step(operation, result, inputs, constants))
        return result

    def needed(self, *outputs: Value) -> list[Step]:
        """The steps that these depend on."""
        wanted = set(outputs)
        for step in reversed(self.steps):
            if step.result in wanted:
                wanted.update(step.inputs)
        return [step for step in self.steps if step.result in wanted]

    def take(self, x: Value, indices: list[int]) -> Value:
        whole = indices == list(range(x.size))
        return x if whole else self.add("take", x, indices, size=len(indices))

    def join(self, *values: Value) -> Value:
        return self.add("join", *values, size=sum(value.size for value in values))

    def affine(self, x: Value, matrix: np.ndarray, bias: Any = 0.0) -> Value:
        size = matrix.shape[1]
        return self.add("affine", x, matrix, np.broadcast_to(bias, size), size=size)

    def rescale(self, x: Value, factor: Any, offset: Any = 0.0) -> Value:
        return self.add(
            "rescale", x, np.broadcast_to(factor, x.size), np.broadcast_to(offset, x.size)
        )
