"""From Hydra overrides to a plain dictionary of settings."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, cast

import hydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nuqups.errors import InputError, require

Settings = dict[str, Any]
GROUPS = ("task", "agent", "policy", "rule")


@contextmanager
def short_errors() -> Iterator[None]:
    """Hydra's complaints about the user's input, without its search path and traceback."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path")[0].strip()
        raise InputError(message.replace("\n\t", " ").replace("\n\n", "\n")) from error


def plain(config: DictConfig, choices: Mapping[str, Any]) -> Settings:
    """Resolved values, with the names of the chosen groups under `choices`."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings = cast(Settings, OmegaConf.to_container(own, resolve=True, throw_on_missing=True))
    return {"choices": {group: choices.get(group) for group in GROUPS}, **settings}


def compose(overrides: Sequence[str]) -> Settings:
    with short_errors(), hydra.initialize_config_module("nuqups_configs", version_base="1.3"):
        config = hydra.compose("config", list(overrides), return_hydra_config=True)
        return plain(config, config.hydra.runtime.choices)


def parse_overrides(words: Sequence[str]) -> Settings:
    """`key=value` words in Hydra's grammar, for commands that work on an existing run."""
    with short_errors():
        overrides = OverridesParser.create().parse_overrides(list(words))
    require(not any(o.is_sweep_override() for o in overrides), "only `train -m` takes sweeps")
    return {override.key_or_group: override.value() for override in overrides}
