"""Making a model's variances agree with the errors of its forecasts."""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from nuqups.models.base import Dynamics
from nuqups.models.filtering import Filter
from nuqups.models.forecasts import Forecasts, Rollout
from nuqups.models.noise import likeliest_levels
from nuqups.models.polynomial.mean import Polynomial
from nuqups.problem.arrays import eye
from nuqups.problem.window import Window

if TYPE_CHECKING:
    from nuqups.models.learned import LearnedDynamics

SHARE = 0.7  # of the errors' variance: the most that uncertain weights add near the data
MOST_WIDENING, MOST_DOUBT = 10.0, 15.0
CHANCE = 2.0  # times its usual variance: a lead that leans no more raises no doubt
NUDGE = 0.01  # sds of the weights, within which forecasts are linear in them
RUNAWAYS, NARROWEST = 0.05, 1 / 8  # the share of draws that may run off; the least `draw_share`


@dataclass(frozen=True)
class Calibration:
    filter: Filter  # for the start of a forecast
    variances: Tensor  # (H, D): of the errors of forecasts, 1 to H steps ahead
    optimism: float  # how much larger they are on held-out steps, which `variances` includes
    usual_lead: Tensor  # (D,): the variance of `Rollout.leads`
    sensor_sd: Tensor  # (D,): as forecasts show it. A policy may read more, which a memory averages
    draw_share: float = 1.0  # of the posterior's sds, in forecasts. Under feedback all of it counts

    @classmethod
    def of(
        cls,
        forecasts: Forecasts,
        start: Filter,
        rollout: Rollout,
        optimism: float,
        sensor_sd: Tensor,
    ) -> "Calibration":
        variances, leads = forecasts.mean_squares(rollout.errors), rollout.leads.square().mean(0)
        leads = leads.maximum(variances[0])  # which white errors give, and a fit may undercut
        return cls(start, optimism**2 * variances, optimism, optimism**2 * leads, sensor_sd)

    def doubt(self, errors: Tensor) -> Tensor:
        """The multiple of `variances` to add after a lead with these (T, D) errors.

        Errors that lean one way show that the plant is not quite as it was on the fitted days.
        """
        ratios = errors.sum(0).square() / max(len(errors), 1) / (self.usual_lead + 1e-300)
        excess = ratios[self.usual_lead > 0].mean().nan_to_num() - CHANCE
        return (CHANCE * excess).clamp(0, MOST_DOUBT)

    def state_dict(self) -> dict[str, Any]:
        own = self.filter
        parts = [own.slopes, own.process, own.sensor, self.variances, self.usual_lead]
        numbers = {"optimism": self.optimism, "draw_share": self.draw_share}
        return {"parts": [*parts, self.sensor_sd], **numbers}

    @classmethod
    def load(cls, window: Window, state: dict[str, Any], device: Any) -> "Calibration":
        *parts, variances, usual_lead, sensor_sd = (part.to(device) for part in state["parts"])
        start, share = Filter(window, *parts), state.get("draw_share", cls.draw_share)
        return cls(start, variances, state["optimism"], usual_lead, sensor_sd, share)

    def applied(
        self, dynamics: "LearnedDynamics", forecasts: Forecasts, rollout: Rollout
    ) -> "LearnedDynamics":
        """With a polynomial's noises and posterior set so that it errs as `rollout` did.

        A posterior is too narrow where the model is wrong, and too wide where its noise is.
        """
        mean = dynamics.prior
        if not isinstance(mean, Polynomial):
            return dynamics

        white = dynamics.process_variance + 1e-200  # the offset starts as large over a forecast
        start = torch.stack([self.filter.sensor, white, white / len(self.variances)])
        responses = self._responses(forecasts.lead)
        sensor, process, drift = self._noises(forecasts, responses, start) * forecasts.moving
        moved = self._of_draws(dynamics.pruned(), forecasts, NUDGE).errors - rollout.errors
        weights = forecasts.mean_squares(moved / NUDGE)
        mean = replace(mean, roots=self._widening(weights, forecasts) * mean.roots)
        changes: dict[str, Any] = {"process_variance": process, "unexplained": process}
        if dynamics.slight:  # the GPs give only a variance, so that is free to be scaled too
            inputs = dynamics.inputs(forecasts.first, forecasts.actions[0])
            own = 3 * dynamics.gp(inputs)[1].mean(0) @ dynamics.mixing.square()  # a third as much
            changes["mixing"] = (
                self._widening(responses.chunk(3, -1)[1] @ own, forecasts) * dynamics.mixing
            )
        return replace(dynamics, prior=mean.with_drift(drift), sensor_sd=sensor.sqrt(), **changes)

    def without_runaways(
        self, dynamics: Dynamics, forecasts: Forecasts, rollout: Rollout
    ) -> "Calibration":
        """With draws so narrow that few run off, on steps where the mean does not."""
        most, share = forecasts.ran_off(rollout) + RUNAWAYS, 1.0
        while (
            share > NARROWEST
            and forecasts.ran_off(self._of_draws(dynamics, forecasts, share)) > most
        ):
            share /= 2
        return replace(self, draw_share=share)

    def _widening(self, variances: Tensor, forecasts: Forecasts) -> float:
        """The factor on an uncertainty that makes it as large as the errors allow."""
        shares = (variances / (self.variances + 1e-300))[:, forecasts.moving].mean(1)
        return min(math.sqrt(SHARE / (shares.nan_to_num().max().item() + 1e-300)), MOST_WIDENING)

    def _noises(self, forecasts: Forecasts, responses: Tensor, start: Tensor) -> Tensor:
        """The (3, D) variances of sensor noise, process noise and a lasting offset of each step.

        They best explain the errors on the fitted steps, near `start`. The rest is the weights'.
        """
        counted = forecasts.shares > 0
        shapes = responses[counted]
        # Each doubling of the steps ahead counts alike. A faint weight holds what they leave open.
        weights = torch.cat([forecasts.shares[counted], start.new_full((start.numel(),), 1e-4)])
        shapes = torch.cat([shapes, eye(start.numel(), start)])
        power = torch.cat([self.variances[counted] / self.optimism**2, start.flatten()])
        levels = start.view(-1, 1)
        return likeliest_levels(shapes, power[:, None], levels, 100, weights).view_as(start)

    def _of_draws(self, dynamics: Dynamics, forecasts: Forecasts, sd: float) -> Rollout:
        """The forecasts, each under its own draw from the posterior with so many of its sds."""
        rng, starts = np.random.default_rng(0), forecasts.first
        drawn = dynamics.drawn(lambda n: starts.new_tensor(rng.normal(0, sd, (len(starts), n))))
        return forecasts.run(drawn.mean, self.filter.gains(forecasts.lead))

    def _responses(self, lead: int) -> Tensor:
        """(H, D, 3 D): each error's variance for a unit of each noise, on the filter's slopes."""
        own, (steps, size) = self.filter, self.variances.shape
        (transition, entered), unit = own.maps(), eye(size, self.variances)
        identity, gains = eye(len(transition), unit), own.gains(lead)
        process = entered @ unit.diag_embed() @ entered.T
        white = torch.cat([own.unfiltered(unit), 0 * process])
        process, offset, found = torch.cat([0 * process, process]), 0 * entered, []
        for step in range(lead + steps):
            white, offset = (
                transition @ white @ transition.T + process,
                transition @ offset + entered,
            )
            if step < lead:
                kept = identity - gains[step] @ identity[:size]
                white, offset = kept @ white @ kept.T, kept @ offset
                white[:size] += gains[step] @ unit.diag_embed() @ gains[step].T
            else:
                spreads = white.diagonal(dim1=-2, dim2=-1)[:, :size].T
                found.append(torch.cat([spreads, offset[:size].square()], -1))
        responses = torch.stack(found).nan_to_num(1e100).clamp(0, 1e100)
        responses[..., :size] += unit  # the reading that a forecast is compared with
        return responses
