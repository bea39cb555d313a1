"""A sparse Φ (equation 9) with the same number of entries in every column."""

import warnings
from itertools import pairwise

import scipy.sparse
import torch
from torch import Tensor

MAX_NODES = 8_000_000  # keeps Φ's indices within their bits
CPU_BLOCK = 2**18  # entries at a time: scratch arrays stay in the cache, and their memory is reused


class Transition:
    """Column j has `values[j]` in the rows `targets[j]`, which must be sorted and distinct.

    Every array here is overwritten by the next evaluation, as fresh memory costs page faults.
    """

    def __init__(self, start: Tensor, width: int, steps: int) -> None:
        size = len(start)
        self.targets = start.new_zeros(size, width, dtype=torch.int32)
        self.values = start.new_zeros(size, width)
        self.offsets = width * torch.arange(size + 1, dtype=torch.int32, device=start.device)
        self.block = size if start.is_cuda else max(1, CPU_BLOCK // width)  # columns at a time
        self.masses = start.repeat(steps + 1, 1)
        self._worths, self._by_node = start.new_empty(steps, size), start.new_empty(size, steps)

    def blocks(self) -> list[slice]:
        return [
            slice(first, first + self.block) for first in range(0, len(self.values), self.block)
        ]

    def transposed(self) -> Tensor:
        """Φᵀ, on the same memory."""
        return sparse_rows(self.targets, self.values, len(self.values))

    def push(self) -> Tensor:
        """The (T + 1, N) masses start, Φ start, Φ² start, ..."""
        if self.values.is_cpu:
            self._push_by_columns()
        else:
            self._push_by_rows()
        return self.masses

    def _push_by_columns(self) -> None:
        """SciPy takes the columns as they are; sorting them would cost as much as all products."""
        parts = (part.view(-1).numpy() for part in (self.values, self.targets, self.offsets))
        phi = scipy.sparse.csc_array(tuple(parts), shape=(len(self.values),) * 2)
        for before, after in pairwise(self.masses.numpy()):
            after[:] = phi @ before

    def _push_by_rows(self) -> None:
        phi = self.transposed().t().to_sparse_csr()
        for before, after in pairwise(self.masses):
            after.copy_(phi @ before)

    def pull(self, timing: Tensor, gains: Tensor) -> None:
        """Find what mass at each node and step adds to the sum of `timing @ masses * gains`.

        `timing` is (K, T + 1) and `gains` (K, N).
        """
        transposed, worths = self.transposed(), self._worths
        torch.mm(timing[:, 1:].T, gains, out=worths)
        for later, earlier in pairwise(reversed(worths.unbind())):
            earlier.addmv_(transposed, later)
        for block in self.blocks():
            self._by_node[block] = worths[:, block].T

    def slopes(self, columns: Tensor) -> Tensor:
        """After `push` and `pull`, that sum's derivatives in the values of some columns.

        Each is Σ_t mass_t[source] · worth_{t+1}[target]. Autograd would make a dense N x N matrix.
        """
        targets, sources = self.targets[columns], self.masses[:-1].T[columns].contiguous()
        pattern = sparse_rows(targets, sources.new_zeros(targets.shape), len(self.values))
        found = torch.sparse.sampled_addmm(pattern, sources, self._by_node.T, beta=0.0)
        return found.values().view(targets.shape)


def sparse_rows(columns: Tensor, values: Tensor, size: int) -> Tensor:
    """A (B, size) matrix on the memory of (B, width) values and sorted, distinct int32 columns."""
    count, width = values.shape
    offsets = width * torch.arange(count + 1, dtype=torch.int32, device=values.device)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return torch.sparse_csr_tensor(
            offsets,
            columns.view(-1),
            values.view(-1),
            (count, size),
            device=values.device,
            check_invariants=False,
        )
