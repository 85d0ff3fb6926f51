"""The destination of one write: its format, options and path, checked before any work is done."""

import os
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace

from resamp.core import settings
from resamp.core.errors import ResampError, warn
from resamp.core.metadata import Metadata, drop_mismatched_lists
from resamp.core.plan import paths_of
from resamp.core.raster import Raster
from resamp.core.text import join_words
from resamp.formats.common.conversions import with_unread_note
from resamp.formats.contract import FittedImage, WriteOptions, Writer
from resamp.formats.fields.losses import loss_warning
from resamp.formats.fields.private_fields import without_private
from resamp.formats.fields.side_files import side_files_of
from resamp.formats.files.ledger import Ledger, file_identity, shared_ledger
from resamp.formats.files.registry import files_of, format_for, writable_suffixes
from resamp.formats.io import file_sets
from resamp.formats.io.atomic import check_name, check_target
from resamp.formats.io.folders import refuse_overlap, refuse_replacing
from resamp.formats.io.refusals import cannot_hold
from resamp.pipeline import disk

# The options that only some formats take: the fields of ``WriteOptions`` from ``quality`` on.
_FORMAT_OPTIONS = WriteOptions._fields[WriteOptions._fields.index("quality") :]
# The files whose header can name a separate data file.
_HEADER_SUFFIXES = (".nhdr", ".mhd", ".nrrd", ".mha")
# Our name for each colour space signature of an ICC profile.
_ICC_COLOUR_SPACES = {b"GRAY": "gray", b"RGB ": "rgb", b"CMYK": "cmyk", b"Lab ": "lab"}
# The limit on a voxel size or an origin. Many headers hold these as float32, and in another unit.
_MAX_COORDINATE = 1e20
# Where that signature lies in a profile, in bytes.
_ICC_COLOUR_SPACE_FIELD = slice(16, 20)


def _unsupported_option_message(name: str, option: str) -> str:
    """Say that a format does not take an option, and which formats do."""
    cause = "cannot hold a pyramid" if option == "levels" else "has no use for it"
    suffixes = join_words(writable_suffixes(option), "or")
    return f"`{option}` does not apply to {name}, which {cause}: drop it, or write {suffixes}"


def check_options(name: str, writer: Writer, options: WriteOptions) -> None:
    """Raise an error for an option or a compression that the format's writer does not take."""
    for option in _FORMAT_OPTIONS:
        if getattr(options, option) is not None and option not in writer.options:
            has_quality = option == "compression" and "quality" in writer.options
            hint = ", or use `quality`" if has_quality else ""
            raise ResampError(_unsupported_option_message(name, option) + hint)
    if writer.compressions and options.compression not in (None, *writer.compressions):
        choices = ", ".join(writer.compressions)
        raise ResampError(f"{name} has no `compression={options.compression!r}`; use {choices}")


class Destination:
    """Where and how one image is written. Construct it, ``fit`` the image, and ``write`` that."""

    def __init__(
        self, options: WriteOptions, inputs: Iterable[str] = (), original: str | None = None
    ) -> None:
        """Choose the format, and check the options and the output's path.

        ``inputs`` are the files and folders that are read during the write. The output may replace
        none of them except the ``original``, of which it is a new version.
        """
        path, inputs = options.path, list(inputs)
        exists = check_name(path, path) is not None
        refuse_overlap(path, inputs)
        self.format, self.writer = format_for(path)
        self.options = options
        check_options(self.format.name, self.writer, self.options)
        exists |= file_sets.recover(path)
        self._original = original if exists and original and is_same_entry(original, path) else None
        self._ledgers = [Ledger([*filter(None, [original]), *inputs])]
        self._ledgers += filter(None, [shared_ledger()])
        self.claim(path, path)
        if self.writer.check_folder:
            self.writer.check_folder(self.options)
        else:
            check_target(path, options.overwrite)

    def claim(self, path: str, output: str) -> None:
        """Reserve a file for an output. Refuse one that an input or another output has."""
        if owners := self._inputs_using(path):
            part = "" if file_identity(path) == file_identity(owners[0]) else "a part of "
            raise ResampError(
                f"the output {path} would replace {part}the input {owners[0]}: choose another name"
            )
        self._ledgers[-1].claim(path, output)

    def _inputs_using(self, path: str) -> list[str]:
        """List the inputs that this file is a part of, except one that is rewritten in place."""
        if not os.access(path, os.F_OK):
            return []
        owners = [owner for ledger in self._ledgers for owner in ledger.inputs_using(path)]
        if not owners or self._original is None:
            return owners
        replaced = set(map(file_identity, files_of(self._original)))
        return [owner for owner in owners if file_identity(owner) not in replaced]

    def fit(self, image: Raster) -> FittedImage:
        """Adapt an image to the format, and reserve its data file and side files.

        Nothing is written yet.
        """
        if 0 in image.shape and self.format.name != "npy":
            raise cannot_hold(self.format.name, "an array with no elements", "write .npy")
        if image.geometry and not abs(image.geometry.affine).max() < _MAX_COORDINATE:
            raise ResampError(
                f"the voxel size or the origin is over {_MAX_COORDINATE:g}, or no number: "
                "correct the input's header, or `set_spacing`"
            )
        # No file of a multi-file input may be replaced: the others would be useless without it.
        if len(files := paths_of(image.data)) > 1:
            refuse_replacing(self.options.path, files)
        image = Raster(
            image.data,
            image.axes,
            image.geometry,
            drop_mismatched_lists(image.metadata, image.lengths),
        )
        if not self.keeps_private:
            image = without_private(image)
        fitted = _drop_mismatched_profile(self.writer.fit(image, self.options))
        if fitted.data_file:
            self._claim_data_file(fitted.data_file)
        return self._with_side_files(fitted)

    @property
    def keeps_private(self) -> bool:
        """Whether private fields are kept: on request, or when a file is rewritten in place."""
        return self.options.keep_private or self._original is not None

    def _claim_data_file(self, path: str) -> None:
        """Reserve the data file of a detached header, unless another header names it."""
        header = self.options.path
        if file_identity(path) == file_identity(header):
            raise ResampError(f"{path} and {header} are one file: choose another name")
        self.claim(path, header)
        check_target(path, self.options.overwrite)
        if os.path.isfile(path) and (other := _find_other_header(path, header)):
            raise ResampError(f"{path} holds the data of {other}: choose another output name")

    def _with_side_files(self, fitted: FittedImage) -> FittedImage:
        """Add the side files to be written. Refuse an old one that would become untrue."""
        kind, path = side_files_of(self.format.name), self.options.path
        if kind is None or not self.options.has_side_files:
            return fitted
        contents = kind.build_contents(fitted.image, path)
        for stale in kind.find_existing(path):
            if stale not in contents:
                raise ResampError(
                    f"{stale} would be untrue of {path}: choose another name, or move it away"
                )
        changed = {}
        for name, content in contents.items():
            # Another input's side file that is already correct is left as it is, so that two
            # formats of one image can share it.
            if self._inputs_using(name) and kind.is_equivalent(name, content):
                continue
            self.claim(name, path)
            check_target(name, self.options.overwrite)
            changed[name] = content
        kept = {*fitted.kept, *(kind.kept_keys(fitted.image) if contents else ())}
        return fitted._replace(kept=kept, side_files=changed)

    def write(self, fitted: FittedImage) -> None:
        """Check the disk space, write the image, and warn of what the format has dropped."""
        options, data = self.options, fitted.image.data
        if not options.resume:
            assume_compressible = options.overwrite or options.mode == "label"
            disk.require_disk_compressed(options.path, data.nbytes, assume_compressible)
        with ExitStack() as stack:
            if options.scheduler is not None:
                from resamp.pipeline import cluster

                cluster.check_source(data)
                client = stack.enter_context(cluster.connect(options.scheduler))
                stack.enter_context(settings.override(client=client))
            if self.writer.save:
                self._save_files(fitted)
            elif self.writer.save_folder:
                self.writer.save_folder(fitted, options)
        if message := loss_warning(self.format.name, fitted):
            warn(message)

    def _save_files(self, fitted: FittedImage) -> None:
        """Write the main file, any data file and the side files, as one atomic set."""
        paths = [self.options.path, *filter(None, [fitted.data_file]), *fitted.side_files]
        with file_sets.atomic_files(paths, self.options.overwrite) as opened:
            files = dict(zip(paths, opened, strict=True))
            for path, content in fitted.side_files.items():
                files[path].write(content)
            if fitted.data_file and self.writer.save_pair:
                self.writer.save_pair(opened[0], opened[1], fitted.image, self.options)
            elif self.writer.save:
                self.writer.save(opened[0], fitted.image, self.options)


def is_same_entry(source: str, out: str) -> bool:
    """Whether the output names the input itself. A link to it under another name does not."""
    if not os.path.isfile(out) or file_identity(source) != file_identity(out):
        return False
    return not os.path.islink(out) or os.lstat(out).st_ino == os.lstat(source).st_ino


def _find_other_header(data_file: str, header: str) -> str | None:
    """Find another header in the same folder that names this data file, or return None.

    If the header that is being replaced names it too, only headers of the same stem are read. In a
    folder of pairs, reading all of them for each output would take quadratic time.
    """
    wanted, folder = file_identity(data_file), os.path.dirname(header)
    if wanted in map(file_identity, files_of(header)):
        others = [os.path.splitext(header)[0] + suffix for suffix in _HEADER_SUFFIXES]
    else:
        names = (
            name for name in os.listdir(folder or ".") if name.lower().endswith(_HEADER_SUFFIXES)
        )
        others = [os.path.join(folder, name) for name in names]
    others = [other for other in others if file_identity(other) != file_identity(header)]
    return next(
        (other for other in others if wanted in map(file_identity, files_of(other)[1:])), None
    )


def _drop_mismatched_profile(fitted: FittedImage) -> FittedImage:
    """Drop an ICC profile that is for another colour space, since viewers reject such a profile."""
    image = fitted.image
    if "icc" not in fitted.kept or not (profile := image.metadata.icc):
        return fitted
    samples = image.shape[-1] if image.axes[-1] == "C" else image.length("S")
    is_colour = samples >= 3 or "palette" in fitted.kept
    color = image.metadata.color or ("rgb" if is_colour else "gray")
    if _ICC_COLOUR_SPACES.get(profile[_ICC_COLOUR_SPACE_FIELD], color) == color:
        return fitted
    metadata = Metadata(image.metadata)
    del metadata["icc"]
    title = "the ICC profile, which is for other colours"
    return fitted._replace(image=with_unread_note(replace(image, metadata=metadata), title))
