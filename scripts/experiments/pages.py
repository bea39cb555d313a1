"""Follow a page of the docs as a new user would, on several seeds.

    python -m scripts.experiments.pages docs/tutorial-*.md --seeds 10
    python -m scripts.experiments.pages README.md --only train --seeds 10

A block with a title is saved under that name, a `python` block is run, and an `sh` block goes to
bash. `--only train` runs nothing but the page's `train` commands, and tests each policy.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from scripts.experiments.forks import Ended, forked

BLOCK = re.compile(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)


def follow(page: Path, folder: Path, seed: int = 0, programs: Path | None = None) -> str:
    """All that the page's commands print. `programs` holds the `nuqups` to use, if not ours."""
    printed, path = "", f"{programs or Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for language, title, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        text = re.sub(r"^(nuqups (?:train|init) .*)", rf"\1 seed={seed}", text, flags=re.MULTILINE)
        if title:
            (folder / title).parent.mkdir(exist_ok=True)
            (folder / title).write_text(text, encoding="utf-8")
            continue
        if programs is None and language == "python":
            ended = [
                forked(partial(exec, text, {}), folder, prepare=lambda: sys.path.insert(0, ""))
            ]
        elif programs is None and all(line.startswith("nuqups ") for line in text.splitlines()):
            ended = [forked(shlex.split(line)[1:], folder) for line in text.splitlines()]
        else:
            shell = ["python", "-c", text] if language == "python" else ["bash", "-ec", text]
            done = subprocess.run(
                shell, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
            )
            ended = [Ended(done.returncode, done.stdout + done.stderr)]
        printed += "".join(end.output for end in ended)
        if any(end.code for end in ended):
            raise RuntimeError(f"{page}: this block failed:\n{text}\n{printed}")
    return printed


def try_training(page: Path, folder: Path, seed: int) -> str:
    pattern = r"^(?:\S*nuqups train|scripts/train)\b([^#\n]*)"
    report = ""
    for index, words in enumerate(re.findall(pattern, page.read_text("utf-8"), re.MULTILINE)):
        words = [word for word in shlex.split(words) if not word.startswith(("run_dir=", "seed="))]
        if not any(word.startswith("-") for word in words):
            ended = forked(["train", *words, f"seed={seed}", f"run_dir={index}"], folder)
            ended = ended if ended.code else forked(["eval", index, "--trust"], folder)
            report += f"{' '.join(words)}: {ended.output}"
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", type=Path, nargs="+")
    parser.add_argument("--only", choices=["train"])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    for page in args.pages:
        for seed in range(args.first_seed, args.first_seed + args.seeds):
            with tempfile.TemporaryDirectory() as folder:
                try:
                    printed, verdict = (
                        (try_training if args.only else follow)(page, Path(folder), seed),
                        "ran",
                    )
                except RuntimeError as error:
                    printed, verdict = str(error), "FAILED"
            results = re.findall(
                r"^(?:.*\"eval_return\".*|The .* at -?\d.*)$", printed, re.MULTILINE
            )
            print(page.name, seed, verdict, *results, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
