"""Small files in the microscopes' formats. Only the CZI is written by its maker's library."""

import itertools
import struct
import zlib

import h5py
import numpy as np
import pytest


def zeiss():
    return pytest.importorskip("pylibCZIrw.czi")


def write_czi(path, scenes, compression=None, names=None):
    """Each scene is (x, y, values as TCZYXS)."""
    with zeiss().create_czi(path, exist_ok=True, compression_options=compression) as file:
        for scene, (x, y, values) in enumerate(scenes):
            for t, c, z in np.ndindex(values.shape[:3]):
                plane = np.ascontiguousarray(values[t, c, z, ..., ::-1])
                file.write(plane, (x, y), {"T": t, "C": c, "Z": z}, scene=scene)
        file.write_metadata(channel_names=names, scale_x=2e-7, scale_y=3e-7, scale_z=1.5e-6)


def write_imaris(path, values, levels=1, **storage):
    """From TCZYX, with voxels of 0.5 × 0.25 × 2 µm from the corner (10, 20, 30)."""

    def note(node, **fields):
        for key, value in fields.items():
            node.attrs[key] = np.frombuffer(str(value).encode(), "S1")

    with h5py.File(path, "w") as file:
        info = file.create_group("DataSetInfo")
        note(image := info.create_group("Image"), Unit="um")
        for k, (low, step) in enumerate([(10, 0.5), (20, 0.25), (30, 2)]):
            note(image, **{f"ExtMin{k}": low, f"ExtMax{k}": low + step * values.shape[4 - k]})
        clock = {f"TimePoint{t + 1}": f"2024-02-03 23:59:{50 + 2.5 * t:06.3f}" for t in range(3)}
        note(info.create_group("TimeInfo"), **clock)
        for c in range(values.shape[1]):
            node = info.create_group(f"Channel {c}")
            note(node, Name=f"Färbung {c}", Color=f"1.000 {c:.3f} 0.000", ColorRange="3.0 200.0")
        for level in range(levels):
            for t, c in np.ndindex(values.shape[:2]):
                node = file.create_group(
                    f"DataSet/ResolutionLevel {level}/TimePoint {t}/Channel {c}"
                )
                note(
                    node,
                    **{f"ImageSize{a}": n for a, n in zip("ZYX", values.shape[2:], strict=True)},
                )
                padded = np.pad(values[t, c], [(0, -n % 8) for n in values.shape[2:]])
                node.create_dataset("Data", data=padded, chunks=(4, 8, 8), **storage)
            values = values[..., :-1:2, :-1:2]


def write_lif(path, values, axes, tags=(0,), padding=0, settings=""):
    """One image. Its steps are 0.5 µm in x and y, −2 µm in z and 3 s in time."""
    stored = np.pad(values, [(0, padding * (axis == "X")) for axis in axes])
    strides = dict(zip(axes, stored.strides, strict=True))
    kinds = {"X": (1, 5e-7, "m"), "Y": (2, 5e-7, "m"), "Z": (3, -2e-6, "m"), "T": (4, 3, "s")}
    dimensions = "".join(
        f'<DimensionDescription DimID="{kinds[a][0]}" NumberOfElements="{n}" Origin="0" BitInc="0" '
        f'Length="{kinds[a][1] * (n - 1)}" Unit="{kinds[a][2]}" BytesInc="{strides[a]}"/>'
        for a, n in zip(axes, values.shape, strict=True)
        if a in kinds
    )
    channels = "".join(
        f'<ChannelDescription DataType="0" ChannelTag="{tag}" Resolution="{8 * values.itemsize}" '
        f'NameOfMeasuredQuantity="" Min="0" Max="1" Unit="" LUTName="Cyan" IsLUTInverted="0" '
        f'BytesInc="{k * strides.get("C", values.itemsize)}" BitInc="0"/>'
        for k, tag in enumerate(tags)
    )
    xml = (
        '<LMSDataContainerHeader Version="2"><Element Name="project"><Children><Element Name="one">'
        f"<Data><Image><ImageDescription><Channels>{channels}</Channels><Dimensions>{dimensions}"
        f'</Dimensions></ImageDescription><Attachment Name="HardwareSetting">{settings}'
        f'</Attachment></Image></Data><Memory Size="{stored.nbytes}" MemoryBlockID="B"/>'
        "</Element></Children></Element></LMSDataContainerHeader>"
    )
    with open(path, "wb") as file:
        file.write(
            struct.pack("<IIBI", 0x70, 5 + 2 * len(xml), 42, len(xml)) + xml.encode("utf-16le")
        )
        file.write(struct.pack("<IIBQBI", 0x70, 16, 42, stored.nbytes, 42, 1) + b"B\0")
        file.write(stored.tobytes())


def _variant(name, value):
    """Nikon's tagged values."""
    label = (name + "\0").encode("utf-16le")
    if isinstance(value, dict):
        items = b"".join(itertools.starmap(_variant, value.items()))
        size = struct.pack("<IQ", len(value), 14 + len(label) + len(items))
        return bytes([11, len(name) + 1]) + label + size + items + bytes(8 * len(value))
    if isinstance(value, str):
        return bytes([8, len(name) + 1]) + label + (value + "\0").encode("utf-16le")
    code, layout = {bool: (1, "<B"), int: (3, "<I"), float: (6, "<d")}[type(value)]
    return bytes([code, len(name) + 1]) + label + struct.pack(layout, value)


def write_nd2(path, values, is_packed=False, frames=None, stack=()):
    """From time, position, z, y, x, channel and sample, with voxels of 0.2 × 0.2 × 1.5 µm."""
    times, places, depth, height, width, channels, samples = values.shape
    stored = values[..., ::-1].reshape(-1, height, width * channels * samples)[:frames]
    points = {f"i{k:010}": {"dPosX": 1.0 * k, "dPosName": f"well {k}"} for k in range(places)}
    period = {"uiCount": times, "dStart": 0.0, "dPeriod": 4000.0, "dDuration": 0.0}
    loop = {}
    slices = {"uiCount": depth, "dZStep": 1.5, **dict(stack)}
    for kind, facts in (4, slices), (2, {"Points": points}), (1, period):
        loop = {"eType": kind, "uLoopPars": facts} | (
            {"ppNextLevelEx": {"i0": loop}} if loop else {}
        )
    probe = {"pFluorescentProbe": {"m_sName": ""}}
    planes = {
        f"a{k}": {"sDescription": f"dye {k}", "uiColor": 0x0080FF, "uiCompCount": samples} | probe
        for k in range(channels)
    }
    bits = dict.fromkeys(("uiBpcInMemory", "uiBpcSignificant"), 8 * values.itemsize)
    attributes = bits | {"uiWidth": width, "uiHeight": height, "uiWidthBytes": stored.strides[1]}
    attributes |= {"uiComp": channels * samples, "uiSequenceCount": len(stored)}
    picture = {"bCalibrated": True, "dCalibration": 0.2}
    picture["sPicturePlanes"] = {"uiCount": channels, "sPlaneNew": planes}
    pack = zlib.compress if is_packed else bytes
    chunks = {
        "ImageAttributesLV": _variant(
            "SLxImageAttributes", attributes | {"eCompression": 2 - 2 * is_packed}
        ),
        "ImageMetadataSeqLV|0": _variant("SLxPictureMetadata", picture),
        "ImageMetadataLV": _variant("SLxExperiment", loop),
        "CustomData|AcqTimesCache": (np.arange(len(stored)) // (places * depth) * 4000.0).tobytes(),
        **{f"ImageDataSeq|{k}": bytes(8) + pack(frame.tobytes()) for k, frame in enumerate(stored)},
    }

    def chunk(name, content, room=4072):
        return (
            struct.pack("<IIQ", 0xABECEDA, room, len(content)) + name.ljust(room, b"\0") + content
        )

    content, table = chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", b"Ver3.0".ljust(64, b"\0"), 32), b""
    for name, data in chunks.items():
        table += f"{name}!".encode() + struct.pack("<QQ", len(content), len(data))
        content += chunk(f"{name}!".encode(), data)
    table += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", len(content))
    with open(path, "wb") as file:
        file.write(content + chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", table, 32))
