"""Scenarios cut in time, so that a rollout takes few steps of a wide batch."""

import math
from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from nuqups.propagation.scenarios import Actuator, Paths, Scenarios


@dataclass(frozen=True)
class Pieces(Scenarios):
    """Each piece starts where it did under the parameters that were given to `cut`.

    Near those, the paths are those of the whole. A gradient does not pass from piece to piece,
    which suits a loop that forgets within one.
    """

    folded: Scenarios = None  # type: ignore[assignment]  # the pieces, side by side

    @classmethod
    @torch.no_grad()
    def cut(cls, whole: Scenarios, parameters: Tensor, count: int) -> "Pieces":
        length = math.ceil(whole.steps / count)
        firsts = torch.arange(0, whole.steps, length, device=whole.starts.device)

        def folded(series: Tensor) -> Tensor:
            """(T + extra, S, n) as (length + extra, pieces S, n). The last piece is padded."""
            times = torch.arange(length + len(series) - whole.steps, device=firsts.device)
            return series[(times[:, None] + firsts).clamp_max(len(series) - 1)].flatten(1, 2)

        starts = whole.paths(parameters).states[firsts].movedim(0, -3).flatten(-3, -2)
        noise, own = whole.noise, whole.actuator
        if own is not None:
            gain, late = (part.repeat(len(firsts), 1) for part in (own.gain, own.late))
            earlier = torch.cat([0 * own.load[:1], own.load])[firsts].flatten(0, 1)
            own = Actuator(gain, folded(own.load), late, own.extreme.repeat(len(firsts)), earlier)
        commands, disturbances = (
            None if series is None else folded(series)
            for series in (whole.commands, whole.disturbances)
        )
        pieces = replace(
            whole,
            starts=starts.nan_to_num(0.0, 0.0, 0.0),
            steps=length,
            noise=noise and (folded(noise[0]), folded(noise[1])),
            commands=commands,
            disturbances=disturbances,
            actuator=own,
        )
        return cls(**{f.name: getattr(whole, f.name) for f in fields(Scenarios)}, folded=pieces)

    def paths(self, parameters: Tensor) -> Paths:
        law = self.loop.law(parameters)
        states, actions = self.folded.rollout(lambda seen, _: law(seen), parameters.shape[:-1])

        def joined(series: Tensor) -> Tensor:
            return series.unflatten(-2, (-1, len(self))).movedim(-3, 0).flatten(0, 1)[: self.steps]

        first = states[:1, ..., : len(self), :]
        return self.scored(torch.cat([first, joined(states[1:])]), joined(actions))
