"""Submitit's jobs: one that dies is reported, and the sweep still waits for the others."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from hydra.core.utils import JobReturn, JobStatus

from nuqups.config.sweep import failure, report_failure


@contextmanager
def outliving_crashes() -> Iterator[None]:
    """Hydra's launcher calls `Job.results` on each job in turn, and has no hook for its errors."""
    if find_spec("submitit") is None:
        yield
        return
    from submitit.core.core import Job
    from submitit.core.utils import UncompletedJobError

    original = Job.results

    def results(job: Job[Any]) -> list[Any]:
        try:
            returns = original(job)
        except UncompletedJobError:
            problem = f"its process ended with no result; see {job.paths.stderr}"
            report_failure(job.job_id, problem)
            return [JobReturn(status=JobStatus.FAILED, _return_value=failure(job.job_id, problem))]
        if returns[0].status == JobStatus.FAILED:
            report_failure(job.job_id, f"see {job.paths.stderr}")
        return returns

    Job.results = results  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Job.results = original  # type: ignore[method-assign]
