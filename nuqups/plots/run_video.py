"""`nuqups video`: a stored policy on its environment, or a rig's episode replayed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nuqups.errors import require
from nuqups.plots.video import film, headless, replay
from nuqups.runs.build import stored_task
from nuqups.runs.evaluate import stored_environment, stored_options
from nuqups.runs.journal import Journal
from nuqups.runs.stored import load_policy


def video(
    folder: Path, overrides: Mapping[str, Any], out: Path | None = None, *, trust: bool = False
) -> Path:
    journal = Journal(folder)
    settings, options = stored_options("video", journal, overrides)
    out = out or journal.folder / "video.gif"
    require(out.suffix.lower() in (".gif", ".webp"), f"{out} must end in .gif or .webp")
    controller = load_policy(folder, options["episode"])
    if settings["task"].get("env") is None:
        episode = journal.episode(options["episode"] or journal.learned)
        replay(out, stored_task(settings["task"]), episode)
        return out
    with headless(), stored_environment(settings, trust) as (env, task):
        mode = env.unwrapped.render_mode
        try:
            film(out, env, task, controller, options["seed"])
        finally:
            env.unwrapped.render_mode = mode  # the instance may be the user's
    return out
