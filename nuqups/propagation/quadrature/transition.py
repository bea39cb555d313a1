"""Repeated products with a sparse Φ (equation 9), differentiable in its values."""

import warnings
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

MAX_NODES = 8_000_000  # keeps Φ's indices within their bits
CPU_BLOCK = 2**16  # nodes at a time: sorts stay in the cache, and scratch memory is reused


def sparse_rows(offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    """A CSR matrix. Within a row, columns must be sorted and distinct."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            offsets,
            columns,
            values,
            (len(offsets) - 1, width),
            device=values.device,
            check_invariants=False,
        )


def blocks(nodes: Tensor) -> list[slice]:
    """Ranges of nodes to work on at a time. A GPU takes all at once."""
    width = len(nodes) if nodes.is_cuda else CPU_BLOCK
    return [slice(a, min(a + width, len(nodes))) for a in range(0, len(nodes), width)]


def _pieces(
    offsets: Tensor, targets: Tensor, values: Tensor
) -> Iterator[tuple[slice, slice, tuple[Tensor, Tensor, Tensor]]]:
    """Each block's nodes, its entries, and its own offsets, targets and values."""
    for nodes in blocks(offsets[1:]):
        own = offsets[nodes.start : nodes.stop + 1]
        entries = slice(int(own[0]), int(own[-1]))
        yield nodes, entries, (own - entries.start, targets[entries], values[entries])


def _by_target(offsets: Tensor, targets: Tensor, values: Tensor) -> tuple[slice, Tensor]:
    """The rows of Φ that these columns touch, and that part of Φ by rows.

    On a CPU, torch would sort a matrix given by columns anew for every product.
    """
    width = len(offsets) - 1
    options: dict[str, Any] = {"dtype": targets.dtype, "device": targets.device}
    sources = torch.arange(width, **options).repeat_interleave(
        offsets.diff(), output_size=len(values)
    )
    rows, order = targets.sort(stable=True)
    first, last = (int(rows[0]), int(rows[-1])) if len(rows) else (0, 0)
    starts = torch.searchsorted(rows, torch.arange(first, last + 2, **options)).to(targets.dtype)
    part = sparse_rows(starts, sources.index_select(0, order), values.index_select(0, order), width)
    return slice(first, last + 1), part


class _Propagate(torch.autograd.Function):
    """One function for all T products: autograd through a sparse product would go dense."""

    @staticmethod
    def forward(
        ctx: Any, offsets: Tensor, targets: Tensor, values: Tensor, start: Tensor, timing: Tensor
    ) -> tuple[Tensor, Tensor]:
        phi = [
            (nodes, *_by_target(*piece)) for nodes, _, piece in _pieces(offsets, targets, values)
        ]
        masses = start.new_zeros(timing.shape[1], len(start))
        masses[0] = start
        for before, after in pairwise(masses):
            for sources, sinks, part in phi:
                after[sinks].addmv_(part, before[sources])
        ctx.save_for_backward(offsets, targets, values, masses, timing)
        ctx.mark_non_differentiable(masses)
        ctx.set_materialize_grads(False)
        return timing @ masses, masses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        if incoming is None:
            return (None,) * 5
        offsets, targets, values, masses, timing = ctx.saved_tensors
        size = masses.shape[1]
        transposed = sparse_rows(offsets, targets, values, size)
        # What a unit of mass at each node is worth, from the last step back to the first.
        worth, sinks = timing[:, -1] @ incoming, masses.new_empty(size, len(masses) - 1)
        for step in reversed(range(len(masses) - 1)):
            sinks[:, step] = worth
            worth = (timing[:, step] @ incoming).addmv_(transposed, worth)
        # Σ_t mass_t[source] · worth_{t+1}[target], on Φ's pattern only.
        slopes = torch.empty_like(values)
        for nodes, entries, piece in _pieces(offsets, targets, values):
            pattern, sources = sparse_rows(*piece, size), masses[:-1, nodes].T.contiguous()
            slopes[entries] = torch.sparse.sampled_addmm(
                pattern, sources, sinks.T, beta=0.0
            ).values()
        return None, None, slopes, worth, None


def propagate(
    offsets: Tensor, targets: Tensor, values: Tensor, start: Tensor, timing: Tensor
) -> tuple[Tensor, Tensor]:
    """`timing @ masses`, which is differentiable, and the masses start, Φ start, Φ² start, ...

    `timing` is (K, T + 1). Column j of Φ has `values[offsets[j]:offsets[j + 1]]` in the rows
    `targets[...]`, which must be sorted and distinct.
    """
    return _Propagate.apply(offsets, targets, values, start, timing)
