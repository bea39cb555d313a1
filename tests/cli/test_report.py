import base64
import json
import re
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import gymnasium
import pytest

import nuqups
from nuqups.runs.journal import Journal
from tests.rigs import STAGE, swing

NASTY = "<img src=x onerror=f()>$\\frac$ {{7*7}}"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.text, self.tags, self.sources = "", set(), []
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_a_run_gets_every_part_and_its_own_margins(car, cli):
    text = Page(cli("report", car).strip()).text
    for part in (
        "The model",
        "unseen data",
        "Load response",
        "Bode",
        "Actuator",
        "Φ",
        "Each trial",
    ):
        assert part in text
    low, high = nuqups.margins(car).gain
    assert f"{low:.2g} to {high:.2g}" in text and "0.1 s (10 Hz)" in text
    env, real = nuqups.load_model(car).env(), gymnasium.make("nuqups/MountainCar-v0")
    assert (env.observation_space, env.action_space) == (real.observation_space, real.action_space)


def test_a_mechanisms_equations_are_in_the_users_names():
    run = shutil.copytree(Path(__file__).parent / "samples/2/mechanics", "run")
    model = nuqups.load_model(run)
    symbols = {str(symbol) for equation in model.equations for symbol in equation.free_symbols}
    assert {*model.task.space.actions, *model.task.velocities.values()} & symbols
    assert re.search(r"\(\S+\s±\s\S+\)\s·\s.* = ", Page(nuqups.write_report(run)).text)


def test_the_verdict_comes_first_and_heeds_the_evidence(car):
    line = Journal(car).metrics()[-1] | {"failure_chance": 0.9}
    Journal(car).sql("UPDATE metrics SET line=? WHERE number=3", json.dumps(line))
    text = Page(nuqups.write_report(car, "page.html")).text
    assert text.index("Do not use this controller") < text.index("90%") < text.index("Period")


def test_names_stay_text_and_nothing_is_fetched():
    log = swing(80)
    task = json.loads(json.dumps(STAGE).replace('"x"', json.dumps(NASTY)))
    run = nuqups.init("<b>rig", "agent.effort=0.1", task=task | {"setpoints": {NASTY: [0, 0.5]}})
    nuqups.tell(run, {"observations": log[:, 1:3], "actions": log[:-1, 3:]})
    page = Page(nuqups.write_report(run))
    assert NASTY in page.text and "Step response" in page.text
    assert not page.tags & {"script", "link", "b"} and "url(" not in page.text
    for source in page.sources:
        kind, _, data = source.partition(",")
        picture = ElementTree.fromstring(base64.b64decode(data))
        assert kind == "data:image/svg+xml;base64"
        assert not any(re.search("script|img", element.tag) for element in picture.iter())
    assert NASTY in "".join(picture.itertext())


@pytest.mark.parametrize("heat", [-1, 1])
def test_a_tuning_run_gets_the_parts_that_apply(heat):
    run = nuqups.init("run", task={"parameters": {"kp": {"start": 2, "low": 1, "high": 9}}})
    nuqups.ask(run)
    nuqups.tell(run, total_reward=3, constraints={"heat": heat})
    text = Page(nuqups.write_report(run)).text
    assert ("Do not use" in text) == (heat > 0) and "kp" in text and "Bode" not in text


def test_a_black_box_run_says_that_it_has_no_margins():
    run = shutil.copytree(Path(__file__).parent / "samples/1/black_box", "run")
    assert "no margins" in Page(nuqups.write_report(run)).text
