"""The families of policies, by the names that settings and stored policies use."""

from nuqups.policies.base import Parts, Policy
from nuqups.policies.greedy import Greedy
from nuqups.policies.linear import Linear
from nuqups.policies.linear_sum import LinearSum
from nuqups.policies.local_linear import LocalLinear
from nuqups.policies.mlp import MLP
from nuqups.policies.rbf import RBF
from nuqups.policies.scheduled import Scheduled
from nuqups.policies.table import Table
from nuqups.policies.torch_policy import TorchPolicy

__all__ = [
    "MLP",
    "POLICIES",
    "RBF",
    "Greedy",
    "Linear",
    "LinearSum",
    "LocalLinear",
    "Parts",
    "Policy",
    "Scheduled",
]

POLICIES: dict[str, type[Policy]] = {
    family.kind: family
    for family in (Linear, LinearSum, RBF, LocalLinear, Greedy, MLP, Table, Scheduled, TorchPolicy)
}
