"""Models from the plain values of Hydra's `model` group."""

import inspect
from functools import partial
from typing import Any

from gpytorch.kernels import Kernel, MaternKernel, RQKernel

from nuqups.errors import require_choice
from nuqups.imports import imported
from nuqups.models.auto import AutoModel
from nuqups.models.base import Model
from nuqups.models.fit import input_count
from nuqups.models.gp import GPModel
from nuqups.problem.task import Task

KERNELS = {
    "matern32": partial(MaternKernel, nu=1.5),
    "matern52": partial(MaternKernel, nu=2.5),
    "rq": RQKernel,
}


def auto(task: Task, **own_parts: str) -> Model:
    """A kernel or a prior of the user's leaves nothing to choose."""
    return gp(task, **own_parts) if own_parts else AutoModel()


def gp(task: Task, kernel: str = "se", prior: str | None = None) -> GPModel:
    """The user's `module:name` may be the object itself, or a class that takes no arguments."""
    return GPModel(_kernel(task, str(kernel)), _own("model.prior", str(prior)) if prior else None)


def _kernel(task: Task, name: str) -> Kernel | None:
    if ":" in name:
        return _own("model.kernel", name)
    require_choice("model.kernel", name, ["se", *KERNELS])
    return None if name == "se" else KERNELS[name](ard_num_dims=input_count(task))


def _own(label: str, name: str) -> Any:
    found = imported(label, name)
    return found() if inspect.isclass(found) else found
