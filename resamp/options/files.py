"""The options for reading an input, writing an output, and doing so for many files."""

from resamp.core.choices import PYRAMID_KINDS, ZARR_VERSIONS
from resamp.options import geometry, sides, values
from resamp.options.declaration import Option, Options, ValueType
from resamp.options.operations import WarpOptions
from resamp.options.values import FILE, ON_OR_OFF, SWITCH, take_as_given, word_type

# The headings of sections in ``--help``.
INPUT, OUTPUT, MANY, LARGE, GENERAL = "Input", "Output", "Many files", "Large files", "General"


class InputOptions(Options):
    """The options for opening a file."""

    layout = Option(
        ValueType(geometry.parse_layout, "AXES"),
        INPUT,
        "Name the input's axes in array order, such as ZYX, YXS or TCYX.",
    )
    series = Option(
        ValueType(values.parse_series, "N|all"),
        INPUT,
        "Which of a file's images to read, by name or by number from 0. With all, a Zarr output "
        "is a collection of them, and --out-dir gets a file for each.",
    )
    level = Option(
        ValueType(take_as_given, "N"),
        INPUT,
        "Which level of a stored pyramid to read; 0 is the full size.",
    )
    auto_orient = Option(
        ON_OR_OFF, INPUT, "Turn a picture as its EXIF orientation says.  [default: on]", True
    )
    trust_paths: Option[bool] = WarpOptions.declared["trust_paths"]


class OutputOptions(Options):
    """The options for writing a result."""

    overwrite = Option(SWITCH, OUTPUT, "Replace an existing output.", True, "-f --force")
    quality = Option(
        ValueType(values.parse_quality, "N"),
        OUTPUT,
        "The quality of a lossy output, from 1 to 100: JPEG, WebP, AVIF, JPEG XL or JPEG 2000.",
    )
    compression = Option(
        ValueType(values.parse_any_word, "NAME"),
        OUTPUT,
        "The output's compression, such as none, deflate, lzw or zstd.",
    )
    keep_private = Option(
        SWITCH,
        OUTPUT,
        "Also carry GPS positions, owners' names, serial numbers and patient fields.",
        False,
    )
    emit_onnx = Option(FILE, OUTPUT, "Also write the operation as an ONNX model.")
    format = Option(
        ValueType(take_as_given, "SUFFIX"),
        MANY,
        "The outputs' suffix, with --out-dir or with - for standard output.",
    )
    max_memory = Option(
        ValueType(take_as_given, "SIZE"),
        LARGE,
        "Bound the process's peak memory, such as 400M or 2G; larger jobs run in tiles.  "
        "[default: half of what is free]",
    )
    levels = Option(
        ValueType(values.parse_levels, "N|auto"),
        LARGE,
        "Write a pyramid of N levels, the full size included, to .ome.zarr, .ome.tif or .tif.",
    )
    pyramid = Option(
        word_type(PYRAMID_KINDS),
        LARGE,
        "The axes that --levels halves: all; not z; or z once the voxels are near cubic.  "
        "[default: iso for a Zarr store whose voxel size is known, else all]",
    )
    chunks = Option(
        ValueType(sides.parse_chunks, "SIZE"),
        LARGE,
        "A Zarr output's chunks: 64, 256x256x32 (x first), z=32,y=256 or 1,32,256,256 "
        "(every axis).",
    )
    zarr_version = Option(
        word_type(ZARR_VERSIONS)._replace(parse=values.parse_any_word),
        LARGE,
        "The OME-Zarr version to write.  [default: 0.5]",
    )
    resume = Option(SWITCH, LARGE, "Finish an interrupted Zarr output of the same job.", False)
    scheduler = Option(
        ValueType(take_as_given, "ADDRESS"),
        LARGE,
        "Compute a Zarr output on the Dask cluster at tcp://HOST:PORT.",
    )
    threads = Option(
        ValueType(values.parse_threads, "N", form="count"),
        GENERAL,
        "Threads to use.  [default: the CPUs available]",
    )
    dry_run = Option(SWITCH, GENERAL, "Print what would be done; write nothing.", False)


class BatchOptions(Options):
    """The options for running one operation on many files."""

    out_dir = Option(
        FILE._replace(metavar="DIR"),
        MANY,
        "Take every file named as an input, and write each result here under the same name. "
        "Flags that name a file may then hold the input's {dir}, {parent}, {stem} and {series}.",
    )
    name = Option(
        ValueType(take_as_given, "TEMPLATE"),
        MANY,
        "With --out-dir: the outputs' names, without the suffix, such as '{parent}_{stem}' or "
        "'{series}_{description}'.",
    )
    files_from = Option(
        FILE._replace(metavar="LIST"),
        MANY,
        "With --out-dir: a text file with an input on each line, or - for standard input.",
    )
    recursive = Option(
        SWITCH,
        MANY,
        "With --out-dir: take every image under a folder, and mirror its tree.",
        False,
        "-R --recursive",
    )
    skip_existing = Option(SWITCH, MANY, "With --out-dir: leave finished outputs alone.", False)
