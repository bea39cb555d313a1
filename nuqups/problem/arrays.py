"""Helpers for maths that is written once and runs on NumPy arrays and torch tensors alike."""

import math
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
import torch

# NumPy on the real system, where call overhead rules; torch on the model, for gradients. What takes
# NumPy's arrays takes the symbols of `tracing` too, and so exports.
Array: TypeAlias = Any
SOBOL_DIMENSIONS = 128


def library(array: Array) -> Any:
    return torch if isinstance(array, torch.Tensor) else np


def detached(array: Array) -> Array:
    return array.detach() if isinstance(array, torch.Tensor) else array


def constant(values: tuple[Any, ...], like: Array) -> Array:
    """`values` as an array of the same kind as `like`, made only once: never write to it."""
    if isinstance(like, torch.Tensor):
        return _tensor(values, like.dtype, like.device)
    return _array(values)


@lru_cache(maxsize=256)
def _array(values: tuple[Any, ...]) -> np.ndarray:
    return np.array(values, dtype=float)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # a gradient may need it later
def _tensor(values: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def columns(array: Array, indices: Sequence[int]) -> Array:
    """`array[..., indices]`, without sending the indices to the device each time."""
    if isinstance(array, torch.Tensor):
        return array.index_select(-1, _tensor(tuple(indices), torch.long, array.device))
    return array[..., list(indices)]


def lookup(table: Array, index: Array) -> Array:
    """The entries of a vector at an array of whole numbers."""
    if isinstance(index, torch.Tensor):
        return table[index.long()]
    return np.take_along_axis(table, index.astype(np.int64).reshape(-1), 0).reshape(index.shape)


def surely(flags: Array) -> bool:
    """Whether they are all known to be true, which in a trace they never are."""
    return isinstance(flags, np.ndarray) and 0 not in flags.tobytes()  # `all` is far slower


def all_of(*flags: Array) -> Array:
    """Whether all of these (..., n) flags are true, as (..., 1)."""
    joined = np.concatenate(flags, -1)
    return joined[..., :1] if surely(joined) else joined.all(-1, keepdims=True)


def eye(size: int, like: torch.Tensor, width: int | None = None) -> torch.Tensor:
    return torch.eye(size, width or size, dtype=like.dtype, device=like.device)


def wrap(angle: Array) -> Array:
    """The same angle in [-π, π)."""
    return (angle + math.pi) % (2 * math.pi) - math.pi


def softmax(logits: Array) -> Array:
    if isinstance(logits, torch.Tensor):
        return logits.softmax(-1)
    weights = np.exp(logits - logits.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def spread(values: torch.Tensor) -> torch.Tensor:
    """Each column's standard deviation, or 1 for a column that never changes."""
    sd = values.std(-2, correction=0)
    return torch.where(sd > 1e-12 * values.abs().amax(-2), sd, 1.0)


def standard_error(values: torch.Tensor) -> float:
    """Of the mean of independent values."""
    return values.std(correction=0).item() / math.sqrt(max(len(values) - 1, 1))


def farthest_points(points: torch.Tensor, count: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Rows that are each as far as can be from those before, and the largest gap left."""
    rows = torch.full((count + 1,), len(points) - 1, device=points.device)
    distance = torch.full_like(points[:, 0], torch.inf)
    for rank in range(count):
        distance = distance.minimum((points - points[rows[rank]]).norm(dim=-1))
        rows[rank + 1] = distance.argmax()  # in place: a list of them would fragment the heap
    return rows[:-1], distance.max()


def jacobian_of(outputs: torch.Tensor, point: torch.Tensor) -> torch.Tensor:
    """For a batch whose members do not depend on each other."""
    rows = [
        torch.autograd.grad(row.sum(), point, retain_graph=True, materialize_grads=True)[0]
        for row in outputs.unbind(-1)
    ]
    return torch.stack(rows, -2)


def stream(seed: int, trial: int, purpose: str) -> np.random.Generator:
    """The random numbers for one purpose in one trial, whatever was drawn before."""
    return np.random.default_rng([seed, trial, zlib.crc32(purpose.encode())])


def draw_seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))


def sobol(count: int, dimensions: int, seed: int, device: torch.device) -> torch.Tensor:
    """Scrambled Sobol points strictly inside the unit cube, the same on every device.

    Late dimensions are a Latin hypercube: Sobol's are no better there, and slow to scramble.
    """
    rng, late = np.random.default_rng(seed), max(dimensions - SOBOL_DIMENSIONS, 0)
    with torch.device("cpu"):
        cells = rng.permuted(np.tile(np.arange(count), (late, 1)), axis=1)
        padding = torch.as_tensor((cells + rng.random(cells.shape)) / count).T
        engine = torch.quasirandom.SobolEngine(dimensions - late, scramble=True, seed=seed)
        points = torch.cat([engine.draw(count, dtype=torch.float64), padding], 1)
    return points.clamp(1e-9, 1 - 1e-9).to(device)
