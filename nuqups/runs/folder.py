"""A run folder's plain files, its lock, and the rule that nothing is ever overwritten."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import yaml

from nuqups.errors import InputError, require
from nuqups.runs.migration import upgraded
from nuqups.yaml_limits import require_modest

FORMAT_VERSION = 3
CONFIG, VERSION, DATABASE, LOCK = "config.yaml", "format_version", "journal.db", ".lock"
NEW_CONFIG = "config.new"  # marks a creation under way, whose files may be thrown away
SWEEP_FILES = {"multirun.yaml", ".submitit"}  # Hydra's, beside a sweep's only job


def write_atomically(path: Path, content: str | bytes) -> None:
    draft = path.with_name(f".{path.name}.draft")
    try:
        draft.unlink(missing_ok=True)  # never write through a link that came with the folder
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise OSError(error.errno, error.strerror, str(path)) from error


def remove_link(path: Path) -> None:
    if path.is_symlink():
        path.unlink()


def subfolder(folder: Path, *names: str) -> Path:
    """A real folder inside a run's, in place of any link that came with that."""
    for name in names:
        folder = folder / name
        remove_link(folder)
        folder.mkdir(exist_ok=True)
    return folder


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock when the process dies."""
    remove_link(folder / LOCK)
    lock = filelock.FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another command is working in {folder}; wait for it to end") from None
    try:
        if (database := folder / DATABASE).is_symlink():  # SQLite would write to the link's target
            write_atomically(database, database.read_bytes())
        yield
    finally:
        lock.release()


def command(name: str, folder: Path, *words: str) -> str:
    """A command for the user to paste."""
    return shlex.join(["nuqups", name, str(folder), *words])


def holds_run(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and (folder / VERSION).is_file()


def require_vacant(folder: Path) -> None:
    """Refuse a folder that holds anything but the remains of a creation that was cut short."""
    require(
        not holds_run(folder),
        f"{folder} already holds a run: continue it with `{command('resume', folder)}` "
        "(on a rig, `ask`), or choose another folder",
    )
    require(folder.is_dir() or not folder.exists(), f"{folder} is a file, not a folder")
    remains = {LOCK, f".{NEW_CONFIG}.draft", *SWEEP_FILES}
    if (folder / NEW_CONFIG).exists():
        remains |= {NEW_CONFIG, VERSION, f".{VERSION}.draft", DATABASE, f"{DATABASE}-journal"}
    others = {path.name for path in folder.glob("*")} - remains
    require(not others, f"{folder} is not empty: choose another folder")


@contextmanager
def creating(folder: Path, config: dict[str, Any]) -> Iterator[None]:
    """The run exists only once the body has made its journal, from one rename on."""
    require_vacant(folder)
    text = config_text(config)
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        require_vacant(folder)
        write_atomically(folder / NEW_CONFIG, text)
        for name in (f"{DATABASE}-journal", DATABASE):  # of an earlier try
            (folder / name).unlink(missing_ok=True)
        write_atomically(folder / VERSION, f"{FORMAT_VERSION}\n")
        yield
        (folder / NEW_CONFIG).replace(folder / CONFIG)


def format_version(folder: Path) -> int:
    text = (folder / VERSION).read_text(encoding="ascii", errors="replace").strip()
    require(text.isdecimal(), f"{folder / VERSION} is damaged: it must hold a whole number")
    return int(text)


def require_readable(folder: Path) -> None:
    require(folder.is_dir(), f"there is no folder {folder}")
    require(
        not (folder / NEW_CONFIG).exists(),
        f"{folder} was cut off before its first episode: repeat the command that made it",
    )
    require((folder / VERSION).is_file(), f"{folder} is not a run folder: it has no {VERSION}")
    version = format_version(folder)
    require(
        version <= FORMAT_VERSION,
        f"{folder} has format version {version}, and this nuqups reads up to "
        f"{FORMAT_VERSION}: upgrade nuqups",
    )
    for name in (CONFIG, DATABASE):
        require((folder / name).is_file(), f"{folder / name} is missing")


def config_text(config: dict[str, Any]) -> str:
    # The end marker tells a whole file from a truncated one that still parses.
    return yaml.safe_dump(config, sort_keys=False, explicit_end=True, allow_unicode=True)


def read_config(folder: Path) -> dict[str, Any]:
    """In today's format, whatever the folder's."""
    path, version = folder / CONFIG, format_version(folder)  # first, since it is written last
    try:
        text = path.read_text(encoding="utf-8")
        require(text.rstrip().endswith("\n..."), f"{path} is cut short: it must end with '...'")
        loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        require_modest(path, text, loader)
        config = yaml.load(text, loader)
    except (yaml.YAMLError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    require(isinstance(config, dict), f"{path} is damaged: it holds no settings")
    if version > 1:
        return config
    try:
        return upgraded(config)
    except (KeyError, AttributeError, TypeError) as error:
        raise InputError(f"{path} is damaged: a setting is missing or wrong ({error})") from error
