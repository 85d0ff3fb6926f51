"""The cache of compiled kernels, through real processes."""

import ctypes
import functools
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

import resamp
from formats.mutations import changed, understood_or_refused
from resamp.kernels.compiler import cpu, records
from resamp.plans import variants
from resamp.runtime import cache, loader
from resamp_cli.group import cli
from systems import posix_only

PROGRAM = """
import sys, numpy, resamp
budget = "99G" if "budget" in sys.argv else None
with resamp.limits(budget, notes=lambda text: print(text.split()[1], end=" ")):
    print(resamp.clip(numpy.arange(4, dtype="u1"), 1, 2).tolist(), "numba" in sys.modules)
"""
COMPILED, LOADED = "compiling [1, 1, 2, 2] True\n", "[1, 1, 2, 2] False\n"


def start(folder, *arguments, cwd=None, **environment):
    environment = os.environ | {"RESAMP_CACHE_DIR": str(folder)} | environment
    command = [sys.executable, "-c", PROGRAM, *arguments]
    return subprocess.Popen(command, env=environment, cwd=cwd, stdout=subprocess.PIPE, text=True)


def run(*arguments, **keywords):
    return start(*arguments, **keywords).communicate()[0]


@pytest.fixture(scope="module")
def first_runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home") / "cache"
    return folder, [process.communicate()[0] for process in [start(folder) for _ in range(3)]]


@pytest.fixture
def warm(first_runs, tmp_path):
    return shutil.copytree(first_runs[0], tmp_path / "cache")


def test_first_runs_side_by_side_leave_one_good_kernel(first_runs):
    folder, outputs = first_runs
    assert COMPILED in outputs
    assert set(outputs) <= {COMPILED, LOADED}
    assert len(list(folder.iterdir())) == 1
    assert run(folder) == LOADED


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:150] + bytes([b[150] ^ 1]) + b[151:]]
)
def test_a_damaged_file_is_replaced(warm, damage):
    (path,) = warm.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert (run(warm), run(warm)) == (COMPILED, LOADED)


def test_an_edited_kernel_is_compiled_again(warm, tmp_path):
    copy = shutil.copytree(Path(resamp.__file__).parent, tmp_path / "resamp")
    assert run(warm, cwd=tmp_path) == LOADED
    with open(copy / "kernels" / "compiler" / "lanes.py", "r+b") as callee:
        callee.seek(0, os.SEEK_END)
        callee.write(b"# edited\n")
    assert run(warm, cwd=tmp_path) == COMPILED


@pytest.mark.parametrize(
    ("name", "option"),
    [("clip.run", "uint8"), ("filters.weights", "lanczos"), ("filters.weights", "bspline")],
)
def test_the_quick_compiler_serves_on_this_numba(name, option, monkeypatch):
    from resamp.kernels.compiler import build as compiler

    monkeypatch.setattr(compiler, "njit", lambda *_, **__: pytest.fail("the slow compiler ran"))
    assert compiler.compile_to_object(name, (option,), cpu.target(), "kernel")


def test_a_users_own_numba_code_compiles_after_ours(tmp_path):
    job = (
        "import numba, numpy, resamp\n"
        "x = resamp.clip(numpy.arange(4.0), 1, 2)\n"
        "print(numba.njit(lambda x: int((x + numpy.ones(4)).sum()))(x))"
    )
    environment = os.environ | {"RESAMP_CACHE_DIR": str(tmp_path)}
    assert (
        subprocess.check_output([sys.executable, "-c", job], env=environment, text=True) == "10\n"
    )


def test_plain_njit_serves_when_numbas_internals_have_moved(tmp_path):
    job = (
        "import sys, numpy, resamp\n"
        "sys.modules['resamp.kernels.compiler.lean'] = None\n"
        "print(resamp.resize(numpy.uint8([0, 30, 90]), sizes=[5], mode='nearest').tolist())"
    )
    environment = os.environ | {"RESAMP_CACHE_DIR": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", job], env=environment, text=True)
    assert said == "[0, 0, 30, 90, 90]\n"


def test_llvms_loader_does_whole_jobs_where_ours_cannot():
    job = (
        "import sys, numpy, resamp\n"
        "from resamp.runtime import loader\n"
        "if sys.argv[1:]: loader.link = lambda code: None\n"
        "x = numpy.random.default_rng(0).random((300, 400), 'f4')\n"
        "x = resamp.resize(x, sizes=[500, 700], mode='linear', threads=2)\n"
        "print(resamp.warp(x, [[1, 0.2, 3], [0.1, 1, 0]]).sum(dtype='f8'))\n"
        "assert bool(loader._engine.cache_info().currsize) >= bool(sys.argv[1:])"
    )
    run = functools.partial(subprocess.check_output, text=True)
    assert run([sys.executable, "-c", job, "llvm"]) == run([sys.executable, "-c", job])


def test_an_upgrade_of_the_compilers_changes_the_key():
    folders = {Path(path).parent.name for path in cache.source_files()}
    assert folders == {
        "kernels",
        "compiler",
        "resize",
        "sample",
        "values",
        "core",
        "numba",
        "llvmlite",
    }


@pytest.mark.skipif(cpu.target().vector_bytes == 16, reason="needs two kinds of CPU")
def test_a_home_shared_by_different_cpus(warm):
    assert run(warm, RESAMP_CPU="generic") == COMPILED
    assert (run(warm, RESAMP_CPU="generic"), run(warm)) == (LOADED, LOADED)


def test_no_writable_folder(tmp_path):
    (tmp_path / "file").touch()
    assert run(tmp_path / "file" / "cache") == COMPILED


@posix_only
def test_the_cache_is_private(first_runs):
    folder = first_runs[0]
    assert [path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())] == [0, 0]


@posix_only
def test_code_that_others_could_have_written_is_not_run(warm):
    warm.chmod(0o777)
    assert run(warm) == COMPILED


def test_under_a_budget_a_child_compiles_and_keeps_numba_out(tmp_path):
    assert run(tmp_path / "cache", "budget") == "compiling " + LOADED


def test_clear_deletes_kernels_alone(warm, monkeypatch):
    (warm / "notes.txt").touch()
    monkeypatch.setenv("RESAMP_CACHE_DIR", str(warm))
    assert CliRunner().invoke(cli, ["cache", "clear"]).stderr.strip().endswith("deleted 1 kernels")
    assert [path.name for path in warm.iterdir()] == ["notes.txt"]


def test_warm_stores_what_a_later_run_needs(tmp_path, monkeypatch):
    monkeypatch.setenv("RESAMP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "_loaded", {})
    monkeypatch.setattr(variants, "resize_variants", lambda *_: [])
    monkeypatch.setattr("resamp.plans.sampling_kernels.sample_variants", lambda *_: [])
    assert CliRunner().invoke(cli, ["cache", "warm", "--dtype", "uint8"]).exit_code == 0
    assert run(tmp_path / "cache") == LOADED


def test_warm_says_when_it_cannot_keep_anything(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("RESAMP_CACHE_DIR", str(tmp_path / "file" / "cache"))
    result = CliRunner().invoke(cli, ["cache", "warm"])
    assert result.exit_code == 2
    assert "set RESAMP_CACHE_DIR" in result.stderr


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="our linker's system"
)
def test_our_linker_agrees_with_llvms():
    from resamp.kernels.compiler.build import compile_to_object

    code = compile_to_object("blend.rows", ("float32", "float16", "float32"), cpu.target(), "twice")
    assert loader.link(code) is not None  # this kernel has constants to point at
    x, taps = (
        np.linspace(-9, 9, 100, dtype=np.float32),
        records.Taps(1, np.ones(1), np.zeros(1), np.float32([2]), 0, 0),
    )
    packed = records.PackedRecord(taps)
    for load in (loader.load, loader.load_with_llvm):
        out = np.zeros(100, np.float16)
        blend = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 7)(load(code, "twice"))
        blend(packed.address, 0, 1, out.ctypes.data, 0, x.ctypes.data, 100)
        np.testing.assert_array_equal(out, np.float16(2 * x))


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="our linker's system"
)
def test_a_later_run_needs_no_compiler_to_load_its_kernels():
    job = (
        "import sys, numpy, resamp\n"
        "for mode in resamp.CHOICES['mode']:\n"
        "    resamp.resize(numpy.zeros((40, 90), 'u1'), sizes=[30, 50], mode=mode)\n"
        "sys.exit('llvmlite' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", job])
    assert subprocess.run([sys.executable, "-c", job]).returncode == 0


def test_no_changed_file_is_taken_for_a_kernel(warm, monkeypatch):
    monkeypatch.setenv("RESAMP_CACHE_DIR", str(warm))
    (path,), generator = warm.iterdir(), np.random.default_rng(3)
    content = path.read_bytes()
    for _ in range(300):
        path.write_bytes(other := changed(content, generator, len(content)))
        assert (cache._read_cached(path.stem) is not None) == (other == content)


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="our linker's system"
)
def test_our_linker_links_any_object_or_declines():
    from resamp.kernels.compiler.build import compile_to_object

    code = compile_to_object("blend.rows", ("float32", "float16", "float32"), cpu.target(), "twice")
    generator, sizes = np.random.default_rng(4), set()
    for _ in range(2000):
        tables = int(generator.choice([0, len(code) - 1024]))  # its header, or its sections
        with understood_or_refused(set()):
            linked = loader.link(code[:tables] + changed(code[tables:], generator))
        sizes.add(len(linked[0]) if linked else 0)
    assert min(sizes) == 0 < max(sizes) < 10 * len(code)
