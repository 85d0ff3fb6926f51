"""Applies the same steps to all that an OME-Zarr output holds: each image of a set, and its
labels.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from resamp.api.history import History, PlannedCall, measure_all
from resamp.api.report import modes_of
from resamp.core import settings
from resamp.core.errors import Interrupted, ResampError, edit_warnings, suppress_warnings, warn
from resamp.core.filters import FILTERS
from resamp.core.plan import links_of
from resamp.core.raster import Raster
from resamp.formats.contract import FittedImage
from resamp.formats.fields import private_fields
from resamp.formats.fields.losses import loss_warning
from resamp.formats.files.destination import Destination
from resamp.formats.zarr import groups, labels, ome, series_xml, staging
from resamp.formats.zarr.acquisition import FileSeriesSet
from resamp.formats.zarr.collection import ImageSet, ImageSetPlaceholder, StoreImageSet
from resamp.formats.zarr.layout import StoreContents, StoreImage
from resamp.pipeline import budget, machine
from resamp.plans.batch import BatchPlan
from resamp.steps.label_maps import with_label_guess

# Gives the steps as they are carried out, and their result as the format stores it.
Fit = Callable[[History], tuple[History, FittedImage]]


def fit_store(
    history: History, fit: Fit, destination: Destination, is_labels: bool
) -> tuple[History, FittedImage]:
    """Plan a store's contents: the image as ``fit`` gives it, and all else that its source holds.

    The first image stands for the whole in the result. An output that ``is_labels`` is added to
    another store's labels.
    """
    if is_labels and any(FILTERS[mode].is_blending for mode in modes_of(history)):
        with suppress_warnings():  # A declared label map is not blended, unless the steps say so.
            declared = history.replay(history.start.with_metadata(labels=True))
        history = history._replace(calls=declared.calls)
    if is_labels and isinstance(data := history.start.data, ImageSetPlaceholder):
        raise ResampError(
            f"{data.path} holds several images, but a label image is one: give `series`"
        )
    # An image that was made from another's parts may no longer lie under its labels.
    history, fitted = _fit_whole(history, fit, is_labels) if history.name else fit(history)
    if history.name and not destination.keeps_private:
        fitted = _without_private(fitted)
    staging.refuse_deleting(destination.options.path, fitted.layout.paths)
    return history, fitted


def _fit_whole(history: History, fit: Fit, is_labels: bool) -> tuple[History, FittedImage]:
    """Plan one image with its labels, or every image of the set that the source stands for."""
    source = history.start
    collection: ImageSet
    with _drop_repeated_warnings():
        if isinstance(data := source.data, ImageSetPlaceholder):
            collection = data.collection
            images = {
                path: collection.open(path, **data.read_options) for path in collection.images
            }
        elif location := source.metadata.get("collection"):
            collection = StoreImageSet(location, groups.attributes_at(location) or {})
            images = dict.fromkeys(collection.images, source)
        elif source.metadata.is_only_series and not is_labels:
            collection = FileSeriesSet(history.name or "", {0: source})
            images = {path: collection.open(path) for path in collection.images}
        else:
            return _with_labels(*fit(history))
        first, fitted = _plan_all_images(collection, images, history, fit)
    return first._replace(name=history.name), fitted


def _without_private(fitted: FittedImage) -> FittedImage:
    """Remove the private fields from the store's groups, its OME-XML and its further images."""
    contents: StoreContents = fitted.layout
    cleaned = contents._replace(
        parts={
            path: part._replace(image=private_fields.without_private(part.image))
            for path, part in contents.parts.items()
        },
        groups={path: private_fields.clean_json(attrs) for path, attrs in contents.groups.items()},
        files={path: series_xml.without_private(xml) for path, xml in contents.files.items()},
    )
    return fitted._replace(layout=cleaned)


@contextmanager
def _drop_repeated_warnings() -> Iterator[None]:
    """Inside the block, drop any warning that repeats an earlier one."""
    told: set[str] = set()

    def once(message: str) -> str:
        is_new = message not in told
        told.add(message)
        return message if is_new else ""

    with edit_warnings(once):
        yield


def _plan_all_images(
    collection: ImageSet, images: dict[str, Raster], steps: History, fit: Fit
) -> tuple[History, FittedImage]:
    """Apply the calls of ``steps`` to each image, and gather the results in one store's
    contents.
    """
    histories, jobs = {}, {}
    for path, image in images.items():
        with (
            _prefix_errors(collection.display_name(path)),
            suppress_warnings(),
        ):  # The steps have given their warnings.
            histories[path] = steps.replay(with_label_guess(image, collection.location))
    # Under a budget, a step that passes over an image's values does not hold on to them.
    limit = budget.user_limit() or machine.resident_bytes() + machine.available_bytes() // 2
    with settings.override(max_memory=limit):
        if collection.shares_statistics:
            measure_all(list(histories.values()))
        for path, history in histories.items():
            with _prefix_errors(collection.display_name(path)):
                jobs[path] = _with_labels(*fit(history))
    history, first = next(iter(jobs.values()))
    version = first.layout.version
    contents = first.layout._replace(parts={}, groups={}, is_plate=collection.is_plate)
    with groups.translate_errors(collection.location):
        for path, attrs in collection.group_attributes().items():
            contents.groups[path] = ome.convert_group_attributes(attrs, version)
        for path, (_, fitted) in jobs.items():
            contents.add_nested(path, fitted.layout)
        pairs = {path: (job.start, made.image) for path, (job, made) in jobs.items()}
        contents = contents._replace(files=_ome_xml(collection, pairs))
        notes = collection.omission_notes()
    # The first image's losses are told with the write's own.
    told = {loss_warning("Zarr", first), None}
    for message in dict.fromkeys(loss_warning("Zarr", fitted) for _, fitted in jobs.values()):
        if message and message not in told:
            warn(message)
    return history, _with_contents(first._replace(notes=[*first.notes, *notes]), contents)


@contextmanager
def _prefix_errors(place: str) -> Iterator[None]:
    """Put an image's name before the message of any refusal inside the block."""
    try:
        yield
    except ResampError as error:
        raise type(error)(f"{place}: {error}") from error


def _ome_xml(collection: ImageSet, pairs: dict[str, tuple[Raster, Raster]]) -> dict[str, bytes]:
    """Make the collection's OME-XML by its path.

    It is left out if it cannot describe the images.
    """
    try:
        xml, dropped = collection.ome_xml(pairs)
    except (LookupError, ValueError, SyntaxError):
        warn(f"{series_xml.FILE} is left out: it cannot be made to describe the new images")
        return {}
    for title in dropped:
        warn(f"dropped from {series_xml.FILE}, as untrue of the new images: {title}")
    return {series_xml.FILE: xml} if xml else {}


def _with_contents(fitted: FittedImage, contents: StoreContents) -> FittedImage:
    """Replace a planned store's contents, and update what the report says of them."""
    storage = {**fitted.storage, "tasks": contents.task_count}
    if len(contents.parts) > 1:
        storage["images"] = list(contents.parts)
    return fitted._replace(layout=contents, storage=storage)


def _with_labels(history: History, fitted: FittedImage) -> tuple[History, FittedImage]:
    """Add the source's label images to the store's contents, each taken through the same steps."""
    contents, source = fitted.layout, history.start
    if contents.parent_image or "zarr" not in source.metadata:
        return history, fitted
    names = []
    for name in fitted.image.metadata.label_images or ():
        try:
            part = _resample_labels(source, name, history, contents.parts[""])
        except Interrupted:
            raise
        except ResampError as error:
            warn(f"the label image {name} is left out, as it cannot follow the image: {error}")
            continue
        if message := loss_warning("Zarr", FittedImage(part.image, fitted.kept)):
            warn(f"labels/{name}: {message}")
        contents.parts[f"labels/{name}"] = part
        names.append(name)
    if names:
        attrs = groups.attributes_at(source.metadata["zarr"]["group"], "labels") or {}
        contents.groups["labels"] = ome.convert_group_attributes(
            attrs, contents.version, labels=names
        )
    return history, _with_contents(fitted._replace(kept={*fitted.kept, "label_images"}), contents)


def _resample_labels(source: Raster, name: str, steps: History, image: StoreImage) -> StoreImage:
    """Take the label image of this name to the grid that the steps take its image to."""
    codes, repeated = labels.open_on_image_grid(source, name)
    # The pipeline's own steps hold the image's foreground, which need not be the labels'.
    calls = [
        PlannedCall(operation._replace(steps=tuple(pipeline.steps)).for_labels(), pipeline)
        for operation, pipeline in steps.calls
    ]
    with suppress_warnings():
        result = steps.replay(codes, calls).result()
    # Labels that hold for all times or channels stay one, unless each of those has its own warp.
    for link in links_of(result.data):
        plan = link.plan
        while isinstance(plan, BatchPlan):
            repeated.pop(source.axes[plan.axis], None)
            plan = plan.plans[0]
    return labels.lay_out_like_image(labels.drop_repeats(result, repeated), image)
