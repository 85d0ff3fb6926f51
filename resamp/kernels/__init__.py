"""The Numba source of the kernels.

A kernel is written as a factory: given the target CPU and a few options, it returns a function
marked with ``@entry``. Kernels work on raw pointers and on tables that a plan has checked, and know
nothing of ONNX's attributes.

Only ``compiler.cpu``, ``compiler.requests`` and the modules of records are needed to run a kernel.
The others import Numba or LLVM, so they are imported only to compile one.
"""

import functools
import os


@functools.cache
def module_paths() -> dict[str, str]:
    """The source file of each module in this package, by the module's full name."""
    paths = {}
    for folder, _, names in sorted(os.walk(os.path.dirname(__file__))):
        package = __name__ + folder.removeprefix(os.path.dirname(__file__)).replace(os.sep, ".")
        for name in sorted(names):
            if name.endswith(".py") and name != "__init__.py":
                paths[f"{package}.{name.removesuffix('.py')}"] = os.path.join(folder, name)
    return paths
