import doctest
import re

import pytest

from scripts.api_reference import PAGE, page, parameters, public, sections


def test_the_reference_is_current():
    current = PAGE.read_text(encoding="utf-8") == page()
    assert current, "docs/api.md is out of date: run `python -m scripts.api_reference`"


@pytest.mark.parametrize(("name", "value"), public().items(), ids=public())
def test_a_public_name_has_its_arguments_and_an_example(name, value):
    parts = sections(value)
    described = parts.get("Args", "") + "\n" + parts.get("Attributes", "")
    listed = re.findall(r"\w+", " ".join(re.findall(r"^(\S[^:]*):", described, re.MULTILINE)))
    assert {parameter.name for parameter in parameters(value)} <= set(listed)
    examples = doctest.DocTestParser().get_examples(parts.get("Example", ""))
    assert examples
    for example in examples:
        compile(example.source, name, "exec")
