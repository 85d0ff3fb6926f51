"""``resamp gridsample``."""

from typing import Any

from resamp_cli import options
from resamp_cli.files_in_out import flags_for, run_job


@options.command(
    "gridsample",
    "resamp gridsample photo.png turned.png --theta rotate.txt --padding border",
    "resamp gridsample photo.png tilted.png --rotate 30 --expand",
    "resamp gridsample cells.ome.tif upright.ome.tif --deskew 31.8",
    "resamp gridsample brain.nii.gz out.nii -r reference.nii.gz -t warp.nii.gz -t affine.mat",
    "resamp gridsample scores.nii.gz seg.nii.gz -r original.nii.gz --argmax",
    "resamp gridsample reference.nii.gz back.nii.gz -r brain.nii.gz -t '[affine.mat,1]'",
)
@flags_for("warp")
def command(**flags: Any) -> None:
    """Warp a picture or a volume.

    --grid, --flow and --theta follow ONNX GridSample. -r works in physical space by ITK's rules,
    as antsApplyTransforms does; without -t, the headers alone align the two images. --rotate
    and --deskew go by the voxel size, and --matrix by pixels; the three may be given together.
    """
    run_job("warp", "warping", flags)
