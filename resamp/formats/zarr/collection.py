"""A plate, a well or a bioformats2raw group: several images that are resampled as a whole."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from resamp.core.arrays import Array, LazyArray
from resamp.core.errors import ResampError
from resamp.core.forks import cached_property
from resamp.core.raster import Raster
from resamp.core.regions import Region
from resamp.formats.common.series import SeveralSeries
from resamp.formats.files.sources import open_source
from resamp.formats.zarr import groups, ome, series_xml, stores
from resamp.formats.zarr.array import import_zarr

# More images than this are not listed in a message.
LISTED = 8


class Collection:
    """Paths are relative to its root, whose own is empty."""

    def __init__(self, location: str, attrs: dict[str, Any]) -> None:
        self.location = location
        self.is_plate = not {"plate", "well"}.isdisjoint(ome.ome_part(attrs))
        # The attributes of the groups above the images, and the images' names.
        self.groups: dict[str, dict[str, Any]] = {}
        self.images: dict[str, str] = {}
        # What the metadata list, but the store lacks.
        self.absent: list[str] = []
        self._visit("", attrs)

    def _visit(self, path: str, attrs: dict[str, Any] | None) -> None:
        if attrs is None:
            self.absent.append(path)
        elif multiscales := ome.ome_part(attrs).get("multiscales"):
            self.images[path] = str(multiscales[0].get("name") or "")
        else:
            self.groups[path] = attrs
            for name in groups.members(self.place(path), attrs):
                inner = f"{path}/{name}".lstrip("/")
                if (row := inner.rpartition("/")[0]) not in self.groups:
                    self.groups[row] = groups.attributes_at(self.location, row) or {}
                self._visit(inner, groups.attributes_at(self.location, inner))

    def place(self, path: str) -> str:
        return stores.inside(self.location, path) if path else self.location

    def open(self, path: str, **reading: Any) -> Raster:
        return open_source(self.place(path), series=0, **reading)

    @cached_property
    def xml(self) -> bytes | None:
        if "bioformats2raw.layout" not in ome.ome_part(self.groups[""]):
            return None
        core, store = import_zarr().core, stores.read_only(self.location)
        found = core.sync.sync(store.get(series_xml.FILE, core.buffer.default_buffer_prototype()))
        return found and found.to_bytes()

    @cached_property
    def xml_order(self) -> list[str]:
        """The images' paths, in the order in which the OME-XML has them."""
        return groups.series_order(self.location) or ([] if self.is_plate else list(self.images))

    def named(self, name: str) -> list[str]:
        """The paths of the images that have this name, in their own metadata or in the OME-XML."""
        found = [path for path, own in self.images.items() if own == name]
        if found or not self.xml:
            return found
        pairs = zip(self.xml_order, series_xml.names(self.xml), strict=False)
        return [path for path, own in pairs if own == name]

    def left_out(self) -> list[str]:
        """The nodes, such as tables, that are no part of its layout."""
        paths = [*self.groups, *self.images, "OME"]
        return [
            f"{group}/{name}".lstrip("/")
            for group in self.groups
            for name in groups.unlisted(
                self.place(group), (p[len(group) :] for p in paths if p.startswith(group))
            )
        ]

    def refusal(self) -> ResampError:
        return ResampError(
            f"{self.location} holds {len(self.images)} images ({listed(list(self.images))}): "
            "pick one with `series`, or write them all to .ome.zarr"
        )


def listed(names: list[str]) -> str:
    return ", ".join(names[:LISTED]) + ", ..." * (len(names) > LISTED)


class SeveralImages(SeveralSeries):
    def __init__(self, collection: Collection) -> None:
        super().__init__(str(collection.refusal()))
        self.collection = collection

    def __reduce__(self) -> tuple[Any, ...]:
        return ResampError, self.args

    @property
    def series(self) -> list[dict[str, Any]]:  # type: ignore[override]
        """On demand, since it opens each image."""
        return [
            {
                "series": path,
                "name": name,
                "shape": list((image := self.collection.open(path)).shape),
                "axes": image.axes,
                "dtype": str(image.dtype),
                "note": ", ".join(f"labels/{name}" for name in image.metadata.label_images or ()),
            }
            for path, name in self.collection.images.items()
        ]

    def whole(self, reading: Mapping[str, Any]) -> Raster:
        first = self.collection.open(next(iter(self.collection.images)), **reading)
        data = AllImages(self.collection, reading, first)
        return replace(first, data=data).with_metadata(several_images=True)


class AllImages(LazyArray):
    """Stands for each image of a collection, in the first one's shape. It cannot be read."""

    def __init__(self, collection: Collection, reading: Mapping[str, Any], first: Raster) -> None:
        self.collection, self.reading = collection, reading
        self.shape, self.dtype, self.path = first.shape, first.dtype, collection.location

    def read(self, region: Region) -> Array:
        raise self.collection.refusal()
