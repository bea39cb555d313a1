"""Refusing work that cannot fit, before any of it is done."""

import torch

from nuqups.errors import require


def require_memory(what: str, needed: float, device: torch.device) -> None:
    if device.type == "cuda":  # it cannot swap, and other jobs may hold most of it
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        present, state = torch.cuda.mem_get_info(device)[0] + cached, " free"
    else:
        import psutil  # a GPU's machine may lack it

        present, state = psutil.virtual_memory().total, ""
    require(
        needed <= 0.8 * present,
        f"{what} needs about {needed / 1e9:.3g} GB of memory, "
        f"and {device} has {present / 1e9:.3g}{state}",
    )
