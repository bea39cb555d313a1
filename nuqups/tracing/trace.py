"""From a torch function to the steps of a `Program`."""

from collections.abc import Callable, Sequence
from functools import partial
from operator import getitem
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from nuqups.errors import InputError, require
from nuqups.tracing.program import Program, Steps

# Written out in simpler operators, beyond torch's own choice, so that there are few to export.
SPELLED_OUT = """
    _log_softmax _native_batch_norm_legit _native_batch_norm_legit_no_training _softmax elu gelu
    hardtanh leaky_relu native_batch_norm native_layer_norm
"""
PLACEMENT = ("device", "layout", "memory_format", "non_blocking", "pin_memory")
PROBES = (0.1, 0.3, 1.0, 1.0, 3.0, 10.0, 30.0)  # the sizes of the random rows that check a trace


def trace_rows(
    function: Callable[..., Tensor],
    sizes: Sequence[int],
    shared: Sequence[Tensor] = (),
    dtype: torch.dtype = torch.float64,
    *,
    device: torch.device | str = "cpu",
    branches: bool = False,
) -> Program:
    """Trace `function(*batches, *shared)`, which treats each row of its (B, size) batches alone.

    It is refused if the trace gives other values than the function does. Python's `if` on a tensor
    is refused outright, unless `branches` promises that both ways give the same.
    """
    generator = torch.Generator().manual_seed(0)
    spreads = torch.tensor(PROBES, dtype=dtype).unsqueeze(-1)
    batches = [spreads * torch.randn(len(PROBES), n, generator=generator).to(dtype) for n in sizes]
    batches = [batch.to(device) for batch in batches]
    try:
        with torch.no_grad():
            expected = function(*(batch.clone() for batch in batches), *shared)
            expected = expected.reshape(len(PROBES), -1).double()
            examples = [*(batch[:1].clone() for batch in batches), *shared]
            program = Program(_steps(_graph(function, examples, branches), examples))
            found = program.rows(
                *(x.double() for x in batches), shared=[x.double() for x in shared]
            )
    except InputError:
        raise
    except Exception as error:
        if "data-dependent" in str(error):
            raise InputError("it branches on a tensor's value; use torch.where") from error
        raise InputError(f"it raised {type(error).__name__}: {error}") from error
    size = expected.nan_to_num(0.0, 0.0, 0.0).abs().amax(-1, keepdim=True)
    tolerance = torch.finfo(dtype).eps ** 0.4
    require(
        found.shape == expected.shape
        and torch.allclose(found / (1 + size), expected / (1 + size), 0, tolerance, equal_nan=True),
        "its trace gives other values than it does: it must compute in torch alone, "
        "without random numbers, and treat each row of a batch by itself",
    )
    return program


def _graph(function: Callable[..., Tensor], examples: list[Tensor], branches: bool) -> GraphModule:
    # These take most of a second to import.
    from torch._decomp import core_aten_decompositions, get_decompositions
    from torch.fx.experimental.proxy_tensor import make_fx

    aten = torch.ops.aten
    table: dict[Any, Any] = dict(core_aten_decompositions())
    table |= get_decompositions([getattr(aten, name) for name in SPELLED_OUT.split()])
    table |= {
        aten.copy.default: lambda into, source, *_: source.to(into.dtype).expand_as(into),
        aten.copysign.Tensor: lambda x, y: torch.where(y < 0, -x.abs(), x.abs()),
        aten.erfc.default: lambda x: 1 - x.erf(),
        aten.exp2.default: lambda x: 2**x,
        aten.hypot.default: lambda x, y: (x * x + y * y).sqrt(),
        aten.full_like.default: _full_like,
        aten.linalg_vector_norm.default: _norm,
        aten.native_group_norm.default: _group_norm,
        aten.slice_scatter.default: _slice_scatter,
        aten.var.correction: _variance,
        aten.var_mean.correction: lambda x, dim=None, *, correction=1, keepdim=False: (
            _variance(x, dim, correction=correction, keepdim=keepdim),
            x.mean(dim, keepdim),
        ),
    }

    def on_copies(*inputs: Tensor) -> Tensor:
        return function(*(x.clone() for x in inputs)).clone()

    # Twice: the first pass removes custom autograd functions, which `functionalize` refuses.
    record = partial(make_fx, decomposition_table=table, _error_on_data_dependent_ops=not branches)
    return record(torch.func.functionalize(record(on_copies)(*examples)))(*examples)


def _group_norm(x: Tensor, weight: Tensor | None, bias: Tensor | None, *sizes: Any) -> Any:
    """torch's own reads memory by its strides, which a stored program may not."""
    rows, channels, _, groups, epsilon = sizes
    grouped = x.reshape(rows, groups, -1)
    mean = grouped.mean(-1)
    gaps = grouped - mean[..., None]
    precision = (gaps.square().mean(-1) + epsilon).rsqrt()
    normed = (gaps * precision[..., None]).reshape(rows, channels, -1)
    normed = normed if weight is None else normed * weight[:, None]
    return (normed if bias is None else normed + bias[:, None]).reshape(x.shape), mean, precision


def _full_like(like: Tensor, value: float, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return torch.full(like.shape, value, dtype=dtype or like.dtype, device=like.device)


def _slice_scatter(into: Tensor, source: Tensor, dim: int = 0, *span: int | None) -> Tensor:
    """torch's own overflows under vmap, on a slice with an open end."""
    size = into.shape[dim]
    order = list(range(size))
    order[slice(*(*span, None, None)[:3])] = range(size, size + source.shape[dim])
    return torch.cat([into, source], dim).index_select(dim, torch.tensor(order, device=into.device))


def _norm(x: Tensor, order: float = 2, dim: Any = None, keepdim: bool = False, **_: Any) -> Tensor:
    if order == torch.inf:
        return x.abs().amax(dim or (), keepdim)
    return x.abs().pow(order).sum(dim, keepdim).pow(1 / order)


def _variance(x: Tensor, dim: Any = None, *, correction: Any = 1, keepdim: bool = False) -> Tensor:
    squares = (x - x.mean(dim, True)).square().sum(dim, keepdim)
    return squares / (x.numel() / squares.numel() - (1 if correction is None else correction))


def _steps(graph: GraphModule, examples: list[Tensor]) -> Steps:
    """The steps that the output needs. What depends on no input becomes a constant."""
    results = Interpreter(graph, garbage_collect_values=False)
    results.run(*examples)
    nodes = list(graph.graph.nodes)
    places = {node: place for place, node in enumerate(nodes[: len(examples)])}
    varying, needed = set(places), {nodes[-1]}
    for node in nodes:
        if varying.intersection(node.all_input_nodes):
            varying.add(node)
    for node in reversed(nodes):
        if node in needed and node in varying:
            needed.update(node.all_input_nodes)
    require(nodes[-1] in varying, "its result does not follow from its inputs in torch")

    def plain(argument: Any) -> Any:
        if isinstance(argument, Node):
            return {"value": places[argument]}
        if isinstance(argument, list | tuple):
            return [plain(entry) for entry in argument]
        return _dtype(argument) if isinstance(argument, torch.dtype) else argument

    steps: Steps = []
    *body, last = (node for node in nodes[len(examples) : -1] if node in needed)
    for node in (*body, last):
        if node.target is torch.ops.aten.clone.default and node is not last and node in varying:
            places[node] = places[node.args[0]]
            continue
        places[node] = len(examples) + len(steps)
        if node in varying:
            name = "getitem" if node.target is getitem else str(node.target).removeprefix("aten.")
            keywords = {k: plain(v) for k, v in node.kwargs.items() if k not in PLACEMENT}
            steps.append([name, plain(node.args), keywords])
        else:
            value = results.env[node]
            form = {"shape": list(value.shape), **_dtype(value.dtype)}
            steps.append(["constant", value.flatten().tolist(), form])
    return steps


def _dtype(dtype: torch.dtype) -> dict[str, str]:
    require(not dtype.is_complex, "it computes with complex numbers")
    whole = "boolean" if dtype == torch.bool else "integer"
    return {"dtype": "real" if dtype.is_floating_point else whole}
