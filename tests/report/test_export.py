import ctypes
import json
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import nuqups
from nuqups.exports.c_header import c_header
from nuqups.exports.onnx_model import onnx_model
from nuqups.policies.controller import Controller, make_policy
from nuqups.policies.families import POLICIES
from nuqups.policies.squashes import SQUASHES
from nuqups.problem.space import Space

NAMES = ["x */ #error", "theta", "sin", "junk??/", "cos"]
ANGLES = {"angles": ["theta"], "sine_cosine": {"phi": ["sin", "cos"]}, "ignore": ["junk??/"]}
ARM = Space(NAMES, ["u", "v"], [0, -2.1], [5, 0.1], **ANGLES)
CASES = {
    **{kind: (ARM, kind, {}) for kind in POLICIES if kind not in ("torch", "table", "scheduled")},
    **{squash: (ARM, "linear", {"squash": squash, "bias": False}) for squash in SQUASHES},
    "unlimited": (Space(NAMES, ["u"], [-np.inf], [np.inf]), "linear", {"squash": "clip"}),
    "two choices": (Space(NAMES, ["u"], [0], [1], discrete=True), "linear", {}),
    "four choices": (Space(NAMES, ["u"], [-1], [2], discrete=True), "mlp", {}),
}
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def controller(case):
    space, kind, options = CASES[case]
    policy, rng = make_policy(space, kind, **options), np.random.default_rng(0)
    shift, scale = rng.normal(size=policy.inputs), rng.uniform(0.5, 2, policy.inputs)
    return Controller(policy, policy.pack(rng.normal(0, 0.5, policy.size), shift, scale))


def compiled(header, folder, real=np.float64, call="nuqups_policy(x, u)", options=()):
    (folder / "policy.h").write_text(header)
    source = (
        f"int act(int step, const nuqups_real *x, nuqups_real *u) {{ (void)step; return {call}; }}"
    )
    (folder / "act.c").write_text(f'#include "policy.h"\n{source}\n')
    library, flags = folder / f"{real.__name__}.so", ["-DNUQUPS_SINGLE"] * (real is np.float32)
    command = ["cc", "-std=c99", *STRICT, *flags, *options, "-fPIC", "-c", folder / "act.c"]
    # Linked apart: a library linked with -ffast-math would change this process's arithmetic.
    subprocess.run([*command, "-o", folder / "act.o"], check=True)
    subprocess.run(["cc", "-shared", folder / "act.o", "-lm", "-o", library], check=True)
    act = ctypes.CDLL(str(library)).act

    def run(observations, size):
        actions = np.zeros((len(observations), size), real)
        pairs = enumerate(zip(observations.astype(real), actions, strict=True))
        return actions, [act(step, x.ctypes, u.ctypes) for step, (x, u) in pairs]

    return run


def in_onnx(model, observations):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    return session.run(["action"], {"observation": observations.astype(np.float32)})[0]


@pytest.mark.parametrize("case", CASES)
def test_exports_match_the_policy_and_keep_its_limits(case, tmp_path):
    policy = controller(case)
    space, model, header = policy.policy.space, onnx_model(policy), c_header(policy)
    onnx.checker.check_model(model, full_check=True)
    usual = np.random.default_rng(1).normal(0, 1.5, (200, 5))
    usual[:4, [2, 4]] = [[0, 1], [0, -1], [1, 0], [0, 0]]
    faulty = [[0, np.nan, 0, 0, 1], [np.inf, 0, 0, 0, 1]] * 3
    inputs, size = np.concatenate([usual, 1e6 * usual, faulty]), len(space.actions)
    double, faults = compiled(header, tmp_path)(inputs, size)
    single, _ = compiled(header, tmp_path, np.float32)(inputs, size)
    assert faults == [0] * 405 + [1] and (double[400:405] == double[399]).all()
    for actions, tolerance in (double, 1e-11), (single, 3e-5), (in_onnx(model, inputs), 3e-5):
        assert actions[:200] == pytest.approx(policy(usual).reshape(200, -1), abs=tolerance)
        exact = actions.astype(np.float64)
        assert (
            np.isfinite(exact).all() and (exact >= space.low).all() and (exact <= space.high).all()
        )
        assert not exact[-1].any()


@pytest.mark.parametrize("real", [np.float64, np.float32])
@pytest.mark.parametrize("options", [["-O2", "-ffast-math"], ["-Ofast"]])
def test_bad_readings_are_noticed_under_fast_maths(options, real, tmp_path):
    policy = make_policy(Space(["x", "y"], ["u"], [0], [100]), "mlp", units=1)
    law = Controller(policy, policy.pack(np.array([4.0, -2, 0, 1, 0]), scale=1e-3), fault=[22])
    bad = [[np.nan, 0], [0, -np.nan], [np.inf, 0], [0, -np.inf], [1e38, 1e38]]
    seen = np.array([*bad, [0, 0], *bad, *bad, [0, 0]])
    actions, faults = compiled(c_header(law), tmp_path, real, options=options)(seen, 1)
    assert faults == [1] * 5 + [0] * 6 + [1] * 5 + [0]
    assert actions[:, 0].tolist() == [22 if fault else 50 for fault in faults]
    assert in_onnx(onnx_model(law), seen[:6]).tolist() == actions[:6].tolist()


def test_two_headers_share_one_cpp_file(tmp_path):
    headers = c_header(controller("rbf"), "left") + c_header(controller("mlp"), "right")
    (tmp_path / "both.cpp").write_text(headers + "auto a = left_policy, b = right_policy;\n")
    subprocess.run(["c++", *STRICT, "-fsyntax-only", tmp_path / "both.cpp"], check=True)
    with pytest.raises(nuqups.InputError, match="not a name in C"):
        c_header(controller("rbf"), "1; x")


def test_unlimited_actions_give_valid_json_and_cpp(tmp_path):
    names = {"observations": ["x"], "actions": ["u", "v"], "max_change": {"u": 1}}
    task = names | {"low": [-np.inf, 0], "high": [np.inf, np.inf], "horizon": 5}
    folder = nuqups.ask(nuqups.init(tmp_path / "run", task=task, agent="ars")).folder
    json.loads((folder / "trial.json").read_text(), parse_constant=pytest.fail)
    assert nuqups.load_trial(folder).policy.space.low == [-np.inf, 0]
    (tmp_path / "one.cpp").write_text((folder / "policy.h").read_text())
    for flags in [], ["-DNUQUPS_SINGLE"]:
        subprocess.run(["c++", *STRICT, *flags, "-fsyntax-only", tmp_path / "one.cpp"], check=True)


def test_a_trials_header_explores_as_the_trial_does(tmp_path):
    trial = nuqups.ask(nuqups.init(tmp_path / "rig", task="mountain_car"))
    seen = np.random.default_rng(0).normal(size=(32, 2))
    act = compiled(
        (trial.folder / "policy.h").read_text(), tmp_path, call="nuqups_trial(step, x, u)"
    )
    expected = np.array([trial(x, step) for step, x in enumerate(seen)])
    assert act(seen, 1)[0] == pytest.approx(expected) and expected.std() > 1


def test_a_normalised_policy_acts_the_same_in_a_fresh_process(tmp_path):
    settings = {"task": "pendulum", "agent": "cmaes", "episodes": 20, "eval_episodes": 0}
    result = nuqups.train("task.horizon=20", run_dir=tmp_path / "run", quiet=True, **settings)
    assert (result.policy.parameters[-4:] != 1).any()  # a learned scale
    header, model = nuqups.export(result.run_dir)
    seen = np.array([[0.6, 0.8, -0.5], [-1.0, 0.0, 0.3]])
    code = f"import nuqups; print(*nuqups.load_policy('run')({seen.tolist()}).flat)"
    fresh = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split()
    expected = result.policy(seen)
    assert list(map(float, fresh)) == expected.ravel().tolist()
    assert in_onnx(model, seen) == pytest.approx(expected, abs=1e-5)
    assert compiled(header.read_text(), tmp_path)(seen, 1)[0] == pytest.approx(expected)
