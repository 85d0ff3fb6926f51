"""One write. Its format, options and target are decided here, once, before any work."""

import re
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from resamp.core import settings
from resamp.core.errors import ResampError, warn
from resamp.core.metadata import counted
from resamp.core.raster import Raster
from resamp.core.text import in_words
from resamp.formats.common.atomic import atomic_file, check_name, check_target
from resamp.formats.common.contract import Fitted, WriteOptions, Writer
from resamp.formats.common.folders import refuse_overlap, refuse_replacing
from resamp.formats.common.losses import loss_warning
from resamp.formats.common.refusals import cannot_hold
from resamp.formats.common.registry import format_for, suffixes_with
from resamp.streaming import disk
from resamp.streaming.chain import Chain

OPTIONS = WriteOptions._fields[WriteOptions._fields.index("quality") :]
_FARTHEST = 1e20  # many headers hold float32, and in another unit


def tidied(options: WriteOptions) -> WriteOptions:
    """Each option in one form, whether it came as a flag's text or as a value."""
    texts = {name: str(value).strip().lower() for name, value in options._asdict().items()}
    changed: dict[str, Any] = {"resume": options.resume or None}
    if options.compression is not None:
        changed["compression"] = texts["compression"]
    if options.quality is not None:
        if not re.fullmatch(r"(0*[1-9][0-9]?|100)(\.0)?", texts["quality"]):
            raise ResampError(f"`quality` must be from 1 to 100, not {options.quality}")
        changed["quality"] = int(float(texts["quality"]))
    if options.levels is not None:
        if not re.fullmatch("auto|0*[1-9][0-9]{0,3}", levels := texts["levels"]):
            raise ResampError(f"`levels={options.levels!r}` is not a number from 1, nor auto")
        changed["levels"] = levels if levels == "auto" else int(levels)
    return options._replace(**changed)


def unusable(name: str, option: str) -> str:
    cause = "cannot hold a pyramid" if option == "levels" else "has no use for it"
    suffixes = in_words(suffixes_with(option), "or")
    return f"`{option}` does not apply to {name}, which {cause}: drop it, or write {suffixes}"


def check_options(name: str, writer: Writer, options: WriteOptions) -> None:
    for option in OPTIONS:
        if getattr(options, option) is not None and option not in writer.options:
            has_quality = option == "compression" and "quality" in writer.options
            raise ResampError(unusable(name, option) + ", or use `quality`" * has_quality)
    if writer.compressions and options.compression not in (None, *writer.compressions):
        choices = ", ".join(writer.compressions)
        raise ResampError(f"{name} has no `compression={options.compression!r}`; use {choices}")


class Destination:
    def __init__(self, options: WriteOptions, inputs: Iterable[str] = ()) -> None:
        """``inputs`` are the files and folders that are read meanwhile."""
        check_name(options.path, options.path)
        refuse_overlap(options.path, inputs)
        self.format, self.writer = format_for(options.path)
        self.options = tidied(options)
        check_options(self.format.name, self.writer, self.options)
        if self.writer.check_folder:
            self.writer.check_folder(self.options)
        else:
            check_target(options.path, options.overwrite)

    def fit(self, image: Raster) -> Fitted:
        if 0 in image.shape and self.format.name != "npy":
            raise cannot_hold(self.format.name, "an array with no elements", "write .npy")
        if image.geometry and not abs(image.geometry.affine).max() < _FARTHEST:
            raise ResampError(
                f"the voxel size or the origin is over {_FARTHEST:g}, or no number: "
                "correct the input's header, or `set_spacing`"
            )
        if len(files := Chain(image.data).paths) > 1:  # The rest of a set is no use without one.
            refuse_replacing(self.options.path, files)
        image = replace(image, metadata=counted(image.metadata, image._lengths))
        return self.writer.fit(image, self.options)

    def write(self, fitted: Fitted) -> None:
        options, data = self.options, fitted.image.data
        if not options.resume:
            is_hopeful = options.overwrite or options.mode == "label"
            disk.require_compressed(options.path, data.nbytes, is_hopeful)
        with ExitStack() as stack:
            if options.scheduler is not None:
                from resamp.streaming import cluster

                cluster.check_source(data)
                client = stack.enter_context(cluster.connected(options.scheduler))
                stack.enter_context(settings.using(client=client))
            if self.writer.save:
                file = stack.enter_context(atomic_file(options.path, options.overwrite))
                self.writer.save(file, fitted.image, options)
            elif self.writer.save_folder:
                self.writer.save_folder(fitted, options)
        if message := loss_warning(self.format.name, fitted):
            warn(message)
