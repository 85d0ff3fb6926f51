"""The values that each keyword can take. It imports no NumPy, since ``--help`` lists them."""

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
# What ``fit`` calls each keep_aspect_ratio_policy.
FITS = {"stretch": "stretch", "inside": "not_larger", "outside": "not_smaller"}
POLICIES = tuple(FITS.values())
COLORS = ("rgb", "bgr", "gray", "index")
ANCHORS = (
    *("center", "top", "bottom", "left", "right"),
    *("top-left", "top-right", "bottom-left", "bottom-right"),
)
ROUNDINGS = ("floor", "nearest", "ceil")
PADDING_MODES = ("zeros", "border", "reflection")
# A library's name -> the module in ``presets`` and the name of its preset there.
LIBRARIES = {
    "pillow": ("pillow", "PRESET"),
    "pillow12": ("pillow", "PRESET_12"),
    "opencv": ("opencv", "PRESET"),
    "torch": ("torch", "PRESET"),
    "onnxruntime": ("onnxruntime", "PRESET"),
    "onnx": ("rules", "ONNX"),
}
# The same, for the libraries that prepare a model's input with one of those, or with SciPy.
PIPELINES = {
    name: (name, "PRESET") for name in ("torchvision", "transformers", "ultralytics", "nnunet")
}
PYRAMID_KINDS = ("all", "xy", "iso")
ZARR_VERSIONS = ("0.5", "0.4")
RUNTIMES = ("onnx", "onnxruntime")
TYPES = (
    *("uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64"),
    *("float16", "float32", "float64"),
)

CHOICES = {
    "mode": MODES,
    "warp_mode": SAMPLING_MODES,
    "coord": COORDINATE_MODES,
    "nearest_mode": NEAREST_MODES,
    "fit": tuple(FITS),
    "padding": PADDING_MODES,
    "color": COLORS,
    "anchor": ANCHORS,
    "round": ROUNDINGS,
    "like": (*LIBRARIES, *PIPELINES),
    "model_like": RUNTIMES,
    "dtype": TYPES,
}
