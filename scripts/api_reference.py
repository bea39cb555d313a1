"""Write docs/api.md from the docstrings of the public names.

python -m scripts.api_reference
"""

import ast
import inspect
import re
import textwrap
from dataclasses import is_dataclass
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
PACKAGES = ("nuqups", "gibo")
HEAD = """# API reference

`python -m scripts.api_reference` writes this page from the docstrings.
"""


def public() -> dict[str, Any]:
    packages = map(import_module, PACKAGES)
    return {f"{p.__name__}.{name}": getattr(p, name) for p in packages for name in p.__all__}


def sections(value: Any) -> dict[str, str]:
    """A docstring's text under each heading, such as `Args`; the summary's is empty."""
    text = inspect.cleandoc(value.__doc__ or "")
    summary, *rest = re.split(r"^([A-Z][a-z]+):\n", text, flags=re.MULTILINE)
    bodies = (textwrap.dedent(body).strip() for body in rest[1::2])
    found = dict(zip(rest[::2], bodies, strict=True))
    return {"": summary.strip(), **field_docstrings(value), **found}


def field_docstrings(value: Any) -> dict[str, str]:
    """An `Attributes` section from the sentences under a dataclass's fields, if it has any."""
    if not (isinstance(value, type) and is_dataclass(value)):
        return {}
    [definition] = ast.parse(inspect.getsource(value)).body
    assert isinstance(definition, ast.ClassDef)
    lines = [
        f"{ast.unparse(field.target)}: {ast.literal_eval(text.value)}"
        for field, text in pairwise(definition.body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    ]
    return {"Attributes": "\n".join(lines)} if lines else {}


def parameters(value: Any) -> list[inspect.Parameter]:
    """Without annotations, which print differently from one version of Python to the next."""
    try:
        found = inspect.signature(value).parameters.values()
    except ValueError:  # an exception that keeps the built-in constructor
        return []
    return [parameter.replace(annotation=parameter.empty) for parameter in found]


def entry(name: str, value: Any) -> str:
    blocks = [f"### {name}", f"`{name}{inspect.Signature(parameters(value))}`"]
    for heading, body in sections(value).items():
        if heading.startswith("Example"):
            code = re.sub(r"^(>>>|\.\.\.) ?", "", body, flags=re.MULTILINE)
            blocks.append(f"```python\n{code}\n```")
        elif heading in ("Args", "Attributes"):
            items = re.sub(r"\n\s+", " ", body)
            blocks.append(re.sub(r"^([^:\n]+):", r"- `\1`:", items, flags=re.MULTILINE))
        else:
            blocks.append(f"**{heading}:** {body}" if heading else body)
    return "\n\n".join(blocks) + "\n"


def page() -> str:
    blocks = [HEAD]
    for package in PACKAGES:
        blocks.append(f"## {package}\n")
        blocks += [entry(n, value) for n, value in public().items() if n.startswith(package)]
    return "\n".join(blocks)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
