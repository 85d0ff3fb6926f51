"""Draws the sample pictures and volumes in this folder: ``python examples/make_samples.py``.

Everything is computed from formulas and seeded noise, and written without resamp. It needs the
libraries of the ``test`` extra.
"""

from __future__ import annotations

import struct
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import tifffile
from PIL import Image

HERE = Path(__file__).resolve().parent
RAS_TO_LPS = np.array([-1.0, -1.0, 1.0])


def blend(under, colour, cover):
    cover = np.clip(cover, 0, 1)[..., None]
    return under * (1 - cover) + np.asarray(colour) * cover


def ridge(x, rng, roughness):
    """A skyline: octaves of linearly interpolated noise."""
    knots = (np.linspace(-1, 3, 8 * 2**octave) for octave in range(7))
    return sum(
        roughness**k * np.interp(x, at, rng.uniform(-1, 1, len(at))) for k, at in enumerate(knots)
    )


def balloon(scene, x, y, centre, radius, colours):
    u, v = (x - centre[0]) / radius, (y - centre[1]) / radius
    half_width = np.where(v < 0.6, np.sqrt(np.clip(1 - v * v, 0, 1)), 0.8 - 0.8 * (v - 0.6))
    across = np.clip(u / np.maximum(half_width, 1e-6), -1, 1)
    gore = ((np.arcsin(across) / np.pi + 0.5) * 13).astype(int) % len(colours)
    shade = 0.62 + 0.3 * np.sqrt(1 - across**2) + 0.14 * across
    envelope = (np.abs(u) < half_width) & (v < 1.3)
    scene = blend(scene, np.array(colours)[gore] * shade[..., None], envelope)
    ropes = (np.abs(np.abs(u) - 0.22 + 0.4 * (v - 1.3)) < 0.012) & (v > 1.3) & (v < 1.55)
    basket = (np.abs(u) < 0.13) & (v > 1.55) & (v < 1.72)
    return blend(scene, (52, 30, 38), ropes | basket)


def above_water(x, y, horizon):
    rng = np.random.default_rng(11)
    stops = [(24, 38, 96), (94, 66, 140), (226, 104, 124), (255, 184, 112), (255, 222, 150)]
    heights = np.linspace(0, horizon, len(stops))
    scene = np.stack([np.interp(y, heights, band) for band in zip(*stops, strict=True)], axis=-1)
    to_sun = np.hypot(x - 1.02, y - 0.43)
    scene = blend(scene, (255, 226, 160), 0.75 * np.exp(-to_sun / 0.13))
    scene = blend(scene, (255, 250, 226), to_sun < 0.055)
    ranges = [
        (0.50, 0.10, (186, 108, 136)),
        (0.56, 0.08, (122, 74, 124)),
        (0.63, 0.06, (62, 46, 94)),
    ]
    for level, height, colour in ranges:
        top = level + height * ridge(x[0], rng, 0.52)
        haze = np.clip((y - top) * 2.2, 0, 0.4)
        scene = blend(scene, blend(np.array(colour), (240, 160, 140), haze), y > top)
    for foot, height in zip(rng.uniform(0, 0.55, 46), rng.uniform(0.5, 1, 46), strict=True):
        down = y - horizon + height * (0.17 - 0.24 * foot)
        scene = blend(scene, (20, 22, 48), np.abs(x - foot) < down * (0.13 + 0.1 * (down * 90 % 1)))
    warm = [(236, 60, 66), (255, 240, 214), (255, 176, 48), (255, 240, 214)]
    scene = balloon(scene, x, y, (0.50, 0.20), 0.115, warm)
    return balloon(scene, x, y, (1.29, 0.19), 0.048, [(24, 172, 180), (255, 244, 224)])


def photo(width=768, height=512, horizon=0.68):
    """Balloons over a lake: smooth gradients, hard edges and fine stripes."""
    y, x = np.mgrid[: 2 * height, : 2 * width] / (2 * height)
    depth = np.maximum(y - horizon, 0)
    ripple = np.sin(26 * np.log(depth + 0.02) * 1.6 + 2 * np.sin(9 * x + 40 * depth))
    mirrored = np.where(depth > 0, horizon - 1.25 * depth + 0.05 * depth * ripple, y)
    scene = above_water(x, np.maximum(mirrored, 0), horizon)
    scene = blend(scene, (22, 40, 88), (depth > 0) * (0.22 + 1.1 * depth))
    pixels = scene.reshape(height, 2, width, 2, 3).mean(axis=(1, 3))
    return Image.fromarray(np.rint(pixels).clip(0, 255).astype(np.uint8))


def ellipsoid(points, centre, radii):
    """Below 1 inside."""
    return np.linalg.norm((points - centre) / radii, axis=-1)


def head(points):
    """A head-like phantom at RAS points in mm: its intensities and its labels."""
    x, y, z = np.moveaxis(points, -1, 0)
    radius = ellipsoid(points, (0, 0, 0), (68, 84, 60))
    folds = 0.055 * np.sin(13 * np.arctan2(y, x) + z / 14) + 0.02 * np.sin(y / 5)
    mirrored = np.stack([np.abs(x), y, z], axis=-1)
    tissues = [
        (radius < 1, 0, 620),
        (radius < 0.93, 0, 90),
        (radius < 0.86, 3, 480),
        ((radius < 0.69 + folds) & (np.abs(x) > 3 - 8 * (np.abs(y) < 30)), 2, 820),
        (ellipsoid(mirrored, (24, -2, -2), (8, 14, 12)) < 1, 12, 590),
        (
            ellipsoid(mirrored - [1, 0, 0] * (y[..., None] / 11) ** 2, (7, 2, 4), (5, 26, 13)) < 1,
            43,
            140,
        ),
    ]
    values, labels = np.zeros(x.shape), np.zeros(x.shape, np.uint8)
    for inside, label, value in tissues:
        values[inside], labels[inside] = value, label
    return values, labels


def rotation(x, y, z):
    """About each axis in turn, in degrees."""
    result = np.eye(3)
    for (i, j), angle in zip([(1, 2), (2, 0), (0, 1)], np.radians([x, y, z]), strict=True):
        turn = np.eye(3)
        turn[i, i] = turn[j, j] = np.cos(angle)
        turn[i, j], turn[j, i] = -np.sin(angle), np.sin(angle)
        result = turn @ result
    return result


def centred_grid(shape, spacing, direction):
    """The affine of a grid around the world's origin, and its points, indexed x, y, z."""
    affine = np.eye(4)
    affine[:3, :3] = direction * spacing
    affine[:3, 3] = -affine[:3, :3] @ ((np.array(shape) - 1) / 2)
    return affine, np.moveaxis(np.indices(shape), 0, -1) @ affine[:3, :3].T + affine[:3, 3]


def softened(draw, points, affine):
    """The mean of eight samples in each voxel, as a scanner mixes tissues at their borders."""
    corners = np.indices((2, 2, 2)).reshape(3, -1).T / 2 - 0.25
    return np.rint(np.mean([draw(points + affine[:3, :3] @ c) for c in corners], axis=0))


def save_nifti(name, data, affine, intent="none", intercept=None):
    image = nibabel.Nifti1Image(data, affine)
    image.set_qform(affine, "scanner")
    image.set_sform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    image.header.set_intent(intent)
    if intercept:
        image.header.set_slope_inter(1, intercept)
    image.to_filename(HERE / name)


def registration():
    """A subject, its labels, a reference, and the ANTs-style warp and affine between the two."""
    matrix = rotation(4, -3, 17) * (0.94, 0.97, 0.95)
    centre, shift = np.array([0.0, 8.0, 0.0]), np.array([7.0, -4.0, 2.0])

    def displacement(lps):
        return 4.5 * np.sin(lps[..., [1, 0, 0]] / (24, 21, 40) + (0.3, 1.2, 0))

    def subject(ras):
        warped = (ras * RAS_TO_LPS - centre - shift) @ np.linalg.inv(matrix).T + centre
        lps = warped
        for _ in range(12):
            lps = warped - displacement(lps)
        return head(lps * RAS_TO_LPS)

    affine, points = centred_grid((72, 80, 40), (2.5, 2.5, 3.5), rotation(8, 0, -6))
    values = softened(lambda at: subject(at)[0], points, affine)
    save_nifti("brain.nii.gz", values.astype(np.int16), affine)
    save_nifti("labels.nii.gz", subject(points)[1], affine)

    affine, points = centred_grid((80, 96, 64), (2, 2, 2), np.eye(3))
    values = softened(lambda at: head(at)[0], points, affine)
    save_nifti("reference.nii.gz", values.astype(np.int16), affine)

    affine, points = centred_grid((22, 26, 18), (8, 8, 8), np.eye(3))
    field = displacement(points * RAS_TO_LPS).astype(np.float32)
    save_nifti("warp.nii.gz", field[:, :, :, None, :], affine, intent="vector")

    # ITK's binary transforms are MATLAB 4 files with two column vectors.
    vectors = {b"AffineTransform_double_3_3\0": [*matrix.ravel(), *shift], b"fixed\0": centre}
    (HERE / "affine.mat").write_bytes(
        b"".join(
            struct.pack("<5i", 0, len(numbers), 1, 0, len(name))
            + name
            + np.array(numbers, "<f8").tobytes()
            for name, numbers in vectors.items()
        )
    )


def chest(points):
    """Hounsfield units of a chest-like phantom."""
    mirrored = np.concatenate([np.abs(points[..., :1]), points[..., 1:]], axis=-1)
    body = ellipsoid(points, (0, 0, 0), (165, 115, 900))
    tissues = [
        (body < 1, -90),
        (body < 0.92, 45),
        (
            (np.abs(body - 0.85) < 0.03) & (np.sin(points[..., 2] / 5 + points[..., 1] / 30) > 0),
            700,
        ),
        (ellipsoid(mirrored, (72, 0, 0), (54, 74, 110)) < 1, -840),
        (ellipsoid(points, (-18, 28, -10), (48, 42, 55)) < 1, 160),
        (ellipsoid(points, (0, -68, 0), (20, 20, 900)) < 1, 520),
        (ellipsoid(points, (80, -20, 8), (9, 9, 9)) < 1, 30),
    ]
    units = np.full(body.shape, -1000.0)
    for inside, value in tissues:
        units[inside] = value
    return units


def ct():
    affine, points = centred_grid((128, 96, 24), (2.8, 2.8, 5), np.eye(3))
    stored = softened(chest, points, affine) + 1024
    save_nifti("ct.nii.gz", stored.astype(np.uint16), affine, intercept=-1024)


def series():
    """A coarse CT as a scanner leaves it: a file for each slice, named out of order."""
    (folder := HERE / "dicom").mkdir(exist_ok=True)
    affine, points = centred_grid((48, 36, 6), (7.5, 7.5, 10), np.diag(RAS_TO_LPS))
    stored = (softened(chest, points, affine) + 1024).astype(np.uint16)
    for z, number in enumerate((3, 1, 6, 2, 5, 4)):
        file = pydicom.Dataset()
        file.set_pixel_data(stored[..., z].T.copy(), "MONOCHROME2", 12, generate_instance_uid=False)
        file.Modality, file.SOPClassUID, file.SeriesNumber = "CT", pydicom.uid.CTImageStorage, 1
        file.SeriesInstanceUID, file.SOPInstanceUID = "2.25.1", f"2.25.1{number}"
        file.ImagePositionPatient = list(points[0, 0, z] * RAS_TO_LPS)
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [7.5, 7.5]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.save_as(folder / f"IM{number}", enforce_file_format=True)


def functional():
    """Three volumes of a head that drifts, MCFLIRT's matrices, and an LTA to the brain."""
    brain = nibabel.load(HERE / "brain.nii.gz").slicer[::2, ::2, ::2]
    volumes = [np.roll(np.asarray(brain.dataobj), t, axis=1) for t in range(3)]
    shifted = nibabel.affines.from_matvec(np.eye(3), (0, 0, -6)) @ brain.affine
    save_nifti("bold.nii.gz", np.stack(volumes, axis=-1), shifted)
    (HERE / "motion").mkdir(exist_ok=True)
    for t in range(3):
        matrix = nibabel.affines.from_matvec(np.eye(3), (0, -5 * t, 0))
        np.savetxt(HERE / "motion" / f"MAT_{t:04}", matrix, "%g")
    (HERE / "bold_to_brain.lta").write_text(
        "type = 1 # LINEAR_RAS_TO_RAS\nnxforms = 1\nmean = 0 0 0\nsigma = 1\n1 4 4\n"
        "1 0 0 0\n0 1 0 0\n0 0 1 6\n0 0 0 1\n"
    )


def cells():
    """Nuclei and membranes in two channels, ZCYX."""
    rng = np.random.default_rng(3)
    points = np.moveaxis(np.indices((16, 128, 160)), 0, -1) * (2.0, 0.5, 0.5)
    stack = np.zeros((16, 2, 128, 160))
    for row, column in np.ndindex(3, 4):
        centre = np.array([15, 11 + 21 * row, 11 + 19.5 * column]) + rng.uniform(-3, 3, 3)
        radius = ellipsoid(points, centre, rng.uniform(7, 10, 3))
        stack[:, 0] += rng.uniform(1800, 3400) * np.exp(-((radius / 0.5) ** 4))
        stack[:, 1] += rng.uniform(1200, 2200) * np.exp(-(((radius - 1) / 0.1) ** 2))
    sizes = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2.0}
    metadata = {"axes": "ZCYX", "Channel": {"Name": ["nuclei", "membranes"]}, **sizes}
    metadata["UUID"] = "urn:uuid:00000000-0000-4000-8000-000000000003"
    pixels = (100 + 8 * np.rint(stack / 8)).astype(np.uint16)
    tifffile.imwrite(HERE / "cells.ome.tif", pixels, metadata=metadata, compression="zlib")


def main():
    picture = photo()
    picture.save(HERE / "photo.png", optimize=True)
    picture.save(HERE / "photo.jpg", quality=90)
    # AffineGrid's coordinates run from -1 to 1 on each axis, so a turn needs the aspect ratio.
    aspect = picture.width / picture.height
    theta = np.zeros((2, 3))
    theta[:, :2] = rotation(0, 0, 15)[:2, :2] * [[1, 1 / aspect], [aspect, 1]]
    np.savetxt(HERE / "rotate.txt", theta, "%9.6f")
    registration()
    functional()
    ct()
    series()
    cells()


if __name__ == "__main__":
    main()
