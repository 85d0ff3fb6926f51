"""``resamp.OPTIONS``: the declared options of each public function or method, by its name."""

from resamp.options.files import BatchOptions, InputOptions, OutputOptions
from resamp.options.operations import ClipOptions, ConvertOptions, ResizeOptions, WarpOptions
from resamp.options.viewing import ViewOptions

OPTIONS = {
    "resize": ResizeOptions.declared,
    "convert": ConvertOptions.declared,
    "warp": WarpOptions.declared,
    "clip": ClipOptions.declared,
    "view": ViewOptions.declared,
    "open": InputOptions.declared,
    "write": OutputOptions.declared,
    "batch": BatchOptions.declared,
}
