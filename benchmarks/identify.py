"""Time ``resamp identify`` from the shell on a 1080p photo, against its target of 3 s.

Run ``python benchmarks/identify.py``. Each answer is checked, and the first run, which may compile,
is not timed.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

TARGET = 3.0
RUNS = 2
SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "photo.png"


def photo():
    """The sample, mirrored out to 1080p so that it keeps its fine detail."""
    tile = np.asarray(Image.open(SAMPLE))
    return np.pad(tile, [(0, 1080 - tile.shape[0]), (0, 1920 - tile.shape[1]), (0, 0)], "symmetric")


def normalised(x):
    values = (x[..., ::-1] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return values.transpose(2, 0, 1)[None].astype(np.float32)


def cases(x):
    """Name, result, and the library to be found; None where nothing may fit."""
    picture = Image.fromarray(x)
    small = np.asarray(picture.resize((455, 256), Image.BILINEAR))
    wide, bars = cv2.resize(x, (640, 360)), [(140, 140), (0, 0), (0, 0)]
    return [
        ("Pillow bilinear, 224×224", picture.resize((224, 224), Image.BILINEAR), "pillow"),
        ("Pillow nearest, 1280×720", picture.resize((1280, 720), Image.NEAREST), "pillow"),
        ("OpenCV linear, 1280×720, BGR tensor", normalised(cv2.resize(x, (1280, 720))), "opencv"),
        ("Pillow bicubic, 3840×2160", picture.resize((3840, 2160), Image.BICUBIC), "pillow"),
        ("Pillow Lanczos, 1280×720", picture.resize((1280, 720), Image.LANCZOS), "pillow"),
        ("256, centre 224, BGR tensor", normalised(small[16:240, 116:340]), "torchvision"),
        ("A letterbox of 640×640", np.pad(wide, bars, constant_values=114), "ultralytics"),
        ("Hamming, 1280×720: nothing fits", picture.resize((1280, 720), Image.HAMMING), None),
    ]


def seconds(source, result, library):
    command = [sys.executable, "-m", "resamp_cli", "identify", source, result, "--json"]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, check=False)
    elapsed = time.perf_counter() - start
    matches = json.loads(done.stdout)["matches"]
    if (library not in matches[0]["like"]) if matches else library:
        raise SystemExit(f"wrong answer for {result}: {matches[:1]}")
    return elapsed


def main():
    x, slowest = photo(), 0.0
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(x).save(source := f"{folder}/photo.png", compress_level=1)
        for name, result, library in cases(x):
            if isinstance(result, np.ndarray):
                np.save(path := f"{folder}/result.npy", result)
            else:
                result.save(path := f"{folder}/result.png", compress_level=1)
            _, *times = (seconds(source, path, library) for _ in range(1 + RUNS))
            slowest = max(slowest, min(times))
            print(f"{name:<40}{min(times):6.2f} s", flush=True)
    print(f"target {TARGET:g} s: {'met' if slowest < TARGET else 'MISSED'}")


if __name__ == "__main__":
    main()
