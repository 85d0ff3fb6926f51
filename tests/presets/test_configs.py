"""``Recipe.from_config`` beside the libraries whose files it reads."""

import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest

import resamp
from graph.building import EXAMPLES, refusal, resamp_command
from versions import has

PHOTO = PIL.Image.open(EXAMPLES / "photo.png").convert("RGB")
PICTURES = [PHOTO, PHOTO.crop((5, 9, 206, 500)), PHOTO.crop((0, 0, 150, 97))]
PROCESSORS = (
    *("Beit", "Bit", "Blip", "CLIP", "ConditionalDetr", "ConvNext", "DeformableDetr", "DeiT"),
    *("Detr", "MobileNetV2", "Segformer", "Siglip", "ViT"),
)
TIMM = {"input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 0.95}


def assert_same_values(prepare, reference):
    if not has("pillow", "13"):
        pytest.skip("an earlier Pillow makes its passes in another order")
    level = np.max(1 / 255 / np.array(prepare.keywords.get("std", 1 / 255)))
    for picture in PICTURES:
        ours, theirs = prepare(picture).astype(float), np.asarray(reference(picture), float)
        assert ours.shape == theirs.shape, prepare
        assert np.abs(ours - theirs).max() < level / 100, prepare


def in_transformers(name, config):
    transformers = pytest.importorskip("transformers")
    processor = getattr(transformers, f"{name}ImageProcessorPil").from_dict(dict(config))
    return lambda picture: processor(picture, return_tensors="np")["pixel_values"][0]


def random_settings(rng, name):
    side, other = (int(n) for n in rng.integers(40, 90, 2))
    sizes = [side, *[{"shortest_edge": side}] * ("Detr" not in name)]
    if name != "ConvNext":
        sizes += [{"height": side, "width": other}, {"shortest_edge": side, "longest_edge": 100}]
    options = {
        "resample": rng.integers(4).item(),
        "do_rescale": False,
        "rescale_factor": 1 / 127.5,
        "do_normalize": False,
        "image_mean": rng.random(3).tolist(),
        "image_std": 0.3,
    }
    if name == "ConvNext":
        options["crop_pct"] = 0.9
    elif "Detr" in name:
        options |= {"pad_size": {"height": 450, "width": 460}, "max_size": 120}
    chosen = {key: value for key, value in options.items() if rng.random() < 0.4}
    if not name.endswith(("ConvNext", "Detr", "Segformer")):
        chosen |= {"do_center_crop": bool(rng.integers(2)), "crop_size": other}
    return {"size": sizes[rng.integers(len(sizes))], **chosen}


@pytest.mark.parametrize("name", PROCESSORS)
def test_defaults_and_random_settings_of_each_processor(name):
    rng = np.random.default_rng(list(name.encode()))
    for settings in [{}, {"size": 50}, *(random_settings(rng, name) for _ in range(12))]:
        config = {"image_processor_type": f"{name}ImageProcessor", **settings}
        assert_same_values(resamp.Recipe.from_config(config), in_transformers(name, config))


def downloaded(model, name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(model, name, etag_timeout=5)
    except Exception as error:  # its HTTP client's errors pass through it
        pytest.skip(f"{model} cannot be downloaded: {type(error).__name__}")


@pytest.mark.parametrize(
    "model, name",
    [
        ("microsoft/resnet-50", "ConvNext"),
        ("google/vit-base-patch16-224", "ViT"),
        ("facebook/dinov2-small", "Bit"),
        ("facebook/detr-resnet-50", "Detr"),
    ],
)
def test_published_models(model, name):
    path = downloaded(model, "preprocessor_config.json")
    reference = in_transformers(name, json.loads(Path(path).read_bytes()))
    assert_same_values(resamp.Recipe.from_config(path), reference)


def as_timm_resnet18(picture):
    """timm imports torchvision, which has no build for the tests' torch: these are its steps."""
    sides = [235 * side // min(picture.size) for side in picture.size]
    left, top = (round((side - 224) / 2) for side in sides)
    cut = picture.resize(sides, PIL.Image.BICUBIC).crop((left, top, left + 224, top + 224))
    return ((np.array(cut) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(
        2, 0, 1
    )


def test_timms_published_resnet():
    path = downloaded("timm/resnet18.a1_in1k", "config.json")
    assert_same_values(resamp.Recipe.from_config(path), as_timm_resnet18)


def test_the_command_takes_a_folder_and_flags_replace_its_settings(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"pretrained_cfg": TIMM}), "utf-8-sig")
    assert_same_values(prepare := resamp.Recipe.from_config(tmp_path), as_timm_resnet18)
    words = "resize", EXAMPLES / "photo.png", (out := tmp_path / "x.npy"), "--config", tmp_path
    assert resamp_command(*words).exit_code == 0
    np.testing.assert_array_equal(np.load(out), prepare(PHOTO))
    assert resamp_command(*words, "--extent", "100x50", "--force").exit_code == 0
    assert np.load(out).shape == (3, 50, 100)
    (tmp_path / "config.json").write_text("<html>")
    assert "is not JSON" in refusal(*words, "--force")


def test_a_file_that_names_no_processor_takes_its_models(tmp_path):
    (tmp_path / "preprocessor_config.json").write_text('{"size": 64.0, "resample": 3.0}')
    (tmp_path / "config.json").write_text('{"model_type": "convnext"}')
    assert resamp.Recipe.from_config(tmp_path).keywords["size"] == (73, 73)
    with pytest.raises(resamp.ResampError, match="name the preprocessor_config"):
        resamp.Recipe.from_config(tmp_path / "config.json")


@pytest.mark.parametrize(
    "config, named",
    [
        ({"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({"do_flip_channel_order": True}, "do_flip_channel_order"),
        ({"size_divisor": 32}, "size_divisor"),
        ({"crop_pct": 0.9}, "crop_pct"),
        ({"do_pad": True}, "do_pad"),
        ({"do_resize": "never"}, "do_resize"),
        ({"resample": 5}, "resample"),
        ({"size": {"max_height": 9, "max_width": 9}}, "max_height"),
        ({"size": {"longest_edge": 9}}, "longest_edge"),
        ({"size": "large"}, "size"),
        ({"rescale_factor": 0}, "rescale_factor"),
        (TIMM | {"crop_mode": "border"}, "crop_mode"),
        (TIMM | {"interpolation": "hamming"}, "interpolation"),
        (TIMM | {"input_size": [3, 192, 256]}, "input_size"),
    ],
)
def test_a_setting_without_an_equivalent_is_refused_by_name(config, named):
    with pytest.raises(resamp.ResampError, match=named):
        resamp.Recipe.from_config(config)
