"""Small rules for expectations under a Gaussian."""

import math

import torch
from torch import Tensor


def simplex(size: int, like: Tensor) -> Tensor:
    """size + 1 points with mean 0 and unit covariance: the smallest rule of degree 2."""
    ranks = torch.arange(size + 1, dtype=like.dtype, device=like.device)
    return math.sqrt(2) * torch.cos(math.pi * (ranks[:, None] + 0.5) * ranks[1:] / (size + 1))


def sigma_points(mean: Tensor, root: Tensor) -> Tensor:
    """(..., 2n, n) equally weighted points of degree 3, for the covariance `root @ root.mT`."""
    axes = math.sqrt(mean.shape[-1]) * root.mT
    return mean.unsqueeze(-2) + torch.cat([axes, -axes], -2)


def chance_between(low: Tensor | float, high: Tensor | float, mean: Tensor, sd: Tensor) -> Tensor:
    """For each axis by itself."""
    return torch.special.ndtr((high - mean) / sd) - torch.special.ndtr((low - mean) / sd)
