"""Every command and Python example in the README and the docs runs, and every link leads somewhere.

A page's ``sh`` and ``python`` blocks run in order, in a folder that holds a copy of the examples.
An ``output`` block must be what the block before it prints, with ... for what depends on the CPU.
A picture that a block writes must be the one that the page shows.
"""

import doctest
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from imagecodecs import imread

from systems import IS_POSIX

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SET_UP = re.compile(r"^python3 -m venv \.venv && \.venv/bin/pip install [^&]+&& \.venv/bin/", re.M)


def blocks(page):
    return re.findall(r"^```(sh|python|output)\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)


@pytest.mark.skipif(not (IS_POSIX and shutil.which("bash")), reason="needs bash")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    python_so_far = printed = ""
    for language, text in blocks(page):
        if language == "output":
            printed = re.sub("resamp: compiling .*\n", "", printed)
            assert doctest.OutputChecker().check_output(text, printed, doctest.ELLIPSIS), printed
            continue
        if "bin/pytest" in text:  # that is this run; .ci/run takes it from the README
            continue
        if "import torch" in text and not find_spec("torch"):
            continue
        if language == "python":
            python_so_far += text
            (tmp_path / "example.py").write_text(python_so_far)  # where new workers can find it
            command = [sys.executable, "example.py"]
        else:
            command = ["bash", "-euo", "pipefail", "-c", SET_UP.sub("", text)]
        environment = os.environ | {"PATH": search_path, "PYTHONUTF8": "1"}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8"}
        result = subprocess.run(command, cwd=tmp_path, env=environment, **streams)
        printed = result.stdout
        assert result.returncode == 0, f"{text}\n{printed}"
    for name in re.findall(r"\]\(pictures/(.*)\)", page.read_text("utf-8")):
        if (tmp_path / name).exists():
            drawn, shown = (imread(folder / name) for folder in (tmp_path, ROOT / "docs/pictures"))
            assert np.abs(drawn.astype(int) - shown).mean() < 1, f"copy a new {name} to the docs"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.M | re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    links = [f"({page.relative_to(ROOT).as_posix()})" for page in PAGES[1:]]
    assert [link for link in links if link not in readme] == []
