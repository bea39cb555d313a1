"""Exact moments of SE-kernel GPs at a Gaussian input (Deisenroth, Fox and Rasmussen 2015, §4)."""

from typing import Any

import torch
from torch import Tensor

from nuqups.models.predictor import Predictor
from nuqups.propagation.moments.gaussian import Gaussian, Moments


class _Contraction(torch.autograd.Function):
    """left @ (expm1(rows @ columnsᵀ) * weights) @ rightᵀ, for (B, pairs, 1, M) left and right.

    The derivatives are made on the way, while each M x M matrix is in the cache, and none is kept.
    """

    @staticmethod
    def forward(
        ctx: Any, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor, weights: Tensor
    ) -> Tensor:
        work = left.new_empty(len(left), *weights.shape[1:])
        slopes = []
        for pair, weight in enumerate(weights):
            a, b, row, column = (values[:, pair] for values in (left, right, rows, columns))
            # Where the limit bites, both kernels are far below the smallest float anyway.
            torch.bmm(row, column.mT, out=work).clamp_max_(600).expm1_().mul_(weight)
            by_left, by_right = b @ work.mT, a @ work
            work += weight
            by_rows, by_columns = (b * column.mT) @ work.mT * a, (a * row.mT) @ work * b
            slopes.append((by_left, by_right, by_rows.mT, by_columns.mT))
        ctx.slopes = [torch.stack(each, 1) for each in zip(*slopes, strict=True)]
        ctx.weights_slope = None
        if ctx.needs_input_grad[4]:  # only a policy's few bumps, so this matrix is small
            ctx.weights_slope = left.mT * (rows @ columns.mT).clamp_max(600).expm1() * right
        return (left * ctx.slopes[0]).sum((-2, -1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        scale = incoming[..., None, None]
        by_weights = None if ctx.weights_slope is None else (scale * ctx.weights_slope).sum(0)
        return *(scale * slope for slope in ctx.slopes), by_weights


class KernelMoments:
    """For a Predictor's latent functions. With a root of no columns, for a plain sum of bumps.

    The paper subtracts two large terms to get a covariance. A well-fitted GP has huge weights, and
    that leaves only rounding error; so here the kernels' covariance is formed first, with expm1.
    """

    def __init__(self, gp: Predictor) -> None:
        self.gp, self.precision = gp, gp.lengthscales**-2  # (E, 1, I)
        outputs = len(gp.weights)
        self.left, self.right = torch.triu_indices(outputs, outputs, device=gp.weights.device)
        own = self.left == self.right
        self.pair_weights = gp.weights[self.left] * gp.weights[self.right].mT  # (pairs, M, M)
        self.pair_weights[own] -= gp.root @ gp.root.mT
        self.precisions = torch.cat(
            [self.precision, self.precision[self.left] + self.precision[self.right]]
        )
        self.pair_of = self.left.new_empty(outputs, outputs)
        ranks = torch.arange(len(own), device=own.device)
        self.pair_of[self.left, self.right] = self.pair_of[self.right, self.left] = ranks
        self.identity = torch.eye(gp.centres.shape[-1]).to(gp.centres)

    def __call__(self, x: Gaussian) -> Moments:
        gp, left, right, outputs = self.gp, self.left, self.right, len(self.precision)
        covariance = x.covariance.unsqueeze(1)
        # For each output, then each pair of outputs: (Σ⁻¹ + Λ⁻¹)⁻¹ and log |I + Σ Λ⁻¹|.
        widening = self.identity + covariance * self.precisions
        narrowed = torch.linalg.solve_ex(widening, covariance.expand_as(widening)).result
        log_det = torch.linalg.slogdet(widening).logabsdet.unsqueeze(-1)

        gaps = gp.centres - x.mean[:, None, None]  # (B, E, M, I)
        pulls = gaps * self.precision
        shifts = pulls @ narrowed[:, :outputs]
        gains = 0.5 * ((shifts * pulls).sum(-1) - log_det[:, :outputs])
        kernel = torch.exp(gains - 0.5 * (gaps * pulls).sum(-1)).unsqueeze(-2)  # its mean
        terms = kernel * gp.weights.mT
        slope = (terms @ (gaps - shifts) * self.precision).squeeze(-2).mT

        # log(E[k_i k_j] / (E[k_i] E[k_j])) = row_i + column_j + pull_iᵀ narrowed pull_j.
        first, second, joint = pulls[:, left], pulls[:, right], narrowed[:, outputs:]
        bent = first @ joint
        row = 0.5 * ((bent * first).sum(-1) - log_det[:, outputs:]) - gains[:, left]
        column = 0.5 * (second @ joint * second).sum(-1) - gains[:, right]
        one = torch.ones_like(row).unsqueeze(-1)
        rows = torch.cat([bent, row.unsqueeze(-1), one], -1)
        columns = torch.cat([second, one, column.unsqueeze(-1)], -1)
        pairs = _Contraction.apply(
            kernel[:, left], kernel[:, right], rows, columns, self.pair_weights
        )

        model_variance = gp.signal - (kernel @ gp.root).square().sum((-2, -1))
        covariance = pairs[:, self.pair_of] + model_variance.diag_embed()
        return Moments(terms.sum((-2, -1)), covariance, slope)
