import numpy as np
import pytest

from nuqups.errors import InputError
from nuqups.problem.task import make_task
from nuqups.runs import tables
from nuqups.runs.logs import read_episodes

TASK = make_task(observations=["x", "speed"], actions=["force"], low=[-2], high=[1], horizon=3)
CLEAN = "x,speed,force\n0.5,-1.25,1\n0.001,2,-0.75\n3,4.5,\n"
OBSERVATIONS, ACTIONS = [[0.5, -1.25], [0.001, 2], [3, 4.5]], [[1], [-0.75]]
VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "letter case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Run 7; x, and more\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "last action given": CLEAN[:-1] + "99\n",
    "last cell left off": CLEAN[:-2],
    "NumPy's header": "# " + CLEAN,
    "order and others": 'force,note,speed,x\n1,"a, b",-1.25,.5\n-0.75,nan,2,1e-3\n,,4.5,3\n',
    "quoted commas": 'x,speed,force\n"0,5","−1,25",1\n"0,001",2,"-0,75"\n3,"4,5",\n',
}


def read(tmp_path, text):
    (tmp_path / "log.csv").write_bytes(text.encode())
    return read_episodes(tmp_path / "log.csv", TASK)


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_each_spelling_gives_the_same_episode(text, tmp_path):
    [(episode, origin)] = read(tmp_path, text)
    assert episode.observations.tolist() == OBSERVATIONS and episode.actions.tolist() == ACTIONS
    assert origin.digest == read(tmp_path, CLEAN)[0][1].digest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("speed", "sped"), "row 1: the header has no column 'speed'. Is it 'sped'"),
        ("title\n\n" + CLEAN.replace("2,", "NaN,"), "column 'speed', row 5"),
        (CLEAN.replace("-0.75", ""), "column 'force', row 3"),
        (CLEAN.replace("-0.75", "-20"), "column 'force', row 3: -20 is far outside"),
        (CLEAN.replace("4.5", "4.5 m"), "column 'speed', row 4: '4.5 m' is not a number"),
        (CLEAN.replace(".", ","), "row 2: more cells"),
        ("x;speed;force\n0,5;1;1\n1.234;1;1\n", "column 'x', row 3: '1.234' is ambiguous"),
        ("x,speed,force,x\n1,1,1,1\n", "column 'x' appears twice"),
        ("x,speed,force\n1,1,1\n", "row 2: an episode needs two rows"),
        ("x,speed,force\n", "no rows"),
        ("", "no column 'x'"),
    ],
)
def test_a_fault_is_named_with_its_place(text, message, tmp_path):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        read(tmp_path, text)


def test_a_slight_overshoot_is_clipped(tmp_path):
    assert read(tmp_path, CLEAN.replace("1\n0.001", "1.05\n0.001"))[0][0].actions[0] == 1


def test_an_episode_column_splits_a_file(tmp_path):
    told = read(tmp_path, "episode,x,speed,force\na,0,0,1\na,1,0,\nb,5,0,0\nb,6,0,0\nb,7,0,0\n")
    assert [episode.observations[:, 0].tolist() for episode, _ in told] == [[0, 1], [5, 6, 7]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": OBSERVATIONS, "actions": ACTIONS},
        {"states": OBSERVATIONS, "actions": [1, -0.75, np.nan], "time": [0, 1]},
        {"X": [0.5, 0.001, 3], "speed": [-1.25, 2, 4.5], "force": [1, -0.75]},
    ],
)
def test_npz_files_give_the_same_episode(arrays, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    [(_, origin)] = read_episodes(tmp_path / "log.npz", TASK)
    assert origin.digest == read(tmp_path, CLEAN)[0][1].digest


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"observations": OBSERVATIONS}, "no array 'actions' or 'force'"),
        ({"observations": np.transpose(OBSERVATIONS), "actions": ACTIONS}, "a column for each"),
        ({"observations": OBSERVATIONS, "actions": [1]}, "3 observations need 2 actions"),
        ({"observations": OBSERVATIONS, "actions": [1, np.inf]}, "column 'force', row 2"),
        ({"observations": np.array([{}]), "actions": ACTIONS}, "allow_pickle"),
    ],
)
def test_faulty_npz_files_are_named(arrays, message, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    with pytest.raises(InputError, match=f"log.npz.*{message}"):
        read_episodes(tmp_path / "log.npz", TASK)


def test_a_log_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(InputError, match="limit of 1000000 rows"):
        read(tmp_path, "x,speed,force\n" + "?\n" * (tables.MAX_ROWS + 100))
