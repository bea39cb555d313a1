import numpy as np
import pytest
import torch

from nuqups.closed_loop import ClosedLoop
from nuqups.errors import InputError
from nuqups.policies.controller import make_policy
from nuqups.propagation.quadrature import density, fixed, transition
from nuqups.propagation.quadrature.composed import gauss
from nuqups.propagation.quadrature.lattice import Lattice
from nuqups.search.ascent import value_and_gradient
from tests.systems import Analytic, task_of, tensor


def peak_bytes(work):
    """The most that torch's allocator held at once."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        work()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max()


@pytest.mark.parametrize(("rule", "size"), [(gauss(cells=150), 2), (Lattice(10_000), 2)])
def test_the_estimate_for_cuda_is_near_the_peak_and_set_against_free_memory(
    rule, size, monkeypatch
):
    """The CPU takes CUDA's path here, with the widest columns and every node reached."""
    monkeypatch.setattr(transition, "CPU_BLOCK", 2**40)
    phi = transition.Transition
    monkeypatch.setattr(phi, "_push_by_columns", phi._push_by_rows)
    monkeypatch.setattr(density, "MIN_WIDTH", density.MAX_WIDTH)
    monkeypatch.setattr(fixed, "UNREACHED", -1)
    task = task_of(size)
    dynamics = Analytic(lambda x, u: 0.9 * x + 0.1 * u, [0.01] * size)
    loop = ClosedLoop(task, dynamics, make_policy(task.space, "linear"))
    point = loop.policy.pack(tensor([0.2] * (size + 1)))
    peak = peak_bytes(lambda: value_and_gradient(rule.objective(loop, point, 0), point, size + 1))

    def check(free, cached=0):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free, 100 * peak))
        monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: cached + peak)
        monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: peak)
        rule.check(task, loop.policy, torch.device("cuda"))

    check(2 * peak)
    check(0, cached=2 * peak)
    with pytest.raises(InputError, match="free"):
        check(1.1 * peak)
