"""Reading a model's preprocessing config, Hugging Face's or timm's, as a Recipe's keywords.

Each of transformers' processors reads the same keys in its own way and has its own defaults. So
only those listed here are read, and the tests compare each with that library.
"""

import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from resamp.core.arguments import check_flag, check_whole_number
from resamp.core.errors import ResampError
from resamp.core.fractions import check_real_number

# A parsed config, or the keywords that are made from it.
Config = dict[str, Any]

_ALL_HALF = (0.5, 0.5, 0.5)
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
# Our modes, by Pillow's numbers for its filters, and by timm's names.
_FILTERS = {0: "nearest", 1: "lanczos", 2: "linear", 3: "cubic"}
_TIMM_FILTERS = {"nearest": "nearest", "lanczos": "lanczos", "bilinear": "linear"}
_TIMM_FILTERS |= {"bicubic": "cubic"}
_TIMM_CROP_FRACTION = 0.875  # the default ``crop_pct``: the crop's side over the resized side

# The keys that every processor reads, and their defaults.
_COMMON: Config = {
    "do_resize": True,
    "size": 224,
    "default_to_square": True,
    "resample": 2,
    "do_center_crop": False,
    "crop_size": None,
    "do_rescale": True,
    "rescale_factor": 1 / 255,
    "do_normalize": True,
    "image_mean": _ALL_HALF,
    "image_std": _ALL_HALF,
}
_SHORT_SIDE_AND_CROP = {"default_to_square": False, "do_center_crop": True, "crop_size": 224}
_CLIP = {**_SHORT_SIDE_AND_CROP, **_OPENAI, "resample": 3}
_DETR = {
    **_IMAGENET,
    "size": {"shortest_edge": 800, "longest_edge": 1333},
    "default_to_square": False,
    "max_size": 1333,
    "do_pad": True,
    "pad_size": None,
}
# Each processor's own defaults. A key that is new here is one that only this processor reads.
_PROCESSORS: dict[str, Config] = {
    "Beit": {"resample": 3, "crop_size": 224},
    "Bit": _CLIP,
    "Blip": {**_OPENAI, "size": 384, "resample": 3},
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": {"size": 384, "default_to_square": False, "resample": 3, "crop_pct": 0.875},
    "DeformableDetr": _DETR,
    "DeiT": {"size": 256, "resample": 3, "do_center_crop": True, "crop_size": 224},
    "Detr": _DETR,
    "MobileNetV2": {**_SHORT_SIDE_AND_CROP, "size": 256},
    "Segformer": {**_IMAGENET, "size": 512},
    "Siglip": {"size": (224, 224), "default_to_square": False, "resample": 3},
    "ViT": {},
}
# The processors whose names end with these have no centre crop.
_NEVER_CROP = ("Detr", "Segformer")
# From this size on, ConvNext's processor stretches a picture, and crops nothing.
_CONVNEXT_STRETCH_SIZE = 384
# The keys that are ignored. They say nothing of a picture's values, which are always taken as RGB.
_IGNORED_KEYS = (
    *("image_processor_type", "feature_extractor_type", "processor_class", "_processor_class"),
    *("_valid_processor_keys", "device", "disable_grouping", "return_tensors", "do_convert_rgb"),
    *("format", "do_convert_annotations", "do_reduce_labels", "reduce_labels"),
)


def config_keywords(config: str | os.PathLike[str] | Mapping[str, Any]) -> Config:
    """Translate a preprocessing config into the keywords of a Recipe.

    ``config`` is the file, the model's folder, or the file's parsed contents.
    """
    if isinstance(config, Mapping):
        name, settings, model_type = "the config", dict(config), None
    else:
        path = _find_config_file(Path(config))
        name, settings = str(path), _read_json(path)
        model = path.with_name("config.json")
        model_type = _read_json(model).get("model_type") if model.is_file() else None
    settings = settings.get("pretrained_cfg") or settings.get("image_processor") or settings
    try:
        if "input_size" in settings:
            return _from_timm(settings)
        return _from_transformers(settings, model_type)
    except ResampError as error:
        raise ResampError(f"{name}: {error}") from None


def _find_config_file(path: Path) -> Path:
    """Find the config file in a model's folder. Any other path is taken as the file itself."""
    if not path.is_dir():
        return path
    preprocessor = path / "preprocessor_config.json"
    return preprocessor if preprocessor.is_file() else path / "config.json"


def _read_json(path: Path) -> Config:
    try:
        settings = json.loads(path.read_bytes(), parse_float=_parse_json_float)
    except OSError as error:
        raise ResampError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ResampError(f"{path} is not JSON ({error}): download it again") from None
    if not isinstance(settings, dict):
        raise ResampError(f"{path} holds no settings: name a preprocessor_config.json")
    return settings


def _parse_json_float(text: str) -> float:
    """Parse a JSON float, as an int if whole. JSON has one number type, so 224.0 is a size."""
    return int(number) if (number := float(text)).is_integer() else number


def _unsupported_error(key: str, value: Any) -> ResampError:
    return ResampError(f"{key}={value!r} has no equivalent here: give the steps yourself")


def _from_timm(given: Mapping[str, Any]) -> Config:
    """Translate timm's evaluation transform, at the size that the model was trained on."""
    shape, interpolation = given["input_size"], given.get("interpolation") or "bicubic"
    if not isinstance(shape, list | tuple) or len(shape) != 3 or shape[0] not in (1, 3):
        raise _unsupported_error("input_size", shape)
    extent = tuple(check_whole_number("input_size", side) for side in shape[:0:-1])
    crop_mode = given.get("crop_mode") or "center"
    if crop_mode not in ("center", "squash"):
        raise _unsupported_error("crop_mode", crop_mode)
    if crop_mode == "center" and extent[0] != extent[1]:
        raise _unsupported_error("input_size", shape)
    if str(interpolation) not in _TIMM_FILTERS:
        raise _unsupported_error("interpolation", interpolation)
    if given.get("crop_border_pixels"):
        raise _unsupported_error("crop_border_pixels", given["crop_border_pixels"])
    crop_fraction = _read_positive("crop_pct", given.get("crop_pct") or _TIMM_CROP_FRACTION)
    return {
        "size": tuple(math.floor(side / crop_fraction) for side in extent),
        **({"fit": "outside"} if crop_mode == "center" else {}),
        "mode": _TIMM_FILTERS[interpolation],
        "like": "torchvision",
        "color": "rgb" if shape[0] == 3 else "gray",
        "extent": extent,
        "mean": _read_numbers("mean", given.get("mean") or _IMAGENET["image_mean"]),
        "std": _read_numbers("std", given.get("std") or _IMAGENET["image_std"]),
        "to_layout": "CYX",
    }


def _from_transformers(given: Mapping[str, Any], model_type: str | None) -> Config:
    """Translate the config of one of transformers' image processors."""
    if "model_type" in given or not given:
        raise ResampError("it describes no preparation: name the preprocessor_config.json")
    processor = _find_processor(given, model_type)
    settings = _COMMON | _PROCESSORS[processor]
    for key, value in given.items():
        is_default_layout = (key, value) == ("data_format", "channels_first")
        is_off = value is None or value is False or is_default_layout
        if key in settings and value is not None:
            settings[key] = check_flag(key, value) if isinstance(settings[key], bool) else value
        elif not (key in _IGNORED_KEYS or is_off):
            raise _unsupported_error(key, value)

    keywords: Config = {"like": "transformers", "color": "rgb", "to_layout": "CYX"}
    keywords |= _resize_keywords(settings) if settings["do_resize"] else {"scale": 1}
    if settings["do_center_crop"]:
        if "extent" in keywords or processor.endswith(_NEVER_CROP):
            raise _unsupported_error("do_center_crop", True)
        keywords["extent"] = _read_width_and_height("crop_size", settings["crop_size"])
    if settings["do_rescale"] or settings["do_normalize"]:
        keywords |= _normalise_keywords(settings)
    if settings.get("do_pad") and settings["pad_size"]:
        extent = _read_width_and_height("pad_size", settings["pad_size"])
        fill = "mean" if "mean" in keywords else 0  # It pads the normalised values with 0.
        keywords |= {"extent": extent, "anchor": "top-left", "fill": fill}
    return keywords


def _find_processor(given: Mapping[str, Any], model_type: str | None) -> str:
    """Find which of ``_PROCESSORS`` a config is for.

    The earliest files name none. Then the model's own config decides, and failing that it is ViT.
    """
    named = given.get("image_processor_type") or given.get("feature_extractor_type")
    named = str(named or model_type or "ViT")
    stem = named.partition("ImageProcessor")[0].removesuffix("FeatureExtractor")
    for name in _PROCESSORS:
        if name.lower() == stem.lower().replace("_", ""):
            return name
    raise ResampError(
        f"the processor {named!r} is not one of {', '.join(_PROCESSORS)}: give the steps yourself"
    )


def _resize_keywords(settings: Config) -> Config:
    """Translate a processor's size and filter into keywords."""
    size, resample = settings["size"], settings["resample"]
    if not isinstance(resample, int) or resample not in _FILTERS:
        raise _unsupported_error("resample", resample)
    mode = {"mode": _FILTERS[resample]}
    if isinstance(size, int) and not settings["default_to_square"]:
        size = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    edges = {key: n for key, n in size.items() if n} if isinstance(size, Mapping) else {}
    if "shortest_edge" not in edges and "crop_pct" not in settings:
        return {"size": _read_width_and_height("size", size), **mode}
    known = {"shortest_edge"} if "crop_pct" in settings else {"shortest_edge", "longest_edge"}
    if "shortest_edge" not in edges or edges.keys() - known:
        raise _unsupported_error("size", size)
    side = check_whole_number("shortest_edge", edges["shortest_edge"])
    if "crop_pct" not in settings:
        longest = {"max_side": edges["longest_edge"]} if "longest_edge" in edges else {}
        return {"size": (side, side), "fit": "outside", **longest, **mode}
    if side >= _CONVNEXT_STRETCH_SIZE:
        return {"size": (side, side), **mode}
    larger = int(side / _read_positive("crop_pct", settings["crop_pct"]))
    return {"size": (larger, larger), "fit": "outside", "extent": (side, side), **mode}


def _read_width_and_height(key: str, size: Any) -> tuple[int, int]:
    """Read a size as (width, height), from one number, a (height, width) pair or a dict."""
    sides = (size, size) if isinstance(size, int) else size
    if isinstance(size, Mapping) and {name for name in size if size[name]} == {"height", "width"}:
        sides = size["height"], size["width"]
    if not isinstance(sides, list | tuple) or len(sides) != 2:
        raise _unsupported_error(key, size)
    return check_whole_number(key, sides[1]), check_whole_number(key, sides[0])


def _normalise_keywords(settings: Config) -> Config:
    """Translate a processor's rescaling and normalisation into ``mean`` and ``std``.

    A Recipe's mean and std are for values from 0 to 1, whatever the processor's factor is.
    """
    factor = settings["rescale_factor"] if settings["do_rescale"] else 1
    white = 255 * _read_positive("rescale_factor", factor)
    mean, std = _read_numbers("image_mean", 0), _read_numbers("image_std", 1)
    if settings["do_normalize"]:
        mean, std = (_read_numbers(key, settings[key]) for key in ("image_mean", "image_std"))
    return {"mean": tuple(n / white for n in mean), "std": tuple(n / white for n in std)}


def _read_numbers(key: str, value: Any) -> tuple[float, ...]:
    """Read one number, or a list of them, as a tuple."""
    return tuple(
        check_real_number(key, n) for n in (value if isinstance(value, list | tuple) else [value])
    )


def _read_positive(key: str, value: Any) -> float:
    if not 0 < (number := check_real_number(key, value)) < math.inf:
        raise ResampError(f"{key} must be above 0, but is {value!r}")
    return number
