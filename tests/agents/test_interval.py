import numpy as np
import pytest

from nuqups.agents.model_based.track_record import TrackRecord
from nuqups.closed_loop import Candidate, ClosedLoop
from nuqups.policies.linear import Linear
from tests.systems import Analytic, task_of, tensor


@pytest.mark.parametrize(("pole", "fragile"), [(0.5, False), (1.9, True)])
def test_an_untried_policy_may_fail_only_if_it_needs_its_model_to_be_right(pole, fragile):
    task = task_of(1, horizon=30, start={"mean": 0.1, "sd": 0.02})
    policy = Linear(task.space, squash="clip")
    loop = ClosedLoop(task, Analytic(lambda x, u: pole * x + u, [0.01]), policy)
    law = Candidate(policy, tensor(policy.pack(np.array([0.4 - pole, 0.0]))), loop.window)
    untried, proven = (
        list(TrackRecord().interval(loop, law, tensor([[0.0]]), flag, 0).values())
        for flag in (False, True)
    )
    assert untried[0] < 5 if fragile else untried[0] > 24
    assert 29 < proven[0] < proven[1] <= 30 and 29 < untried[1] <= 30
