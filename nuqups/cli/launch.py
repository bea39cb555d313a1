"""`nuqups train`: one Hydra job, or a sweep of them."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from nuqups.cli.compose import plain, short_errors


def job(config: DictConfig) -> None:
    from nuqups.cli.training import train

    runtime = HydraConfig.get().runtime
    settings = plain(config, runtime.choices)
    if HydraConfig.get().mode == RunMode.MULTIRUN:
        settings["run_dir"] = runtime.output_dir
    train(settings)


def launch(arguments: Sequence[str]) -> None:
    # Hydra reads the command line itself, and would print its own traceback for our errors.
    sys.argv = [f"{Path(sys.argv[0]).name} train", *arguments]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    with short_errors():
        hydra.main("pkg://nuqups_configs", "config", version_base="1.3")(job)()
