"""One step of the closed loop on a Gaussian: sensor, policy, the model's inputs, GP, next state."""

from collections.abc import Callable

import torch
from torch import Tensor

from nuqups.errors import InputError
from nuqups.models.learned import LearnedDynamics
from nuqups.models.predictor import Predictor
from nuqups.policies.families import Policy
from nuqups.propagation.moments.gaussian import Embedding, Gaussian, squares
from nuqups.propagation.moments.gp import KernelMoments
from nuqups.propagation.moments.policy import unit_action_moments


def _padded(matrix: Tensor, rows: int) -> Tensor:
    """The same map, from a joint vector that has grown at its end."""
    return torch.nn.functional.pad(matrix, (0, 0, 0, rows - len(matrix)))


class Step:
    """Each stage appends its outputs to one joint Gaussian, and matrices pick inputs from that.

    The joint vector is (state, sensor error, sines, unit action, squares, GP outputs).
    """

    def __init__(self, dynamics: LearnedDynamics, policy: Policy) -> None:
        if not isinstance(dynamics.gp, Predictor):
            raise InputError("moment matching needs the SE kernel")
        self.dynamics, self.policy, self.gp = dynamics, policy, KernelMoments(dynamics.gp)
        space, size = dynamics.space, len(dynamics.carry)
        identity = torch.eye(size).to(dynamics.carry)
        self.widen = torch.cat([identity, 0 * identity], 1)
        self.sensor_variance = torch.cat([0 * dynamics.sensor_sd, dynamics.sensor_sd.square()])
        # One embedding for the policy's view and the model's keeps their sines' covariance exact.
        views = torch.cat([torch.cat([identity, identity]), self.widen.T @ dynamics.midway], 1)
        self.embedding = Embedding(views, policy.embedded + space.is_angle)
        plain, cosines = self.embedding.pick[:, : 2 * size], self.embedding.pick[:, 2 * size :]
        own = sum(policy.embedded)
        self.features = torch.cat([plain[:, :size], cosines[:, :own]], 1)
        embedded = torch.cat([plain[:, size:], cosines[:, own:]], 1)

        actions, (_, spins), outputs = (
            len(space.actions),
            dynamics.spins.shape,
            len(dynamics.mixing),
        )
        self.spins = _padded(dynamics.midway @ dynamics.spins, len(embedded) + actions)
        raw = torch.block_diag(embedded, torch.eye(actions + spins).to(identity))
        self.inputs, self.input_offset = raw / dynamics.scale, -dynamics.shift / dynamics.scale
        moved = _padded(dynamics.carry, len(raw)) + self.inputs @ dynamics.linear
        unit_action = _padded(raw[:, embedded.shape[1] :][:, :actions], len(raw) + outputs)
        radius, centre = map(identity.new_tensor, (space.action_radius, space.action_centre))
        self.result = torch.cat([torch.cat([moved, dynamics.mixing]), unit_action * radius], 1)
        offset = dynamics.offset + self.input_offset @ dynamics.linear
        self.result_offset = torch.cat([offset, centre])
        self.result_noise = torch.cat([dynamics.process_variance, 0 * centre])

    def bind(self, parameters: Tensor) -> Callable[[Gaussian], Gaussian]:
        """From a state to (next state, action)."""
        parts = self.policy.unpack(parameters)
        act = unit_action_moments(self.policy, parts)
        features, offset = self.features / parts["scale"], -parts["shift"] / parts["scale"]

        def step(state: Gaussian) -> Gaussian:
            x = self.embedding.with_sines(state.affine(self.widen).plus_noise(self.sensor_variance))
            x = x.joined(act(x.affine(features, offset)), features)
            if self.spins.numel():
                x = x.joined(squares(x.affine(self.spins)), self.spins)
            x = x.joined(self.gp(x.affine(self.inputs, self.input_offset)), self.inputs)
            x = x.affine(self.result, self.result_offset).plus_noise(self.result_noise)
            # Unstable dynamics would amplify the asymmetry that rounding leaves.
            return Gaussian(x.mean, (x.covariance + x.covariance.mT) / 2)

        return step
