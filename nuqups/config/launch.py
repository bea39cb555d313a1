"""`nuqups train`: one job, or Hydra's sweep of them."""

import argparse
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from nuqups.config.choices import packaged
from nuqups.config.cluster import outliving_crashes
from nuqups.config.compose import compose, for_hydra, plain, short_errors
from nuqups.config.sweep import sweep_job
from nuqups.config.sweep_folders import job_name
from nuqups.errors import require
from nuqups.runs.settings import GROUPS


def job(config: DictConfig) -> None:
    from nuqups.runs.train import train

    own = HydraConfig.get()
    settings = plain(config, own.runtime.choices)
    if own.mode != RunMode.MULTIRUN:
        train(settings)
        return
    # A cluster's job is a process of its own already, and its signals must reach only that.
    isolate = "submitit" not in own.launcher._target_
    sweep_job(settings | {"run_dir": own.runtime.output_dir}, isolate=isolate)


def launch(arguments: Sequence[str]) -> None:
    if not any(word.lstrip("+").startswith(("-", "hydra", "experiment")) for word in arguments):
        settings = compose(arguments)  # in half the time that `hydra.main` takes
        from nuqups.runs.train import train

        train(settings)
        return
    # Hydra reads the command line itself, and would print its own traceback for our errors.
    sys.argv = [f"{Path(sys.argv[0]).name} train", *_hydra_arguments(arguments)]
    os.environ["HYDRA_FULL_ERROR"] = "1"
    OmegaConf.register_new_resolver("job_name", job_name, replace=True)
    try:
        with short_errors(), outliving_crashes():
            hydra.main("pkg://nuqups_configs", "config", version_base="1.3")(job)()
    except KeyboardInterrupt as error:
        if not hasattr(error, "__notes__"):
            error.add_note("Finished episodes are saved; the same command goes on with the sweep.")
        raise


def _hydra_arguments(arguments: Sequence[str]) -> list[str]:
    parser = argparse.ArgumentParser("nuqups train", add_help=False, allow_abbrev=False)
    parser.add_argument("--multirun", "-m", action="store_true")
    parser.add_argument("--config-dir", "-cd", type=Path)
    known, rest = parser.parse_known_args(arguments)
    flags = [word for word in rest if word.startswith("-") or ("=" not in word and word[0] != "~")]
    words = [word for word in rest if word not in flags]
    folders = [known.config_dir] if known.config_dir else []
    for path in (path for folder in folders for path in folder.glob("*/*.yaml")):
        group = path.parent.name
        hidden = group in GROUPS and path.stem in packaged(group)
        require(not hidden, f"the packaged {group}={path.stem} would hide {path}: rename it")
    # The same sweep gets the same folder, so that running it again finishes it.
    unnamed = ("hydra", "episodes=")
    identity = " ".join(sorted(w for w in words if not w.lstrip("+").startswith(unnamed)))
    words = for_hydra(words, folders)
    if known.multirun:
        words = [f"run_name=sweep_{zlib.crc32(identity.encode()):08x}", *words]
    if any(word.startswith("episodes=") and "," in word for word in words):
        words.append("hydra.job.config.override_dirname.exclude_keys=[run_dir,run_name]")
    options = [f"--config-dir={folder}" for folder in folders] + ["-m"] * known.multirun
    return [*words, *options, *flags]
