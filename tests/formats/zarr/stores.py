"""OME-Zarr stores as other programs write them, made with zarr alone."""

from pathlib import Path

import numpy as np
import pytest

from pipeline.support import noise

zarr = pytest.importorskip("zarr")

KINDS = {"t": "time", "c": "channel"}
TABLE = {
    "colors": [{"label-value": 7, "rgba": [255, 0, 0, 255]}],
    "properties": [{"label-value": 7, "class": "mitotic"}],
}
FIELDS = ["A/1/0", "A/1/1", "B/3/0"]
XML = """<?xml version="1.0" encoding="UTF-8"?>
<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{}</OME>"""
XML_IMAGE = """<Image ID="Image:{k}" Name="{name}">
<Pixels ID="Pixels:{k}" DimensionOrder="XYZCT" Type="uint16" SizeT="1" SizeC="2" SizeZ="6"
 SizeY="{height}" SizeX="32" PhysicalSizeX="500" PhysicalSizeXUnit="nm">
<Channel ID="Channel:{k}:0" Name="DAPI"/><Channel ID="Channel:{k}:1" Name="GFP"/><MetadataOnly/>
<Plane TheZ="5" TheT="0" TheC="0" DeltaT="1"/></Pixels></Image>"""


def group(path, version, **attrs):
    own = attrs if version == "0.4" or not attrs else {"ome": {"version": version, **attrs}}
    return zarr.create_group(path, zarr_format=2 if version == "0.4" else 3, attributes=own)


def image(path, levels, axes="czyx", version="0.4", steps=(2, 0.5, 0.5), name="image", **attrs):
    """``levels`` are its arrays, each of which has twice the step along x and y of the last."""
    datasets = []
    for k in range(len(levels)):
        scale = {"z": steps[0], "y": steps[1] * 2**k, "x": steps[2] * 2**k}
        transform = {"type": "scale", "scale": [float(scale.get(axis, 1)) for axis in axes]}
        datasets.append({"path": f"s{k}", "coordinateTransformations": [transform]})
    described = [
        {"name": axis, "type": KINDS.get(axis, "space")}
        | ({} if axis in KINDS else {"unit": "micrometer"})
        for axis in axes
    ]
    multiscale = {"name": name, "axes": described, "datasets": datasets}
    multiscale |= {"version": version} if version == "0.4" else {}
    root = group(path, version, multiscales=[multiscale], **attrs)
    for k, values in enumerate(levels):
        names = None if version == "0.4" else list(axes)
        root.create_array(f"s{k}", data=values, dimension_names=names)


def blobs(shape, seed=0):
    codes = np.random.default_rng(seed).choice([0, 7, 300, 70000], [-(-n // 3) for n in shape])
    return codes[np.ix_(*(np.arange(n) // 3 for n in shape))].astype("uint32")


def labelled(path, version="0.4", shape=(2, 6, 24, 32), seed=0, name="image"):
    """An image of two named channels, with labels that have no channel axis."""
    x, window = noise(shape, seed=seed), {"min": 0, "max": 65535, "start": 0, "end": 65535}
    channels = [{"label": c, "color": "FFFFFF", "window": window} for c in ("DAPI", "GFP")]
    image(path, [x, x[..., ::2, ::2]], version=version, name=name, omero={"channels": channels})
    add_labels(path, blobs(shape[1:], seed), version=version)
    return Path(path)


def add_labels(path, codes, axes="zyx", version="0.4", **keywords):
    group(f"{path}/labels", version, labels=["nuclei"])
    table = {"image-label": TABLE | {"version": version}}
    image(f"{path}/labels/nuclei", [codes], axes, version, **table, **keywords)


def plate(path, version="0.4"):
    wells = [{"path": "A/1", "rowIndex": 0, "columnIndex": 0}]
    wells += [{"path": "B/3", "rowIndex": 1, "columnIndex": 1}]
    layout = {"rows": [{"name": "A"}, {"name": "B"}], "columns": [{"name": "1"}, {"name": "3"}]}
    group(path, version, plate={"version": version, "name": "screen", "wells": wells, **layout})
    for well in ("A/1", "B/3"):
        group(f"{path}/{well[0]}", version)
        fields = [{"path": field[4:]} for field in FIELDS if field.startswith(well)]
        group(f"{path}/{well}", version, well={"version": version, "images": fields})
    for k, field in enumerate(FIELDS):
        labelled(f"{path}/{field}", version, seed=k, name=f"field {k}")
    return Path(path)


def collection(path, version="0.4"):
    """As bioformats2raw's: two images of unlike size, whose names only the OME-XML has."""
    group(path, version, **{"bioformats2raw.layout": 3})
    group(f"{path}/OME", version, series=["0", "1"])
    described = []
    for k, (name, height) in enumerate([("left &amp; up", 24), ("right", 16)]):
        labelled(f"{path}/{k}", version, (2, 6, height, 32), seed=k)
        described.append(XML_IMAGE.format(k=k, name=name, height=height))
    Path(path, "OME/METADATA.ome.xml").write_text(XML.format("".join(described)))
    return Path(path)


def attributes(path):
    attrs = dict(zarr.open_group(path, mode="r").attrs)
    return attrs.get("ome", attrs)


def validate(path, model, version="0.5"):
    models = pytest.importorskip(f"ome_zarr_models.v{version.replace('.', '')}")
    return getattr(models, model).from_zarr(zarr.open_group(path, mode="r"))
