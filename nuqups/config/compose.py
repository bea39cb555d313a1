"""From Hydra overrides to a plain dictionary of settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nuqups.config.choices import packaged
from nuqups.config.default_policy import with_default_policy
from nuqups.config.tasks import own_part, task_choices
from nuqups.config.text import spelled, unspelled
from nuqups.errors import InputError, require, require_choice
from nuqups.runs.parts import PARTS
from nuqups.runs.settings import GROUPS, KEYS, Settings

NEW_SYSTEM = ("task.env", "task.observations", "task.actions")
WHOLE_START = re.compile(r"^(?=.*\bmean *:)(?=.*\bsd *:)|^(?=.*\blow *:)(?=.*\bhigh *:)")


@contextmanager
def short_errors() -> Iterator[None]:
    """Hydra's complaints about the user's input, without its search path and traceback."""
    try:
        yield
    except RecursionError:
        raise InputError("a setting is nested too deeply") from None
    except (HydraException, OmegaConfBaseException) as error:
        message = str(error).partition("Config search path")[0].strip()
        if unknown := re.search(r"Could not override '([^']+)'", message):
            require_choice("setting", unknown[1].partition(".")[0], (*KEYS, "run_dir", "hydra"))
            message = f"unknown setting {unknown[1]!r}; `nuqups train --cfg job` lists them"
        elif missing := re.search(
            r"Could not find '(agent|policy|rule|model|search)/([^']+)'", message
        ):
            require_choice(missing[1], missing[2], packaged(missing[1]))
        elif error.__cause__ is not None and "Error merging" in message:
            message += f": {str(error.__cause__).splitlines()[0]}"
        raise InputError(re.sub(r"\s*\n\s*", " ", message)) from error


def for_hydra(words: Sequence[str], folders: Sequence[Path] = (), task: str = "") -> list[str]:
    """Spare the user Hydra's plus signs and quotes. `task` is a name that Hydra knows already."""
    result, keys = [f"task={task}"] if task else [], set()
    for word in words:
        key, equals, value = word.partition("=")
        if key == "task" and equals:
            word = f"task={task_choices(value, folders)}"
        elif key in ("agent", "policy") and value == "null":
            raise InputError(f"a run needs its {key}: choose from {', '.join(packaged(key))}")
        elif key in PARTS and ":" in value:
            names = [own_part(key, name) if ":" in name else name for name in value.split(",")]
            word = f"{key}={','.join(names)}"
        elif key.startswith("task.") or re.fullmatch(r"\w+\._target_", key):
            if key == "task.start" and WHOLE_START.search(value):
                result.append("++task.start=null")  # or Hydra would merge the two forms
            word = f"++{spelled(word)}"  # the task itself checks these names
        elif key == "run_dir" and equals and not value.startswith(("'", '"')):
            require(value, "run_dir is empty")
            word = f"run_dir={QuotedString(value, Quote.single).with_quotes()}"
        keys.add(key.lstrip("+"))
        result.append(word)
    if not task and "task" not in keys and keys & set(NEW_SYSTEM):
        return ["task=custom", *result]  # another system inherits nothing from the default task
    return result


def plain(config: DictConfig, choices: Mapping[str, Any]) -> Settings:
    """Resolved values, with the names of the chosen groups under `choices`."""
    own = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
    settings = cast(Settings, OmegaConf.to_container(own, resolve=True, throw_on_missing=True))
    del settings["run_name"]
    settings["task"] = unspelled(settings["task"])
    names = {group: choices.get(group) for group in GROUPS}
    return with_default_policy({"choices": names, **settings})


def compose(overrides: Sequence[str], task: str = "") -> Settings:
    host = GlobalHydra.instance()
    outer, host.hydra = host.hydra, None  # the caller may be a Hydra application too
    try:
        with short_errors(), hydra.initialize_config_module("nuqups_configs", version_base="1.3"):
            words = for_hydra(overrides, task=task)
            config = hydra.compose("config", words, return_hydra_config=True)
            return plain(config, config.hydra.runtime.choices)
    finally:
        GlobalHydra.instance().hydra = outer


def parse_overrides(words: Sequence[str]) -> Settings:
    """`key=value` words in Hydra's grammar, for commands that work on an existing run."""
    with short_errors():
        overrides = OverridesParser.create().parse_overrides([spelled(word) for word in words])
    require(not any(o.is_sweep_override() for o in overrides), "only `train -m` takes sweeps")
    return unspelled({override.key_or_group: override.value() for override in overrides})
