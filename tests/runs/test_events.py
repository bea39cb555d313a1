"""What TensorBoard's own Python loader and HParams backend make of a run folder."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.hparams_plugin import HParamsPlugin
from tensorboard.util.tensor_util import make_ndarray
from torch.utils.tensorboard import SummaryWriter
from werkzeug.test import Client

import nuqups
from nuqups.runs.events import EventFile

PNG = b"\x89PNG" + bytes(30)
SETTINGS = {f"setting{number}": number for number in range(9)}


def lines(*returns):
    return [{"episode": number, "return": value} for number, value in enumerate(returns, 1)]


def shown(board, tag="return"):
    board.Reload()
    events = board.Tensors(tag) if tag in board.Tags()["tensors"] else []
    if tag == "figure":
        return [event.step for event in events]
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in events]


def test_a_live_board_follows_resumes_withdrawals_and_new_settings(tmp_path):
    live, times = EventAccumulator(str(tmp_path)), []
    for settings, history, new, figures in [
        (SETTINGS, [], 5, [1]),
        (SETTINGS, [5], 6, [1, 2]),
        (SETTINGS, [5, 6, 7], 8, [1, 2, 4]),  # cut off before the third reached the board
        (SETTINGS, [5], 1, [1, 2]),
        ({"episodes": 9}, [5, 1], 2, [1, 2, 3]),
        ({"episodes": 9}, [5, 3, 2], 4, [1, 3, 4]),
    ]:
        events, expected = EventFile(tmp_path, settings, lines(*history)), [*history, new]
        assert shown(live) == list(enumerate(history, 1))
        events.add_scalars(lines(*expected)[-1])
        events.add_figure("figure", PNG, len(expected))
        for board in (live, EventAccumulator(str(tmp_path))):
            assert shown(board) == list(enumerate(expected, 1))
            assert shown(board, "figure") == figures
            times.append(board.Tensors("return")[0].wall_time)
    assert len(set(times)) == 1


def test_another_process_appends_to_the_same_file(tmp_path):
    EventFile(tmp_path, SETTINGS, lines(1))
    call = f"EventFile(Path({str(tmp_path)!r}), {SETTINGS}, {lines(1, 2)})"
    subprocess.run([sys.executable, "-c", f"from nuqups.runs.events import *; {call}"], check=True)
    [path] = tmp_path.iterdir()
    assert shown(EventAccumulator(str(path))) == [(1, 1), (2, 2)]


@pytest.mark.parametrize("ending", [b"", bytes(40), b"\xff" * 40])
def test_a_file_that_was_cut_short_is_mended(tmp_path, ending):
    path, live = EventFile(tmp_path, {}, lines(1, 2)).path, EventAccumulator(str(tmp_path))
    path.write_bytes(path.read_bytes()[:-9] + ending)
    assert shown(live) == [(1, 1)]
    EventFile(tmp_path, {}, lines(1, 2, 3))
    assert shown(live) == shown(EventAccumulator(str(tmp_path))) == [(1, 1), (2, 2), (3, 3)]


def test_the_first_releases_figures_and_times_are_taken_over(tmp_path):
    def write(name, add):
        with SummaryWriter(tmp_path) as writer:
            before = set(tmp_path.glob("*.scalars"))
            add(writer)
        [path] = set(tmp_path.iterdir()) - before
        path.rename(tmp_path / f"events.out.tfevents.{name}")

    write(f"{2 * 10**18}.scalars", lambda w: w.add_scalar("return", 4, 1, walltime=123))
    write("0000000001.figure", lambda w: w.add_image("figure", np.zeros((3, 2, 2)), 1))
    EventFile(tmp_path, {}, lines(4, 5))
    board = EventAccumulator(str(tmp_path))
    assert shown(board) == [(1, 4), (2, 5)] and shown(board, "figure") == [1]
    assert board.Tensors("return")[0].wall_time == 123


def test_a_live_board_follows_a_rig(tmp_path):
    nuqups.init(tmp_path, task="cartpole_v1", agent="ars")
    live = EventAccumulator(str(tmp_path))
    for number in (1, 2, 3):
        nuqups.ask(tmp_path)
        nuqups.tell(tmp_path, total_reward=10.0 * number)
        assert shown(live)[-1] == (number, 10 * number)
    nuqups.withdraw(tmp_path)
    assert shown(live) == [(1, 10), (2, 20)]


def test_hparams_has_the_settings_of_all_runs(tmp_path):
    runs = {"a": {"seed": 0, "rule.nodes": 400}, "b": {"seed": 1, "limit": math.inf, "on": True}}
    for name, settings in runs.items():
        (tmp_path / name).mkdir()
        EventFile(tmp_path / name, settings, lines(1, 2))
    board = EventMultiplexer().AddRunsFromDirectory(str(tmp_path)).Reload()
    plugin = HParamsPlugin(TBContext(data_provider=MultiplexerDataProvider(board, str(tmp_path))))

    def post(route, **request):
        return json.loads(Client(plugin.get_plugin_apps()[route]).post(json=request).data)

    columns = {column["name"] for column in post("/experiment")["hparamInfos"]}
    assert columns == {"seed", "rule.nodes", "limit", "on"}
    rows = post("/session_groups", sliceSize=9, allowedStatuses=["STATUS_UNKNOWN"])["sessionGroups"]
    assert {row["name"]: row["hparams"] for row in rows} == runs | {
        "b": runs["b"] | {"limit": "inf"}
    }
    assert [row["metricValues"][0]["value"] for row in rows] == [2, 2]
