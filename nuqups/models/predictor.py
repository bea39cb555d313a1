"""A fitted GP's posterior as a few frozen matrices, batched over outputs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from nuqups.models.exact_gp import GaussianProcess, KernelForEach

CPU_CHUNK, GPU_CHUNK = 2**17, 2**26  # kernel values at a time: a CPU's cache, a GPU's width
PRUNING = 0.1  # times the tolerance for inducing points
FAINT = 0.01  # the most that pruning's lower rank adds to a variance, as a share of it

Covariance = Callable[[Tensor, Tensor], Tensor]  # (E, A, I), (E, B, I) -> (E, A, B)


def _squared_exponential(left: Tensor, right: Tensor) -> Tensor:
    """The `Covariance` of points that are already divided by the lengthscales."""
    own = left.square().sum(-1, keepdim=True) + right.square().sum(-1).unsqueeze(-2)
    return torch.baddbmm(own, left, right.mT, beta=-0.5).exp_()


@dataclass(frozen=True)
class Predictor:
    """With k the unit kernel to the centres: mean k·weights, variance signal - |k·root|²."""

    lengthscales: Tensor  # (E, 1, I)
    signal: Tensor  # (E,), variances
    noise: Tensor  # (E,), variances
    centres: Tensor  # (E, M, I)
    weights: Tensor  # (E, M, 1)
    root: Tensor  # (E, M, R), with R at most M
    inputs: Tensor | None = None  # (N, I): the data, which no prediction needs
    targets: Tensor | None = None  # (E, N)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The latent mean and variance at (B, I) inputs, each (B, E)."""
        mean, explained = _Predict.apply(inputs, self, True)
        return mean.T, (self.signal - explained.T).clamp_min(0)

    def mean(self, inputs: Tensor) -> Tensor:
        return _Predict.apply(inputs, self, False)[0].T

    def select(self, outputs: list[int]) -> "Predictor":
        batched = [entry.name for entry in fields(self) if entry.name != "inputs"]
        return _selected(self, batched, outputs)

    def pruned(self) -> "Predictor":
        """Nearly the same posterior on the few centres that explain the rest. Far cheaper."""
        points, ratio = self.centres / self.lengthscales, (self.noise / self.signal)[:, None, None]
        rows = _informative(points, PRUNING * ratio).unsqueeze(-1)
        if rows.shape[1] == points.shape[1]:
            return self
        kept = points.take_along_dim(rows, -2)
        whiten = _whitener(_squared_exponential, kept, PRUNING * ratio)
        shares = whiten.mT @ _squared_exponential(kept, points)
        axes, sizes, _ = torch.linalg.svd(shares @ self.root, full_matrices=False)
        rank = int((sizes.square() > FAINT * self.signal[:, None]).sum(-1).max().clamp_min(1))
        root = whiten @ (axes * sizes.unsqueeze(-2))[..., :rank]
        weights = whiten @ (shares @ self.weights)
        return replace(self, centres=kept * self.lengthscales, weights=weights, root=root)

    @cached_property
    def towards(self) -> tuple[Tensor, Tensor, Tensor]:
        """The precisions and, for the mean and the variance, what turns a kernel into a slope."""
        precision = self.lengthscales**-2
        return precision, self.weights * self.centres * precision, self.centres * precision

    @cached_property
    def exponent(self) -> Tensor:
        """(E, 2I + 1, M): the kernel's exponent is linear in (x, x², 1). Base 2 is the fastest."""
        precision = self.lengthscales**-2
        own = (self.centres.square() * precision).sum(-1, keepdim=True)
        rows = [self.centres * precision, -0.5 * precision.expand_as(self.centres), -0.5 * own]
        return torch.cat(rows, -1).mT.contiguous() / math.log(2)


class _Predict(torch.autograd.Function):
    """(1 or 2, E, B): the mean and, if asked, the variance that the data explain.

    Slopes are formed while each chunk's kernel is in the cache. Autograd would keep the kernels,
    which take M / I times the memory.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, gp: Predictor, with_variance: bool) -> Tensor:
        terms = torch.cat([inputs, inputs.square(), torch.ones_like(inputs[:, :1])], -1)
        most = GPU_CHUNK if inputs.is_cuda else CPU_CHUNK
        chunks = 1 + len(inputs) * gp.weights.numel() // most
        # Filled in place: small results kept between the kernels would fragment the heap.
        result, pulls = inputs.new_empty(1 + with_variance, len(gp.signal), len(inputs)), []
        precision, for_mean, for_variance = gp.towards
        for chunk, part in zip(terms.chunk(chunks), result.chunk(chunks, -1), strict=True):
            kernel = chunk.expand(len(gp.signal), -1, -1).bmm(gp.exponent).exp2_()
            part[0] = gp.weights.mT.bmm(kernel.mT).squeeze(-2)
            if with_variance:
                projected = kernel.bmm(gp.root)
                part[1] = torch.linalg.vector_norm(projected, dim=-1).square_()
            if ctx.needs_input_grad[0]:
                found = [kernel.bmm(for_mean)]
                if with_variance:
                    found.append(projected.bmm(gp.root.mT).mul_(kernel).bmm(for_variance))
                pulls.append(torch.stack(found))
        if pulls:
            ctx.slopes = torch.cat(pulls, -2).addcmul_(
                result[..., None], inputs * precision, value=-1
            )
            ctx.slopes[1:] *= 2  # that variance is quadratic in the kernel
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor, None, None]:
        return (incoming.unsqueeze(-1) * ctx.slopes).sum((0, 1)), None, None


@dataclass(frozen=True)
class KernelPredictor:
    """`Predictor` for any kernel, through that kernel's own code and so more slowly."""

    kernel: KernelForEach
    noise: Tensor  # (E,), variances
    centres: Tensor  # (M, I)
    weights: Tensor  # (E, M, 1)
    root: Tensor  # (E, M, M)
    inputs: Tensor | None = None  # (N, I): the data, which no prediction needs
    targets: Tensor | None = None  # (E, N)

    def __call__(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        cross = self.kernel.forward(inputs, self.centres)
        variance = self.kernel.forward(inputs, inputs, diag=True)
        variance = variance - (cross @ self.root).square().sum(-1)
        return (cross @ self.weights).squeeze(-1).T, variance.clamp_min(0).T

    def mean(self, inputs: Tensor) -> Tensor:
        return (self.kernel.forward(inputs, self.centres) @ self.weights).squeeze(-1).T

    def select(self, outputs: list[int]) -> "KernelPredictor":
        kernel = KernelForEach(self.kernel.kernels[0], len(outputs))
        kernel.kernels = torch.nn.ModuleList(self.kernel.kernels[i] for i in outputs)
        batched = ["noise", "weights", "root", "targets"]
        return _selected(replace(self, kernel=kernel), batched, outputs)

    def pruned(self) -> "KernelPredictor":
        return self


def _selected(predictor: Any, names: list[str], outputs: list[int]) -> Any:
    parts = {name: getattr(predictor, name) for name in names}
    return replace(predictor, **{k: part[outputs] for k, part in parts.items() if part is not None})


@torch.no_grad()
def freeze(model: GaussianProcess, inputs: Tensor, targets: Tensor) -> Predictor | KernelPredictor:
    """Condition the model's hyperparameters on (N, I) inputs and (N, E) targets.

    If these are more than the model was fitted on, its own inputs serve as inducing points.
    """
    noise = model.likelihood.noise.squeeze(-1)
    (centres,), values = model.train_inputs, targets.T.unsqueeze(-1)
    if isinstance(model.kernel, KernelForEach):
        kernel = model.kernel.requires_grad_(False)
        weights, root = _solve(kernel.forward, centres, inputs, values, noise[:, None, None])
        return KernelPredictor(kernel, noise, centres, weights, root, inputs, targets.T)
    lengthscales, signal = model.kernel.base_kernel.lengthscale, model.kernel.outputscale
    ratio = (noise / signal)[:, None, None]
    if len(centres) == len(inputs):
        centres = centres.repeat(len(signal), 1, 1)
    else:
        centres = centres[_informative(centres / lengthscales, ratio)]
    points = inputs / lengthscales
    weights, root = _solve(_squared_exponential, centres / lengthscales, points, values, ratio)
    root = (root * signal.sqrt()[:, None, None]).contiguous()
    return Predictor(lengthscales, signal, noise, centres, weights, root, inputs, targets.T)


def _identity(points: Tensor) -> Tensor:
    return torch.eye(points.shape[-2], dtype=points.dtype, device=points.device)


def _inverse_root(matrix: Tensor) -> Tensor:
    """R with R Rᵀ = matrix⁻¹."""
    factor = torch.linalg.cholesky(matrix)
    return torch.linalg.solve_triangular(factor, _identity(matrix), upper=False).mT


def _whitener(kernel: Covariance, centres: Tensor, ratio: Tensor) -> Tensor:
    jitter = (1e-4 * ratio).clamp_min(1e-12) * _identity(centres)
    return _inverse_root(kernel(centres, centres) + jitter)


def _solve(
    kernel: Covariance, centres: Tensor, points: Tensor, targets: Tensor, ratio: Tensor
) -> tuple[Tensor, Tensor]:
    """The weights and the root, for a noise of `ratio` in the kernel's units.

    With fewer centres than points it is the projected-process posterior: every row counts, in
    time linear in their number.
    """
    if centres.shape[-2] == points.shape[-2]:
        root = _inverse_root(kernel(points, points) + ratio * _identity(points))
        return root @ (root.mT @ targets), root
    whiten = _whitener(kernel, centres, ratio)
    gram, moment = torch.zeros_like(whiten), torch.zeros_like(whiten[..., :1])
    for chunk, values in zip(points.split(2048, -2), targets.split(2048, -2), strict=True):
        features = kernel(chunk, centres) @ whiten
        gram += features.mT @ features
        moment += features.mT @ values
    energy, axes = torch.linalg.eigh(gram)
    energy, basis = energy.clamp_min(0).unsqueeze(-2), whiten @ axes
    weights = (basis / (energy + ratio)) @ (axes.mT @ moment)
    return weights, basis * (energy / (energy + ratio)).sqrt()


def _informative(points: Tensor, ratio: Tensor) -> Tensor:
    """(E, M) rows that explain all others to well within the noise, by pivoted Cholesky."""
    remaining = _squared_exponential(points, points)
    outputs = torch.arange(len(points), device=points.device)
    pivots: list[Tensor] = []
    for _ in range(points.shape[1]):
        worst, pivot = remaining.diagonal(dim1=-2, dim2=-1).max(-1)
        if pivots and (worst < 1e-2 * ratio.flatten()).all():
            break
        pivots.append(pivot)
        row = (remaining[outputs, pivot] / worst.clamp_min(1e-12).sqrt()[:, None]).unsqueeze(-1)
        remaining.baddbmm_(row, row.mT, alpha=-1)
    return torch.stack(pivots, -1)
