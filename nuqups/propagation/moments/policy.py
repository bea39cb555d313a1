"""The moments of an action, from a Gaussian over the policy's raw features."""

from collections.abc import Callable

import torch
from torch import Tensor

from nuqups.models.predictor import Predictor
from nuqups.policies.families import RBF, Linear, LinearSum, Parts, Policy
from nuqups.propagation.moments.gaussian import Gaussian, Moments, by_cubature, sines
from nuqups.propagation.moments.gp import KernelMoments

# Squashes that are sums of sines, as (frequencies, amplitudes).
SERIES = {"sine": ((1.0,), (1.0,)), "sine98": ((1.0, 3.0), (9 / 8, 1 / 8))}


def has_closed_form(policy: Policy) -> bool:
    return type(policy) in (Linear, LinearSum, RBF) and policy.squash in SERIES


def squash_moments(drive: Gaussian, squash: str) -> Moments:
    identity = torch.eye(drive.size).to(drive.mean)
    frequencies, amplitudes = (
        torch.cat([factor * identity for factor in factors], -1) for factors in SERIES[squash]
    )
    waves = sines(drive.affine(frequencies)).times(amplitudes.T)
    return Moments(waves.mean, waves.covariance, frequencies @ waves.slope)


def unit_action_moments(policy: Policy, parts: Parts) -> Callable[[Gaussian], Moments]:
    """From the normalised features to the action in [-1, 1]."""
    bias = parts.get("bias", 0.0)

    def pointwise(features: Tensor) -> Tensor:
        drive = policy.readout(parts)(features) + bias
        return policy.squashed(parts, drive).clamp(-1, 1)

    if not has_closed_form(policy):
        return lambda features: by_cubature(features, pointwise)
    bumps = _bumps(parts) if isinstance(policy, RBF) else None
    blend = torch.eye(len(policy.space.actions)).to(parts["readout"])
    if isinstance(policy, LinearSum):
        blend = torch.kron(parts["mix"].softmax(-1).unsqueeze(-1), blend)

    def exact(features: Gaussian) -> Moments:
        if bumps is None:
            drive, slope = features.affine(parts["readout"], bias), parts["readout"]
        else:
            summed = bumps(features)
            drive, slope = Gaussian(summed.mean + bias, summed.covariance), summed.slope
        action = squash_moments(drive, policy.squash).times(blend)
        return Moments(action.mean, action.covariance, slope @ action.slope)

    return exact


def _bumps(parts: Parts) -> KernelMoments:
    """An RBF network is a GP's mean with no variance."""
    weights = parts["readout"].T.unsqueeze(-1)
    outputs, none = len(weights), weights.new_zeros(len(weights))
    widths = parts["log_widths"].exp().expand(outputs, 1, -1)
    centres = parts["centres"].expand(outputs, -1, -1)
    return KernelMoments(Predictor(widths, none, none, centres, weights, weights[..., :0].detach()))
