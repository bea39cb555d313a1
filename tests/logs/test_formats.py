import os
import threading

import numpy as np
import pytest

from nuqups.errors import InputError
from nuqups.logs import table, text
from nuqups.problem.task import make_task
from tests.rigs import lengths, lines, named, read, stage, swing, write

TASK = make_task(observations=["x", "speed"], actions=["force"], low=[-2], high=[1], horizon=3)
CLEAN = "x,speed,force\n0.5,-1.25,1\n0.001,2,-0.75\n3,4.5,\n"
OBSERVATIONS, ACTIONS = [[0.5, -1.25], [0.001, 2], [3, 4.5]], [[1], [-0.75]]
HEAD, BODY = CLEAN.split("\n", 1)
VARIANTS = {
    "clean": CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Markdown": "| x | speed | force |\n|---|---|---|\n|.5|-1.25|1|\n|.001|2|-.75|\n|3|4.5||\n",
    "aligned": "   x [m]   speed  force\n 0.5  -1.25   1\n0.001 \t 2 -0.75\n  3  4.5\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "letter case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Run 7; x, and more\n\n" + CLEAN,
    "long preamble": "".join(f"gain {i},{i}\n" for i in range(700)) + CLEAN,
    "names in the preamble": "# force, speed, x\n# rate, 10\n" + CLEAN,
    "units in the header": "x [m],Speed(m/s),force in N\n" + BODY,
    "numbered names": "Tank 1 2,Tank 1 3,x,speed,force,Pump 2 1\n1,1,"
    + BODY.replace("\n", "\n1,1,")[:-4],
    "units row": f"{HEAD}\nm,m/s,N\n{BODY}",
    "footer": CLEAN + "# stopped\nsamples: 3\nrows,3\n",
    "totals": CLEAN.replace("\n", "\n,")[:-1].replace("x", "note,x") + "Total,3.501,5.25,0.25\n",
    "cut last line": CLEAN + "3.",
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "last action given": CLEAN[:-1] + "99\n",
    "last cell left off": CLEAN[:-2],
    "NumPy's header": "# " + CLEAN,
    "order and others": 'force,note,speed,x\n1,"a, b",-1.25,.5\n-0.75,nan,2,1e-3\n,,4.5,3\n',
    "a rare note": "x,speed,force,note\n0.5,-1.25,1\n0.001,2,-0.75,bump\n3,4.5,0\n",
    "quoted commas": 'x,speed,force\n"0,5","−1,25",1\n"0,001",2,"-0,75"\n3,"4,5",\n',
}


def parse(tmp_path, content, task=TASK, name="log.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read(tmp_path / name, task)


def is_clean(reading):
    [piece] = reading.pieces
    return piece.observations.tolist() == OBSERVATIONS and piece.actions.tolist() == ACTIONS


@pytest.mark.parametrize("content", VARIANTS.values(), ids=VARIANTS)
def test_each_spelling_gives_the_same_episode(content, tmp_path):
    assert is_clean(parse(tmp_path, content))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("speed", "sped"), "row 1: the header has no column 'speed'. Is it 'sped'"),
        ("Pos;Vel;Cmd\n" + BODY.replace(",", ";"), "It has 'Pos', 'Vel', 'Cmd'.*task.columns"),
        ("title\n\n" + CLEAN.replace("2,", "NaN,"), "column 'speed', row 5"),
        (CLEAN.replace("-0.75", ""), "column 'force', row 3"),
        (CLEAN.replace("-0.75", "-20"), "column 'force', row 3: -20 is far outside"),
        (CLEAN.replace("4.5", "4.5 m"), "column 'speed', row 4: '4.5 m' is not a number"),
        (CLEAN.replace(".", ","), "row 2: more cells"),
        ("x;speed;force\n0,5;1;1\n1.234;1;1\n", "column 'x', row 3: '1.234' is ambiguous"),
        ('x,speed,force\n-639,1,1\n"-1,507",1,1\n', "row 3: '-1,507' is ambiguous"),
        ("x;speed;force\n-639;1;1\n-1.507;1;1\n", "row 3: '-1.507' is ambiguous"),
        ("x\tspeed\tforce\n870\t1\t1\n1,020\t1\t1\n", "row 3: '1,020' is ambiguous"),
        ("x;speed;force\n4.221;1;1\n7.002;1;1\n", "row 2: '4.221' is ambiguous"),
        ("x,speed,force,x\n1,1,1,1\n", "column 'x' appears twice"),
        ("x [m],x [mm],speed,force\n1,1,1,1\n", "column 'x' appears twice"),
        (CLEAN + "speed,x,force\n" + BODY, "row 5: another header"),
        ('x,speed,force,note\n1,1,1,"a\n2,2,1,b\n3,3,1,c"\n', "row 2: a quote is left open"),
        ("x,speed,force\n1,1,1\n", "row 2: an episode needs two rows"),
        ("x,speed,force\n", "no rows"),
        ("", "is empty"),
        ("A title\n" + BODY, "has no header: row 2 holds values"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (b"\x80\xfe" + CLEAN.encode(), "bytes that are not UTF-8"),
    ],
)
def test_a_fault_is_named_with_its_place(content, message, tmp_path):
    with pytest.raises(InputError, match=f"log.csv.*{message}"):
        parse(tmp_path, content)


@pytest.mark.parametrize(("name", "kind"), [("a.mat", "MATLAB"), ("a.XLSX", "spreadsheet")])
def test_other_formats_are_named(name, kind, tmp_path):
    with pytest.raises(InputError, match=f"{kind}.*save it as CSV"):
        parse(tmp_path, b"PK\3\4", name=name)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x,speed,force\n-639,0.5,1\n"-1,507",1,1\n', [-639, -1507]),
        ('x,speed,force\n"2,001.5",1,1\n"-1,507",1,1\n', [2001.5, -1507]),
        ("x;speed;force\n2.001,5;1;1\n-1.507;1;1\n", [2001.5, -1507]),
        ("x;speed;force\n2\u00a0001,5;1;1\n-1,507;1;1\n", [2001.5, -1.507]),
        ("x;speed;force\n21,125;1;1\n21,250;1;1\n", [21.125, 21.25]),
        ("x,speed,force\n-639,1,1\n-1.507,1,1\n", [-639, -1.507]),
    ],
)
def test_thousands_are_read_where_the_file_shows_what_its_marks_mean(content, expected, tmp_path):
    assert parse(tmp_path, content).pieces[0].observations[:, 0].tolist() == expected


@pytest.mark.parametrize("lost", range(4))
@pytest.mark.parametrize("extra", ["", ",0.4", ",OK", ","])
@pytest.mark.parametrize("row", [2, 17])
def test_a_row_that_lost_a_cell_is_refused(lost, extra, row, tmp_path):
    rows = [line + extra for line in lines(swing())]
    cells = rows[row - 1].split(",")
    rows[row - 1] = ",".join(cells[:lost] + cells[lost + 1 :])
    with pytest.raises(InputError, match=f"row {row}:"):
        read(write(tmp_path / "log.csv", rows))


def test_what_is_skipped_is_said(tmp_path):
    clean = swing()
    rows = lines(clean)
    rows = ["# rig 4", rows[0], "s,m,m/s,N", *rows[1:30], rows[0], *rows[30:], "3.0,0.2"]
    reading = read(write(tmp_path / "log.csv", rows, end=""))
    assert np.array_equal(reading.pieces[0].observations, clean[:, 1:3])
    assert reading.table.notes == [
        "Skipped row 1 (above the header), row 3 (units), row 33 (the header again), "
        "row 65 (cut short)."
    ]


def test_a_last_number_that_was_cut_is_not_believed(tmp_path):
    rows = ["force,speed,x", *(f"{u:.3e},{v:.3e},{x:.3e}" for _, x, v, u in swing())]
    rows[-1] = rows[-1][:-4]
    reading = read(write(tmp_path / "log.csv", rows, end=""))
    assert lengths(reading) == [59] and "row 61 (cut short)" in reading.table.notes[0]


@pytest.mark.parametrize("word", ["", "nan", "inf", "n/a", "#DIV/0!", "Bad value"])
@pytest.mark.parametrize("column", range(4))
def test_one_empty_cell_costs_nothing(word, column, tmp_path):
    clean = swing(hold=3)
    rows = lines(clean)
    cells = rows[20].split(",")
    rows[20] = ",".join([*cells[:column], word, *cells[column + 1 :]])
    reading = read(write(tmp_path / "log.csv", rows))
    [piece] = reading.pieces
    assert piece.observations == pytest.approx(clean[:, 1:3], abs=0.005)
    assert np.array_equal(piece.actions[:, 0], clean[:-1, 3])
    assert column == 0 or "row 21" in reading.table.notes[0]


def test_what_cannot_be_filled_splits_the_episode():
    log = swing(hold=1)
    log[10, 3] = log[30:40, 1] = np.nan
    reading = read(named(log))
    assert lengths(reading) == [11, 19, 20] and "rows 31 to 40" in reading.table.notes[-1]


def test_blocks_join_without_a_seam(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 7)
    log = swing()
    assert np.array_equal(read(write(tmp_path / "a", log)).pieces[0].observations, log[:, 1:3])
    rows = ["x,speed,force", *(f'"{1500 + row:,}",0,0' for row in range(30)), "1530.5,0,0"]
    seen = read(write(tmp_path / "b", rows), TASK).pieces[0].observations[:, 0]
    assert seen.tolist() == [*range(1500, 1530), 1530.5]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[CLEAN], daemon=True).start()
    assert is_clean(read(pipe, TASK))


def test_a_slight_overshoot_is_clipped(tmp_path):
    assert parse(tmp_path, CLEAN.replace("1\n0.001", "1.05\n0.001")).pieces[0].actions[0] == 1


@pytest.mark.parametrize(
    ("header", "factor", "columns"),
    [
        ("Position 1", 1, {"x": "Position 1"}),
        ("Position 1 [m]", 1, {"x": "position_1"}),
        ("Position 1", 1, {"Position 1": "x"}),
        ("x", 1000, {"x": "mm"}),
        ("x (mm)", 1000, {"x": {"unit": "mm"}}),
        ("x", 400, {"x": 0.0025}),
        ("Enc", -400, {"x": {"column": "Enc", "scale": -0.0025}}),
        ("Pos", 100, {"x": ["Pos", "cm"]}),
        ("Pos", 100, {"x": {"header": "Pos", "unit": "cm"}}),
        ("x", 1, {"x": {"header": "Pos", "unit": "cm"}}),
    ],
)
def test_columns_map_headers_and_units(header, factor, columns, tmp_path):
    log = swing()
    rows = lines(log * [1, factor, 1, 1], f"time,{header},speed,force")
    reading = read(write(tmp_path / "log.csv", rows), stage(columns=columns))
    assert reading.pieces[0].observations == pytest.approx(log[:, 1:3]) and not reading.findings


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("time,x,speed,force", {"x": "degrees", "speed": "rpm"}),
        ("time,x [deg],speed_rpm,force", {}),
        ("time,x,speed,force\ns,°,RPM,N", {}),
        ("time,Angle,speed,force", {"x": "Angle [deg]", "speed": "rpm"}),
    ],
)
def test_angles_become_radians(header, columns, tmp_path):
    log = swing()
    rows = lines(log * [1, 180 / np.pi, 30 / np.pi, 1], header)
    reading = read(write(tmp_path / "log.csv", rows), stage(angles=["x"], columns=columns))
    assert reading.pieces[0].observations == pytest.approx(log[:, 1:3])


def test_a_unit_that_the_header_contradicts_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"is in cm, but task.columns.x says mm"):
        parse(tmp_path, "x [cm],speed,force\n" + BODY, stage(columns={"x": "mm"}))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"y": "Pos"}, "unknown name in task.columns 'y'"),
        ({"x": {"unit": "furlong"}}, "unknown unit 'furlong'"),
        ({"time": {"unit": "mm"}}, "unknown unit 'mm'"),
        ({"x": 0}, "a scale cannot be 0"),
        ({"x": {"late": 1}}, "only an action"),
    ],
)
def test_bad_columns_are_refused_with_the_task(columns, message):
    with pytest.raises(InputError, match=message):
        stage(columns=columns)


@pytest.mark.parametrize(
    "arrays",
    [
        {"observations": OBSERVATIONS, "actions": ACTIONS},
        {"states": OBSERVATIONS, "actions": [1, -0.75, np.nan], "time": [0, 1]},
        {"X": [0.5, 0.001, 3], "speed": [-1.25, 2, 4.5], "force": [1, -0.75], "episode": 7},
    ],
)
def test_npz_files_give_the_same_episode(arrays, tmp_path):
    np.savez(tmp_path / "log.npz", **arrays)
    assert is_clean(read(tmp_path / "log.npz", TASK))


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
        read(tmp_path / "log.npz", TASK)


def test_a_log_past_the_limit_is_refused_before_it_is_parsed(tmp_path):
    with pytest.raises(InputError, match="limit of 1000000 rows"):
        parse(tmp_path, "x,speed,force\n" + "?\n" * (table.MAX_ROWS + text.PREAMBLE_LINES))
