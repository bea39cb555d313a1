"""What there is to choose from, known without Hydra."""

from importlib.resources import files


def packaged(group: str) -> list[str]:
    folder = files("nuqups_configs") / group
    names = [entry.name for entry in folder.iterdir()] if folder.is_dir() else []
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))
