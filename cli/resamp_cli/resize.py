"""``resamp resize``."""

from typing import Any

import resamp
from resamp_cli import options
from resamp_cli.files_in_out import flags_for, run_job


@options.command(
    "resize",
    "resamp resize photo.jpg small.jpg --size 640x",
    "resamp resize photo.png input.npy --size 256x256 --fit outside --extent 224x224 \\",
    "    --like torchvision --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --to-layout CYX",
    "resamp resize brain.nii.gz iso.nii.gz --spacing 1 --mode cubic",
    "resamp resize tilted_dicom/ ct.nii.gz --spacing 1 --upright --crop-to nonzero --margin 10mm",
    "resamp resize *.jpg --out-dir small --size 224x224",
)
@options.path(
    "--config",
    "FILE",
    "Prepare pictures as a Hugging Face preprocessor_config.json or a timm config.json says. "
    "Other flags replace its settings.",
    section="Size",
)
@flags_for("resize")
def command(config: str | None, **flags: Any) -> None:
    """Resize a picture or a volume, as ONNX Resize does.

    Give one of --size, --scale, --spacing, --bin and --shape. Only the spatial axes change unless
    you name others. The type and the metadata are kept, and spacing and origin follow the pixels.
    """
    if config is not None:
        flags = resamp.Recipe.from_config(config).keywords | options.drop_unset(flags)
    run_job("resize", "resizing", flags)
