"""Repeated products with a sparse Φ (equation 9), differentiable in its values."""

import warnings
from typing import Any

import torch
from torch import Tensor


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


def _by_target(offsets: Tensor, targets: Tensor, values: Tensor) -> Tensor:
    """Φ by rows. On a CPU, torch would sort a matrix given by columns anew for every product."""
    size = len(offsets) - 1
    ranks = torch.arange(size + 1, dtype=targets.dtype, device=targets.device)
    sources = ranks[:-1].repeat_interleave(offsets.diff(), output_size=len(targets))
    rows, order = targets.sort(stable=True)
    starts = torch.searchsorted(rows, ranks).to(targets.dtype)
    return sparse_rows(starts, sources.index_select(0, order), values.index_select(0, order), size)


class _Propagate(torch.autograd.Function):
    """One function for all T products: autograd through a sparse product would go dense."""

    @staticmethod
    def forward(
        ctx: Any, offsets: Tensor, targets: Tensor, values: Tensor, start: Tensor, steps: int
    ) -> Tensor:
        phi = _by_target(offsets, targets, values)
        masses = start.new_empty(steps + 1, len(start))
        masses[0] = start
        for step in range(steps):
            torch.mv(phi, masses[step], out=masses[step + 1])
        ctx.save_for_backward(offsets, targets, values, masses)
        return masses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        offsets, targets, values, masses = ctx.saved_tensors
        transposed = sparse_rows(offsets, targets, values, masses.shape[1])
        worth = incoming.clone(memory_format=torch.contiguous_format)
        for step in reversed(range(len(worth) - 1)):
            worth[step].addmv_(transposed, worth[step + 1])
        # Σ_t mass_t[source] · worth_{t+1}[target], on Φ's pattern only.
        sources, sinks = masses[:-1].T.contiguous(), worth[1:].T.contiguous()
        slopes = torch.sparse.sampled_addmm(transposed, sources, sinks.T, beta=0.0)
        return None, None, slopes.values(), worth[0], None


def propagate(
    offsets: Tensor, targets: Tensor, values: Tensor, start: Tensor, steps: int
) -> Tensor:
    """The (steps + 1, N) masses start, Φ start, Φ² start, ...

    Column j of Φ has `values[offsets[j]:offsets[j + 1]]` in the rows `targets[...]`, which must
    be sorted and distinct.
    """
    return _Propagate.apply(offsets, targets, values, start, steps)
