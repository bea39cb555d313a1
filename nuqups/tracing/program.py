"""A traced function: a list of steps in plain values, and their interpreter.

A step is `[operator, arguments, keywords]`, or `["constant", entries, {shape, dtype}]`. Among the
arguments, `{"value": i}` is the i-th value, counting first the inputs and then the steps' results.
The last step gives the output. Shapes are those of one example; `torch.vmap` adds batches.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from nuqups.tracing.operators import operator

Steps = list[list[Any]]

DTYPES = {"real": torch.float64, "integer": torch.int64, "boolean": torch.bool}


def resolved(argument: Any, values: Sequence[Any]) -> Any:
    if isinstance(argument, list):
        return [resolved(entry, values) for entry in argument]
    if isinstance(argument, dict):
        return values[argument["value"]] if "value" in argument else DTYPES[argument["dtype"]]
    return argument


def step_function(name: str, arguments: Any, keywords: Any, device: Any) -> Callable[[Any], Any]:
    """From the values so far to this step's."""
    if name == "constant":
        dtype = DTYPES[keywords["dtype"]]
        tensor = torch.tensor(arguments, dtype=dtype, device=device).view(keywords["shape"])
        return lambda _: tensor
    function = operator(name)
    return lambda values: function(
        *resolved(arguments, values), **{k: resolved(v, values) for k, v in keywords.items()}
    )


class Program:
    """Runs steps on float64 tensors. It refuses any operator that is not a pure one."""

    def __init__(self, steps: Steps) -> None:
        self.steps = steps
        self._on_device: dict[torch.device, list[Callable[[Any], Any]]] = {}
        self._functions(torch.device("cpu"))

    def _functions(self, device: torch.device) -> list[Callable[[Any], Any]]:
        if device not in self._on_device:
            self._on_device[device] = [step_function(n, a, k, device) for n, a, k in self.steps]
        return self._on_device[device]

    def __call__(self, *inputs: Tensor) -> Tensor:
        values = list(inputs)
        for function in self._functions(inputs[0].device):
            values.append(function(values))
        return values[-1]

    def rows(self, *batches: Tensor, shared: Sequence[Tensor] = ()) -> Tensor:
        """(B, outputs) from (B, n) batches, for a trace of single rows and then `shared`."""
        return torch.vmap(lambda *rows: self(*(row[None] for row in rows), *shared).flatten())(
            *batches
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.steps,)
