"""The declarations by the function or method that takes them: ``resamp.OPTIONS``."""

from resamp.options.files import BatchOptions, InputOptions, OutputOptions
from resamp.options.operations import ClipOptions, ConvertOptions, ResizeOptions, WarpOptions

OPTIONS = {
    "resize": ResizeOptions.declared,
    "convert": ConvertOptions.declared,
    "warp": WarpOptions.declared,
    "clip": ClipOptions.declared,
    "open": InputOptions.declared,
    "write": OutputOptions.declared,
    "batch": BatchOptions.declared,
}
