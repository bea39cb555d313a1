import pytest

import nuqups
from nuqups.problem.rest import fault_action
from nuqups.runs.journal import Journal

TABLE = {
    "observations": ["x", "turn", "wind"],
    "actions": ["power", "coolant", "valve"],
    "low": [0, 250, 10],
    "high": [100, 350, 90],
    "horizon": 5,
    "angles": ["turn"],
    "start": {"mean": 0, "sd": 0.01},
    "setpoints": {"x": [-1, 2], "turn": [-2, 2]},
    "widths": {"x": 0.2, "turn": 0.2},
}


def test_a_run_keeps_the_values_of_a_reference_file(tmp_path):
    path = tmp_path / "path.csv"
    path.write_text("time;Turn [deg];x\r\n0;0;0,5\r\n1;90;1,5\r\n", encoding="utf-8-sig")
    run = nuqups.init(tmp_path / "run", task=TABLE | {"reference": str(path)})
    path.unlink()
    stored = Journal(run).config["task"]["reference"]
    assert stored == {"x": [0.5, 1.5], "turn": pytest.approx([0, 1.5708], abs=1e-4)}


def test_a_setpoint_that_the_reference_leaves_out_stays_at_its_default():
    assert nuqups.make_task(**TABLE, reference={"turn": [0, 1]}).reference == ((0.5, 0), (0.5, 1))


def test_the_fault_action_is_off_where_there_is_an_off():
    space, rest = nuqups.make_task(**TABLE).space, {"power": 22, "coolant": 300}
    assert fault_action(space, {}, rest).tolist() == [0, 300, 10]
    assert fault_action(space, {"power": 5, "valve": 90}, rest).tolist() == [5, 300, 90]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"reference": {"x": [0, 3]}}, "x is 3 at step 1"),
        ({"reference": {"x": [0, 1], "turn": [0]}}, "as many values"),
        ({"reference": {"wind": [0]}}, "set-point in task.reference"),
        ({"reference": {"x": [0]}, "setpoints": None}, "needs task.setpoints"),
        ({"preview": 3, "setpoints": None}, "task.preview needs"),
        ({"preview": 1000}, "task.preview must"),
        ({"disturbances": ["x"]}, "x is controlled"),
        ({"disturbances": ["wnid"]}, "Did you mean 'wind'"),
        ({"fault": {"coolant": 0}}, "task.fault.coolant must be from 250"),
    ],
)
def test_a_bad_setting_is_named(bad, cause):
    with pytest.raises(nuqups.InputError, match=cause):
        nuqups.make_task(**TABLE | bad)
