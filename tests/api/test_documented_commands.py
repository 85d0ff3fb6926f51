"""Each command in the docs gives the files and the facts that its Python form gives."""

import glob
import itertools
import json
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import pytest
from click.testing import CliRunner

import resamp
from resamp_cli.group import cli

ROOT = Path(__file__).resolve().parents[2]
SWITCHES = {
    flag
    for name in cli.list_commands(None)
    for option in cli.get_command(None, name).params
    for flag in option.opts * getattr(option, "is_flag", False)
}
SHORT = {"-r": "reference", "-t": "transforms", "-i": "inputs", "-o": "outputs", "-R": "recursive"}
OF_THE_OUTPUT = ("quality", "compression", "levels", "chunks", "zarr_version", "max_memory")
OF_THE_OUTPUT += ("emit_onnx", "dry_run", "format", "skip_existing", "recursive", "pyramid", "name")


def commands(page):
    text = "".join(re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
    found = re.findall(r'(?:^|/bin/)(resamp .*|python -c "[^"]*")', text.replace("\\\n", ""), re.M)
    return list(map(shlex.split, found))


def parsed(words):
    """The paths, and each flag as the keyword of the same name."""
    paths, keywords, words = [], {}, iter(words)
    for word in words:
        name = SHORT.get(word, word[2:].replace("-", "_"))
        if not word.startswith("-"):
            paths += sorted(glob.glob(word)) if "*" in word else [word]
        elif name in ("transforms", "inputs", "outputs"):
            keywords.setdefault(name, []).append(next(words))
        elif word != "--json":
            keywords[name] = word in SWITCHES or next(words)
    return paths, keywords


def in_python(command, paths, keywords):
    if command == "info":
        return resamp.info(*paths, **keywords)
    if command == "fix":
        return resamp.fix_file(*paths, **keywords)
    if command == "run":
        report = resamp.run_files(paths[0], paths[1:] + keywords.pop("inputs", []), **keywords)
        return report | {"failed": list(report["failed"])} if "failed" in report else report
    if command == "compare":
        return vars(resamp.compare(*paths, float(keywords.pop("atol", 0)), **keywords))
    if command == "identify":
        found = resamp.identify(*paths, **keywords)
        lists = {"matches": found, "misses": found.misses}
        return {key: list(map(asdict, each)) for key, each in lists.items()} | {
            "notes": found.notes
        }
    method = {"gridsample": "warp"}.get(command, command)
    output = {name: keywords.pop(name) for name in OF_THE_OUTPUT if name in keywords}
    reading = {name: keywords.pop(name) for name in ("series", "level") if name in keywords}
    if folder := keywords.pop("out_dir", None):
        batch = resamp.batch(paths, folder, **{method: keywords}, **reading, **output)
        return batch._asdict() | {"failed": list(batch.failed)}
    return getattr(resamp.open(paths[0], **reading), method)(**keywords).write(paths[1], **output)


def files(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def without_times(text):
    return json.loads(re.sub(r'"ms": [^,\s}]+', '"ms": 0', text))


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if commands(page)
]


@pytest.mark.filterwarnings("ignore::resamp.ResampWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_command_is_a_method_and_a_flag_is_a_keyword(page, tmp_path, monkeypatch):
    shell, python = tmp_path / "shell", tmp_path / "python"
    for folder in (shell, python):
        shutil.copytree(ROOT / "examples", folder / "examples")
    for program, *words in commands(page):
        if program == "python":
            for folder in (shell, python):
                subprocess.run([sys.executable, *words], cwd=folder, check=True)
            continue
        if words[0] == "cache":
            continue
        # A budget counts the whole process, which here holds what other tests left.
        words = ["8G" if word == "400M" else word for word in words]
        status = int("||" in words)  # A command that is meant to exit with 1 is written so.
        words = list(itertools.takewhile(lambda word: word not in ("|", "||"), words))
        monkeypatch.chdir(shell)
        typed = [
            each for word in words for each in (sorted(glob.glob(word)) if "*" in word else [word])
        ]
        result = CliRunner().invoke(cli, [*typed, "--json"])
        assert result.exit_code == status, result.stderr
        monkeypatch.chdir(python)
        facts = in_python(words[0], *parsed(words[1:]))
        assert without_times(json.dumps(facts)) == without_times(result.stdout), words
        assert files(python) == files(shell), words
