"""Stores as other programs leave them, and as servers on loopback serve them."""

import functools
import http.server
import json
import os
import subprocess
import sys
import threading
from collections import Counter
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest

import resamp
from pipeline.support import assert_same_bits, noise, refused
from resamp import Geometry, Image, ResampError, ResampWarning
from resamp.formats.zarr.direct import DirectReader
from systems import posix_only

zarr = pytest.importorskip("zarr")
pytest.importorskip("aiohttp")
pytestmark = pytest.mark.filterwarnings("error::resamp.ResampWarning")
X = noise((8, 8)) + 1
STORAGES = [{"zarr_format": 2}, {}, {"shards": (4, 8)}]


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("resamp.formats.zarr.stores.PAUSES", (0, 0, 0))


class Files(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        self.server.asked[self.path] += 1
        answer = self.server.answer(self.path, self.server.asked[self.path])
        if answer is None:
            return super().send_head()
        if answer != "hang up":
            self.send_error(answer)

    def send_error(self, code, *_):
        super().send_error(self.server.absent if code == 404 else code)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path):
    handler = functools.partial(Files, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket.listen(64)
        server.asked, server.absent, server.answer = Counter(), 404, lambda path, count: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def plain(name="a", **storage):
    return zarr.create_array(name, data=X, chunks=(4, 4), fill_value=7, **storage)


def measured(name):
    resamp.write(name, Image(X, "YX", Geometry(np.diag([2.0, 3, 1, 1]), "um")), chunks=4)


@pytest.mark.parametrize("version", ["0.4", "0.5"])
@pytest.mark.parametrize("is_direct", [True, False])
def test_a_region_that_zarr_erased_is_the_fill_value(is_direct, version, monkeypatch):
    if not is_direct:
        monkeypatch.setattr(DirectReader, "for_array", lambda *_: None)
    resamp.write("a.zarr", noise((40, 40)) + 1, chunks=4, zarr_version=version)
    stored = zarr.open_array("a.zarr/0", mode="r+")
    stored[tuple(map(slice, stored.shards or stored.chunks))] = 0
    with pytest.warns(ResampWarning, match="lacks chunks") as told:
        assert_same_bits(resamp.read("a.zarr").data, stored[...])
    assert len(told) == 1


@posix_only
def test_a_chunk_that_is_a_dangling_link_is_not_absent():
    plain()
    os.remove("a/c/1/1")
    os.symlink("not-fetched", "a/c/1/1")
    with pytest.raises(ResampError, match="cannot read"):
        resamp.read("a")


@pytest.mark.parametrize("storage", STORAGES)
def test_a_bucket_that_forbids_absent_keys(storage, server):
    stored, server.absent = plain(**storage), 403
    assert_same_bits(resamp.read(f"{server.url}/a").data, X)
    stored[4:] = 7
    with pytest.warns(ResampWarning, match="403"):
        assert_same_bits(resamp.read(f"{server.url}/a").data, stored[...])
    assert "403" in refused("info", f"{server.url}/typo")


def test_a_chunk_that_is_really_forbidden_is_not_the_fill_value(server):
    plain()
    server.answer = lambda path, _: 403 if path.endswith("c/1/1") else None
    with pytest.raises(ResampError, match=r"403.*access"):
        resamp.read(f"{server.url}/a")


def test_access_that_runs_out_is_not_the_fill_value(server):
    plain()
    image = resamp.open(f"{server.url}/a")
    server.answer = lambda *_: 403
    with pytest.raises(ResampError, match=r"403.*access"):
        image.to_numpy()


@pytest.mark.parametrize("answer", [429, 500, 503, "hang up"])
def test_every_request_is_tried_again(answer, server):
    measured("a.zarr")
    server.answer = lambda _, count: answer if count % 4 else None
    resamp.open(f"{server.url}/a.zarr/0").write("b.zarr")
    copy = resamp.read("b.zarr")
    assert_same_bits(copy.data, X)
    assert copy.geometry.spacing == resamp.open("a.zarr").geometry.spacing


@pytest.mark.parametrize(("answer", "tries"), [(503, 4), (401, 1)])
def test_trying_has_a_limit(answer, tries, server):
    plain()
    server.answer = lambda path, _: answer if path.endswith("c/1/1") else None
    line = refused("resize", f"{server.url}/a", "b.npy", "--scale=1")
    assert str(answer) in line and "damaged" not in line
    assert server.asked["/a/c/1/1"] == tries


def test_a_level_whose_group_is_not_served_is_not_opened_without_its_spacing(server):
    measured("a.zarr")
    server.answer = lambda path, _: None if path.startswith("/a.zarr/0") else 503
    with pytest.raises(ResampError, match="503"):
        resamp.open(f"{server.url}/a.zarr/0")


@posix_only
@pytest.mark.parametrize("tail", ["", "/", "/0", "/0/"])
def test_a_query_follows_every_key_and_a_fragment_none(tail, server):
    os.mkdir("run::1")
    measured("run::1/a #1?.zarr")
    server.answer = lambda path, _: None if urlsplit(path).query == "sig=a%2Bb/" else 401
    url = f"HTTP{server.url[4:]}/run::1/a%20%231%3F.zarr{tail}?sig=a%2Bb/#view"
    resamp.open(url).write("b.zarr")
    assert_same_bits(resamp.read("b.zarr").data, X)
    assert resamp.open("b.zarr").geometry.unit == "um"


def test_a_child_with_an_odd_name_is_found_in_a_listing(server):
    zarr.open_group("g", mode="w").create_array("50% #1", data=X)
    assert_same_bits(resamp.read(f"{server.url}/g").data, X)


def test_a_program_that_read_from_the_web_ends_quietly(server):
    plain()
    program = f"import resamp; resamp.read('{server.url}/a')"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["é 50%.zarr", "é 50%.npy"])
@pytest.mark.parametrize("start", ["file://", "file:", "FILE://localhost"])
def test_file_urls(start, name, tmp_path):
    resamp.write(name, X)
    url = start + (tmp_path / name).as_uri().removeprefix("file://")
    assert_same_bits(resamp.read(url).data, X)


@posix_only
@pytest.mark.parametrize("name", ["a.zarr", "a.npy"])
def test_a_path_with_a_colon_and_two_slashes_inside_is_no_url(name):
    os.makedirs("runs/12:")
    resamp.write(f"runs/12://{name}", X)
    assert_same_bits(resamp.read(f"runs/12://{name}").data, X)


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        (".zarray", {"compressor": {"id": "rare"}}, "rare"),
        (".zarray", {"filters": [{"id": "rare"}]}, "rare"),
        ("zarr.json", {"codecs": [{"name": "bytes"}, {"name": "rare"}]}, "rare"),
        ("zarr.json", {"data_type": "int4"}, "int4"),
        ("zarr.json", {"chunk_grid": {"name": "rare", "configuration": {}}}, "rare"),
        ("zarr.json", {"storage_transformers": [{"name": "rare"}]}, "transformers"),
    ],
)
def test_a_sound_store_of_a_rare_kind_is_not_called_damaged(file, change, cause):
    plain(zarr_format=2 if file == ".zarray" else 3)
    path = Path("a", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    line = refused("resize", "a", "b.npy", "--scale=1")
    assert cause in line and "damaged" not in line


def test_what_is_not_damage_is_named(server):
    zarr.open_group("g", mode="w").attrs["ome"] = {"multiscales": [{"levels": []}]}
    assert "OME metadata" in refused("info", "g")
    assert "cannot open nosuch://a" in refused("info", "nosuch://a")
    plain()
    Path("a/zarr.json").write_text("<html>Log in")
    assert "damaged" in refused("info", "a")
    assert "not Zarr's JSON" in refused("info", f"{server.url}/a")
