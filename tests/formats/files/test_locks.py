"""Jobs that write to one place take turns, and a file that is in use is left as it is."""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import resamp
from pipeline.support import files_in, refused
from resamp.formats.io.locks import lock_file, lock_folder

HOLDER = """
from resamp.formats.io.locks import lock_file
with open("journal", "a") as file:
    print(lock_file(file.fileno()), file.write("more"), file.flush(), flush=True)
    input()
"""


def test_a_locked_file_can_be_read_and_a_kill_frees_it():
    Path("journal").write_text("some ")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], **pipes) as holder:
        assert holder.stdout.readline().startswith(b"True")
        with open("journal") as file:
            assert not lock_file(file.fileno(), waits=False)
            assert file.read() == "some more"
            holder.kill()
            assert lock_file(file.fileno())


def test_a_folder_is_held_by_one_job_at_a_time():
    os.mkdir("labels")
    events = []

    def work(job):
        with lock_folder("labels"):
            events.append(job)
            time.sleep(0.05)
            events.append(job)

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
    assert events[::2] == events[1::2]
    assert os.listdir("labels") == []


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace an open file")
@pytest.mark.parametrize(
    ("out", "in_use"), [("o.png", "o.png"), ("o.mhd", "o.raw"), ("o.mhd", "o.mhd")]
)
def test_an_output_that_another_program_has_open_stays(out, in_use, tmp_path):
    np.save("in.npy", np.ones((4, 4), np.uint8))
    resamp.write(
        out, np.zeros((2, 2), np.uint8), **({"compression": "none"} if "mhd" in out else {})
    )
    before = files_in(tmp_path)
    with open(in_use, "rb"):
        flags = ["--compression=none"] * ("mhd" in out)
        assert "close any program" in refused("convert", "in.npy", out, "--force", *flags)
    assert files_in(tmp_path) == before
