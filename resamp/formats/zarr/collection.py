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
MAX_LISTED = 8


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
    def display_name(self, path: str) -> str:
        """Return what a message calls the image at this path."""

    @abstractmethod
    def open(self, path: str, **read_options: Any) -> Raster:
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
    def several_images_error(self) -> ResampError:
        """Make the error for a caller who takes the set for one image."""

    def omission_notes(self) -> list[str]:
        """List notes on what the new store will lack."""
        return []

    def as_placeholder(self, read_options: Mapping[str, Any]) -> Raster:
        """Return a placeholder for all the images, with the first one's shape and metadata."""
        first = self.open(next(iter(self.images)), **read_options)
        data = ImageSetPlaceholder(self, read_options, first)
        return replace(first, data=data).with_metadata(several_images=True)


class StoreImageSet(ImageSet):
    """The images of an existing Zarr store."""

    shares_statistics = True

    def __init__(self, location: str, attrs: dict[str, Any]) -> None:
        self.location = location
        self.is_plate = not {"plate", "well"}.isdisjoint(ome.ome_attributes(attrs))
        # The attributes of the groups above the images, by their paths.
        self.groups: dict[str, dict[str, Any]] = {}
        self.images = {}
        # The paths that the metadata list, but that the store lacks.
        self.missing: list[str] = []
        self._visit("", attrs)

    def _visit(self, path: str, attrs: dict[str, Any] | None) -> None:
        """Record the node at this path as missing, as an image, or as a group with its members."""
        if attrs is None:
            self.missing.append(path)
        elif multiscales := ome.ome_attributes(attrs).get("multiscales"):
            self.images[path] = str(multiscales[0].get("name") or "")
        else:
            self.groups[path] = attrs
            for name in groups.member_paths(self.display_name(path), attrs):
                member_path = f"{path}/{name}".lstrip("/")
                if (parent_path := member_path.rpartition("/")[0]) not in self.groups:
                    self.groups[parent_path] = (
                        groups.attributes_at(self.location, parent_path) or {}
                    )
                self._visit(member_path, groups.attributes_at(self.location, member_path))

    def display_name(self, path: str) -> str:
        """Return the image's own location, which is also what a message calls it."""
        return stores.join_location(self.location, path) if path else self.location

    def open(self, path: str, **read_options: Any) -> Raster:
        return open_source(self.display_name(path), series=0, **read_options)

    @cached_property
    def xml(self) -> bytes | None:
        """The OME-XML of a bioformats2raw store, or None if there is none."""
        if "bioformats2raw.layout" not in ome.ome_attributes(self.groups[""]):
            return None
        core, store = import_zarr().core, stores.open_read_only(self.location)
        found = core.sync.sync(store.get(series_xml.FILE, core.buffer.default_buffer_prototype()))
        return found and found.to_bytes()

    @cached_property
    def xml_order(self) -> list[str]:
        """The images' paths, in the order in which the OME-XML has them."""
        return groups.series_order(self.location) or ([] if self.is_plate else list(self.images))

    def find_by_name(self, name: str) -> list[str]:
        """List the paths of the images with this name, in their own metadata or in the OME-XML."""
        found = [path for path, image_name in self.images.items() if image_name == name]
        if found or not self.xml:
            return found
        pairs = zip(self.xml_order, series_xml.image_names(self.xml), strict=False)
        return [path for path, image_name in pairs if image_name == name]

    def group_attributes(self) -> dict[str, dict[str, Any]]:
        listing = groups.attributes_at(self.location, "OME")
        return self.groups | ({} if listing is None else {"OME": listing})

    def ome_xml(self, pairs: Mapping[str, tuple[Raster, Raster]]) -> tuple[bytes, list[str]]:
        if not self.xml:
            return b"", []
        return series_xml.update_document(self.xml, [pairs[path] for path in self.xml_order])

    def omission_notes(self) -> list[str]:
        notes = []
        if names := self._unlisted_nodes():
            notes.append(f"it does not carry the store's {format_names(names)}")
        if self.missing:
            notes.append(f"{format_names(self.missing)} of the input are listed, but are not there")
        return notes

    def _unlisted_nodes(self) -> list[str]:
        """List the nodes, such as tables, that are no part of the store's layout."""
        paths = [*self.groups, *self.images, "OME"]
        return [
            f"{group}/{name}".lstrip("/")
            for group in self.groups
            for name in groups.unlisted_nodes(
                self.display_name(group), (p[len(group) :] for p in paths if p.startswith(group))
            )
        ]

    def several_images_error(self) -> ResampError:
        return ResampError(
            f"{self.location} holds {len(self.images)} images ({format_names(list(self.images))}): "
            "pick one with `series`, or write them all to .ome.zarr"
        )


def format_names(names: list[str]) -> str:
    """Join the first few names with commas, for a message."""
    text = ", ".join(names[:MAX_LISTED])
    return text + ", ..." if len(names) > MAX_LISTED else text


class SeveralImages(SeveralSeries):
    """The error for a store with several images, when none of them was chosen."""

    def __init__(self, collection: StoreImageSet) -> None:
        super().__init__(str(collection.several_images_error()))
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

    def open_as_whole(self, read_options: Mapping[str, Any]) -> Raster:
        return self.collection.as_placeholder(read_options)


class ImageSetPlaceholder(LazyArray):
    """A placeholder for all images of a set, in the first one's shape. It cannot be read."""

    def __init__(
        self, collection: ImageSet, read_options: Mapping[str, Any], first: Raster
    ) -> None:
        self.collection, self.read_options = collection, read_options
        self.shape, self.dtype, self.path = first.shape, first.dtype, collection.location

    def read(self, region: Region) -> Array:
        raise self.collection.several_images_error()
