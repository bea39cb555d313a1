"""The only operators that a stored program may name: pure functions of tensors, from ATen."""

from collections.abc import Callable
from operator import getitem
from typing import Any

import torch

from nuqups.errors import InputError

# Each entry of the result is a copy of one entry of an argument.
_MOVING = """
    alias cat clone diagonal expand flip gather index index_put index_select permute repeat select
    select_scatter slice split_with_sizes squeeze unsqueeze view
"""
# Affine in any one argument.
_AFFINE = "addmm avg_pool2d bmm constant_pad_nd convolution cumsum mean mm sum"
_OTHER = """
    _cdist_forward _linalg_solve_ex _to_copy abs acos acosh add amax amin any argmax argmin asin
    asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or ceil clamp cos cosh div eq erf exp
    expm1 floor fmod ge gt isinf isnan le linalg_cholesky_ex linalg_cross linalg_inv_ex
    linalg_matrix_exp linalg_solve_triangular log log10 log1p log2 logical_and logical_not
    logical_or lt max maximum min minimum mul ne neg pow prod reciprocal relu remainder round rsqrt
    sigmoid sign sin sinh sort sqrt sub tan tanh trunc where
"""
MOVING, AFFINE = frozenset(_MOVING.split()), frozenset(_AFFINE.split())
ALLOWED = MOVING | AFFINE | frozenset(_OTHER.split())


def operator(name: str) -> Callable[..., Any]:
    """From a name with its overload, such as `add.Tensor`."""
    if name == "getitem":
        return getitem
    base, _, overload = name.partition(".")
    if base in ALLOWED and overload in (packet := getattr(torch.ops.aten, base)).overloads():
        found = getattr(packet, overload)
        if not found._schema.is_mutable:
            return found
    raise InputError(f"the operator {base!r} is not one that nuqups can store")
