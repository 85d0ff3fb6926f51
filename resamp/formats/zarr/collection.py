"""Sets of images that are resampled as a whole: a plate, a well or a bioformats2raw group."""

from abc import abstractmethod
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


class ImageSet:
    """Several images that are written to one store.

    Paths are relative to the store's root, whose own path is "".
    """

    # The file, folder or URL that holds the images.
    location: str
    # Each image's name, by its path in the store.
    images: dict[str, str]
    is_plate = False
    # Whether measured statistics, such as percentiles and a mean, are those of all images together.
    shares_statistics = False

    @abstractmethod
    def place(self, path: str) -> str:
        """Return what a message calls the image at this path."""

    @abstractmethod
    def open(self, path: str, **reading: Any) -> Raster:
        """Open the image at this path."""

    @abstractmethod
    def group_attributes(self) -> dict[str, dict[str, Any]]:
        """Return the attributes of the groups that are not images, by their paths."""

    @abstractmethod
    def ome_xml(self, pairs: Mapping[str, tuple[Raster, Raster]]) -> tuple[bytes, list[str]]:
        """Return any OME-XML for the new store, and the titles of what it has lost.

        ``pairs`` has each image before and after its steps.
        """

    @abstractmethod
    def refusal(self) -> ResampError:
        """Make the error for a caller who takes the set for one image."""

    def omissions(self) -> list[str]:
        """List notes on what the new store will lack."""
        return []

    def as_one_image(self, reading: Mapping[str, Any]) -> Raster:
        """Return a placeholder for all the images, with the first one's shape and metadata."""
        first = self.open(next(iter(self.images)), **reading)
        data = AllImages(self, reading, first)
        return replace(first, data=data).with_metadata(several_images=True)


class Collection(ImageSet):
    """The images of an existing Zarr store."""

    shares_statistics = True

    def __init__(self, location: str, attrs: dict[str, Any]) -> None:
        self.location = location
        self.is_plate = not {"plate", "well"}.isdisjoint(ome.ome_part(attrs))
        # The attributes of the groups above the images, by their paths.
        self.groups: dict[str, dict[str, Any]] = {}
        self.images = {}
        # The paths that the metadata list, but that the store lacks.
        self.absent: list[str] = []
        self._visit("", attrs)

    def _visit(self, path: str, attrs: dict[str, Any] | None) -> None:
        """Record the node at this path as missing, as an image, or as a group with its members."""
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
        """Return the image's own location, which is also what a message calls it."""
        return stores.inside(self.location, path) if path else self.location

    def open(self, path: str, **reading: Any) -> Raster:
        return open_source(self.place(path), series=0, **reading)

    @cached_property
    def xml(self) -> bytes | None:
        """The OME-XML of a bioformats2raw store, or None if there is none."""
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
        """List the paths of the images with this name, in their own metadata or in the OME-XML."""
        found = [path for path, own in self.images.items() if own == name]
        if found or not self.xml:
            return found
        pairs = zip(self.xml_order, series_xml.names(self.xml), strict=False)
        return [path for path, own in pairs if own == name]

    def group_attributes(self) -> dict[str, dict[str, Any]]:
        listing = groups.attributes_at(self.location, "OME")
        return self.groups | ({} if listing is None else {"OME": listing})

    def ome_xml(self, pairs: Mapping[str, tuple[Raster, Raster]]) -> tuple[bytes, list[str]]:
        if not self.xml:
            return b"", []
        return series_xml.updated(self.xml, [pairs[path] for path in self.xml_order])

    def omissions(self) -> list[str]:
        notes = []
        if names := self._left_out():
            notes.append(f"it does not carry the store's {listed(names)}")
        if self.absent:
            notes.append(f"{listed(self.absent)} of the input are listed, but are not there")
        return notes

    def _left_out(self) -> list[str]:
        """List the nodes, such as tables, that are no part of the store's layout."""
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
    """Join the first few names with commas, for a message."""
    text = ", ".join(names[:LISTED])
    return text + ", ..." if len(names) > LISTED else text


class SeveralImages(SeveralSeries):
    """The error for a store with several images, when none of them was chosen."""

    def __init__(self, collection: Collection) -> None:
        super().__init__(str(collection.refusal()))
        self.collection, self.keys = collection, list(collection.images)

    def __reduce__(self) -> tuple[Any, ...]:
        return ResampError, self.args

    @property
    def series(self) -> list[dict[str, Any]]:  # type: ignore[override]
        """A summary of each image. It is made on demand, since that opens them all."""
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
        return self.collection.as_one_image(reading)


class AllImages(LazyArray):
    """A placeholder for all images of a set, in the first one's shape. It cannot be read."""

    def __init__(self, collection: ImageSet, reading: Mapping[str, Any], first: Raster) -> None:
        self.collection, self.reading = collection, reading
        self.shape, self.dtype, self.path = first.shape, first.dtype, collection.location

    def read(self, region: Region) -> Array:
        raise self.collection.refusal()
