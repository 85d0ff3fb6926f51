"""The allowed values of each keyword. This module imports no NumPy, since ``--help`` lists them."""

from resamp.core.filters import MODES, SAMPLING_MODES

COORDINATE_MODES = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
)
NEAREST_MODES = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
# From each value of ``fit`` to ONNX's keep_aspect_ratio_policy.
POLICY_BY_FIT = {"stretch": "stretch", "inside": "not_larger", "outside": "not_smaller"}
ASPECT_POLICIES = tuple(POLICY_BY_FIT.values())
COLORS = ("rgb", "bgr", "gray", "index")
ANCHORS = (
    *("center", "top", "bottom", "left", "right"),
    *("top-left", "top-right", "bottom-left", "bottom-right"),
)
ROUNDINGS = ("floor", "nearest", "ceil")
PADDING_MODES = ("zeros", "border", "reflection")
# From a library's name to its module in ``presets``, and the name of the preset in that module.
LIBRARIES = {
    "pillow": ("pillow", "PRESET"),
    "pillow12": ("pillow", "PRESET_12"),
    "opencv": ("opencv", "PRESET"),
    "torch": ("torch", "PRESET"),
    "onnxruntime": ("onnxruntime", "PRESET"),
    "onnx": ("rules", "ONNX"),
}
# The same table for libraries that prepare a model's input, using one of those above or SciPy.
PREPROCESSING_LIBRARIES = {
    name: (name, "PRESET") for name in ("torchvision", "transformers", "ultralytics", "nnunet")
}
# Which axes a pyramid halves: all spatial ones, only x and y, or z too once voxels are near cubic.
PYRAMID_KINDS = ("all", "xy", "iso")
ZARR_VERSIONS = ("0.5", "0.4")
# The runtimes whose behaviour a model's run can follow.
RUNTIMES = ("onnx", "onnxruntime")
DTYPE_NAMES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "float32", "float64"),
)

CHOICES = {
    "mode": MODES,
    "warp_mode": SAMPLING_MODES,
    "coord": COORDINATE_MODES,
    "nearest_mode": NEAREST_MODES,
    "fit": tuple(POLICY_BY_FIT),
    "padding": PADDING_MODES,
    "color": COLORS,
    "anchor": ANCHORS,
    "round": ROUNDINGS,
    "like": (*LIBRARIES, *PREPROCESSING_LIBRARIES),
    "model_like": RUNTIMES,
    "dtype": DTYPE_NAMES,
}
