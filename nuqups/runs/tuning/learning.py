"""Learning from stored trials, and preparing the next."""

import io
import json
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch

from nuqups.agents.tuner import Tuner
from nuqups.errors import require, require_count
from nuqups.exports.parameters import parameter_file
from nuqups.problem.episode import Episode
from nuqups.problem.tuning import parse_tuning
from nuqups.runs import trials
from nuqups.runs.checkpoints import restore
from nuqups.runs.dashboard import Dashboard
from nuqups.runs.journal import Journal, Update
from nuqups.runs.tuning.evidence import trials_of, vouched

Line = dict[str, Any]


def build_tuner(settings: dict[str, Any], *, new: bool) -> tuple[Any, Any]:
    """The task and its tuner. GIBO replaces the default agent in `settings`, and its parts go."""
    chosen = settings["choices"]["agent"]
    require(chosen in ("gibo", "nuqups"), f"task.parameters are for agent=gibo, not {chosen}")
    require_count("seed", settings["seed"], least=0)
    unused = dict.fromkeys(("policy", "rule", "model"))
    settings["choices"] = settings["choices"] | unused | {"agent": "gibo"}
    settings.update(unused, agent={"kind": "gibo"})
    for name, one in parse_tuning(settings["task"]).parameters.items():
        if new and one.is_open_gain:  # on a log scale it keeps its sign, and moves by factors
            settings["task"]["parameters"][name]["log"] = True
    task = parse_tuning(settings["task"])
    return task, Tuner(task, settings["seed"])


def keep_signs(journal: Journal) -> None:
    """Format 2 searched an open gain on a linear scale. That stays only if it has changed sign."""
    task, waiting = journal.config["task"], trials.next_trial(journal, asked=True)
    origins = journal.sql("SELECT origin FROM episodes UNION SELECT origin FROM withdrawn")
    tried = [json.loads(origin)["parameters"] for (origin,) in origins]
    if waiting:
        tried.append(list(json.loads(waiting[trials.TRIAL])["parameters"].values()))
    for index, (name, one) in enumerate(parse_tuning(task).parameters.items()):
        if one.is_open_gain and all(values[index] * one.start > 0 for values in tried):
            task["parameters"][name]["log"] = True
            journal.sql("UPDATE checkpoints SET state=x''")  # so they are rebuilt
            journal.sql("DELETE FROM trials WHERE NOT asked")
            journal.amend_config({"task": task})


def learn(journal: Journal, tuner: Tuner, say: Callable[[str], object]) -> list[Line]:
    """Bring a fresh tuner up to the folder's last trial. Returns the new lines of metrics."""
    with journal.writing():
        restore(journal, tuner.optimiser.load_state_dict, partial(_tell, journal, tuner))
        history = journal.metrics()
        dashboard, known = Dashboard(journal, history), len(history)
        while len(history) < journal.recorded:
            for line in _learn_batch(journal, tuner, history):
                history.append(line)
                dashboard.add(line)
        if history[known:]:
            say(_describe(history[-1], journal.policy()))
        if trials.next_trial(journal) is None:
            trials.store_trial(journal, _trial_files(tuner.optimiser.ask(), history))
    return history[known:]


def _tell(journal: Journal, tuner: Tuner, numbers: range) -> bytes:
    """The tuner's state after these trials."""
    origins, state = journal.origins(), io.BytesIO()
    for number in numbers:
        tuner.tell(origins[number].parameters or [], journal.episode(number), origins[number].asked)
    torch.save(tuner.optimiser.state_dict(), state)
    return state.getvalue()


def _learn_batch(journal: Journal, tuner: Tuner, history: Sequence[Line]) -> list[Line]:
    started, origins, numbers = (
        time.process_time(),
        journal.origins(),
        journal.batch(len(history) + 1),
    )
    state, lines = _tell(journal, tuner, numbers), []
    for number in numbers:
        values = dict(zip(tuner.names, origins[number].parameters or [], strict=True))
        lines.append(_line(number, journal.episode(number), values))
    recommended = vouched(tuner.recommendation(), [*history, *lines])
    seconds = (history[-1]["cpu_seconds"] if history else 0.0) + time.process_time() - started
    lines = [line | {"cpu_seconds": seconds} for line in lines]
    if recommended["allowed"]:
        lines[-1] |= {f"recommended/{name}": value for name, value in recommended["values"].items()}
    journal.add_update(Update(lines, {}, recommended, state), reversible=True)
    return lines


def _line(number: int, episode: Episode, values: Mapping[str, float]) -> Line:
    line: Line = {"episode": number, "env_steps": 0, "return": episode.total_reward}
    if episode.failure:
        line |= {"return": None, "failure": episode.failure}
    line |= {f"parameters/{name}": value for name, value in values.items()}
    limits = episode.constraints or {}
    line |= {f"constraints/{name}": value for name, value in limits.items()}
    if beyond := [name for name, value in limits.items() if (value or 0) > 0]:
        line["limit"] = ", ".join(beyond)
    return line


def _describe(line: Line, recommended: Mapping[str, Any]) -> str:
    outcome = "FAILED" if "failure" in line else f"return {line['return']:.4g}"
    outcome += f", BEYOND the limit of {line['limit']}" if "limit" in line else ""
    values = ", ".join(f"{name}={value:.4g}" for name, value in recommended["values"].items())
    advice = values if recommended["allowed"] else "nothing, until a trial keeps every limit"
    return f"episode {line['episode']}: {outcome}\nRecommended: {advice}"


def _trial_files(values: Mapping[str, float], history: Sequence[Line]) -> dict[str, str]:
    record = {"trial": len(history) + 1, "kind": "parameters", "parameters": values}
    if earlier := trials_of(values, history):
        record["repeats"] = earlier[-1]["episode"]
    return {
        trials.TRIAL: json.dumps(record, indent=1),
        trials.PARAMETERS: parameter_file(values, ".csv"),
        trials.PARAMETERS_HEADER: parameter_file(values, ".h"),
    }
