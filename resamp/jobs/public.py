"""The commands as functions, from an image to an image."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from resamp import tiles
from resamp.errors import ResampError
from resamp.image import Image
from resamp.jobs.clip import Clip
from resamp.jobs.resize import Resize
from resamp.jobs.warp import Warp
from resamp.runtime.threads import checked_threads


def resize_image(image: Image, *, threads: int | None = None, **settings: Any) -> Image:
    """What ``resamp resize`` does, with the geometry and metadata kept true.

    ``size``, ``shape``, ``scale``, ``spacing``, ``roi`` and ``fit`` are texts, as the flags take
    them. ``like``, ``dtype`` and ``linear_light`` are those flags, and the other settings are
    Resize's attributes by their ONNX names. The default is linear, with antialiasing.
    """
    for name in ("size", "shape", "scale", "spacing", "roi"):
        settings[name] = _text(settings.get(name))
    return _done(Resize(**settings), image, threads)


def warp_image(image: Image, *, threads: int | None = None, **settings: Any) -> Image:
    """What ``resamp gridsample`` does.

    Give one of ``grid``, ``flow`` and ``theta`` (arrays or paths), or ``reference`` (an image or a
    path) with any ``transforms`` (paths). The other settings are ``size``, ``mode``,
    ``padding_mode``, ``align_corners``, ``fill``, ``dtype`` and ``linear_light``.
    """
    settings["size"] = _text(settings.get("size"))
    return _done(Warp(**settings), image, threads)


def clip_image(image: Image, *, threads: int | None = None, **settings: Any) -> Image:
    """What ``resamp clip`` does, in real units.

    Give ``min`` and ``max``, or a pair as ``percentile`` or ``window``; then ``rescale`` and
    ``dtype``.
    """
    for name in ("percentile", "window"):
        settings[name] = _text(settings.get(name))
    return _done(Clip(**settings), image, threads)


def _text(value: Any) -> str | None:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return None if value is None else str(value)


def _done(make: Resize | Warp | Clip, image: Image, threads: int | None) -> Image:
    if not isinstance(image, Image):
        raise ResampError("this needs an Image: use resamp.read(path), or Image(array, 'YXS')")
    result = make(image, checked_threads(threads)).result
    return replace(result, data=tiles.load(result.data))
