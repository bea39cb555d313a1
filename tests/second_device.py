"""A second device without a GPU. It cannot be unregistered, so import it in a process of its own.

Its tensors wrap CPU tensors and keep CUDA's rules: an operation refuses a mix of devices, and NumPy
cannot see them. It says nothing about CUDA's kernels or speed.
"""

from collections import Counter

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("second")
torch.autograd.set_multithreading_enabled(False)
DEVICE, CPU = torch.device("second:0"), torch.device("cpu")
COPIES = {"copy_", "_to_copy"}
INDEXING = {
    "index",
    "index_put",
    "index_put_",
    "_index_put_impl_",
}  # their indices may be on the CPU
calls = Counter()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        dense = inner.layout == torch.strided
        view = (
            {"strides": inner.stride(), "storage_offset": inner.storage_offset()} if dense else {}
        )
        self = cls._make_wrapper_subclass(
            cls, inner.shape, dtype=inner.dtype, device=DEVICE, **view
        )
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, *args, **kwargs or {})

    def __setattr__(self, name, value):
        super().__setattr__(name, value)
        if name == "data":  # it replaces the contents, past any dispatch
            self.inner = value.inner

    def tolist(self):
        return self.inner.tolist()

    def __repr__(self):
        return f"OnDevice({self.inner})"

    def __reduce_ex__(self, protocol):
        return self.inner.__reduce_ex__(protocol)  # as a GPU's tensor loads with a `map_location`


def tree_map(function, value):
    """For an operator's arguments and results. Torch's own would take half of the time."""
    if isinstance(value, dict):
        return {name: tree_map(function, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)([tree_map(function, each) for each in value])
    return function(value)


def on_cpu(value):
    if isinstance(value, OnDevice):
        return value.inner
    return CPU if isinstance(value, torch.device) else value


def run(operation, *args, **kwargs):
    name = operation.__name__.partition(".")[0]
    calls[name] += 1
    inputs = []
    tree_map(lambda value: torch.is_tensor(value) and inputs.append(value), (args, kwargs))
    checked = [args[0], *args[2:3]] if name in INDEXING else inputs
    if name not in COPIES and any(value.is_cpu and value.ndim for value in checked):
        raise RuntimeError(f"{operation} was given tensors on two devices")
    result = operation(*tree_map(on_cpu, args), **tree_map(on_cpu, kwargs))
    if kwargs.get("device") == CPU:
        return result
    given = {id(on_cpu(value)): value for value in inputs} if operation._schema.is_mutable else {}

    def wrap(value):
        if not torch.is_tensor(value):
            return value
        if operation.is_view:  # it is an inference tensor only if its base is
            with torch.inference_mode(args[0].is_inference()):
                return OnDevice(value)
        if id(value) not in given:
            return OnDevice(value)
        target = given[id(value)]
        if target.shape != value.shape:  # an `out=` argument was resized, or one squeezed in place
            target.data = OnDevice(value)
        return target

    return tree_map(wrap, result)


def copy_from(source, target, non_blocking=False):
    return run(torch.ops.aten.copy_.default, target, source)


def sparse_on_device(make):
    """Torch's sparse constructors reach into their arguments, past any dispatch."""

    def constructor(*args, **kwargs):
        devices = {value.device for value in args if torch.is_tensor(value)}
        if DEVICE not in devices:
            return make(*args, **kwargs)
        if len(devices) > 1:
            raise RuntimeError(f"{make.__name__} was given tensors on two devices")
        calls[make.__name__] += 1
        return OnDevice(make(*map(on_cpu, args), **tree_map(on_cpu, kwargs)))

    return constructor


# Factories have no tensor to dispatch on, and `torch.tensor` copies with dispatch turned off.
kernels = torch.library.Library("aten", "IMPL")
kernels.impl("_copy_from", copy_from, "PrivateUse1")
fallback = torch.library.Library("_", "IMPL")
fallback.fallback(run, "PrivateUse1")
for name in ("sparse_csr_tensor", "sparse_csc_tensor", "sparse_coo_tensor"):
    setattr(torch, name, sparse_on_device(getattr(torch, name)))
