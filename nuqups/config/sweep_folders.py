"""Where a sweep writes: the name of each job's folder, and Hydra's own files beside them."""

import hashlib
import re
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from nuqups.runs.folder import SWEEP_FILES, remove_link

MAX_BYTES, CHECKSUM_DIGITS = 100, 12
UNSAFE = re.compile(r"[^\w=,.+-]+|\.$")  # on some file system, or in a shell


def job_name(overrides: str) -> str:
    """Hydra's comma-separated overrides if they are short and safe, or else what fits of them."""
    if len(overrides.encode()) <= MAX_BYTES and not UNSAFE.search(overrides):
        return overrides
    words = [UNSAFE.sub("_", word) for word in re.split(r",(?=[+~]*[\w./@]+=)", overrides)]
    while len(",".join(words).encode()) >= MAX_BYTES - CHECKSUM_DIGITS:
        words.remove(max(words, key=len))
    return ",".join([*words, hashlib.sha256(overrides.encode()).hexdigest()[:CHECKSUM_DIGITS]])


class RemoveLinks(Callback):
    """Hydra would write through a link that came with the sweep's folder."""

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        for name in SWEEP_FILES:
            remove_link(Path(config.hydra.sweep.dir) / name)
