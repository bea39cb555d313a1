"""Refusing work that cannot fit, before any of it is done."""

import psutil
import torch

from nuqups.errors import require


def require_memory(what: str, needed: float, device: torch.device) -> None:
    cuda = device.type == "cuda"
    present = torch.cuda.mem_get_info(device)[1] if cuda else psutil.virtual_memory().total
    require(
        needed <= 0.8 * present,
        f"{what} needs about {needed / 1e9:.3g} GB of memory, and {device} has {present / 1e9:.3g}",
    )
