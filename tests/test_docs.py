"""Runs the examples in the README and in docs/.

Each page's `python` and `sh` blocks run in order, in a scratch folder with a copy of examples/.
A block is skipped if the line before it is `<!-- not run: REASON -->`.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.command import quantref

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(text):
    """The language, first line number and source of each block to run."""
    for block in re.finditer(
        r"^(<!-- not run: [^\n]+ -->\n)?```(\w*)\n(.*?)^```$", text, re.M | re.S
    ):
        if block[2] in ("python", "sh") and not block[1]:
            yield block[2], text.count("\n", 0, block.start(3)), block[3]


def run_shell(script):
    """A plain `quantref` line runs in this process, which saves a second of start-up."""
    lines = [line for line in script.replace("\\\n", " ").splitlines() if line.strip()]
    if all(re.fullmatch(r"quantref [^|<>$&;`]*|#.*", line) for line in lines):
        for words in filter(None, (shlex.split(line, comments=True) for line in lines)):
            quantref(*words[1:])
        return
    python = shlex.quote(sys.executable)
    functions = f'python() {{ {python} "$@"; }}\nquantref() {{ python -m quantref "$@"; }}\n'
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    subprocess.run(["bash", "-e", "-c", functions + script], check=True, env=environment)


@each_page
def test_examples_run(page, tmp_path, monkeypatch):
    blocks = list(examples(page.read_text()))
    if not blocks:
        pytest.skip("the page has no example to run")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, line, source in blocks:
        if language == "python":
            exec(compile("\n" * line + source, str(page), "exec"), namespace)
        else:
            run_shell(source)


@each_page
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_only_marked_blocks_are_skipped():
    text = (
        "```sh\na\n```\n<!-- not run: slow -->\n```sh\nb\n```\n```text\nc\n```\n```python\nd\n```"
    )
    assert list(examples(text)) == [("sh", 1, "a\n"), ("python", 11, "d\n")]
