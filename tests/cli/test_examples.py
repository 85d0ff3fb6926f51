import runpy
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]


def test_the_warp_example_draws_the_picture_in_the_docs(shell):
    runpy.run_path(str(ROOT / "examples" / "warp_example.py"), run_name="__main__")
    drawn, shown = (
        np.asarray(Image.open(at / "warping.png"), int) for at in (Path(), ROOT / "docs")
    )
    below_titles = np.abs(drawn - shown)[28:]
    assert (below_titles > 2).mean() < 1e-3
