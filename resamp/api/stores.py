"""Whole OME-Zarr stores: the same steps for each image of a plate, and for each image's labels."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from resamp.core import settings
from resamp.core.errors import Interrupted, ResampError, edited_warnings, warn
from resamp.core.filters import FILTERS
from resamp.core.raster import Raster
from resamp.formats.contract import Fitted
from resamp.formats.fields import private_fields
from resamp.formats.fields.losses import loss_warning
from resamp.formats.zarr import groups, labels, ome, series_xml, staging
from resamp.formats.zarr.collection import AllImages, Collection, listed
from resamp.formats.zarr.layout import Contents, Part
from resamp.pipeline import budget, machine
from resamp.pipeline.tiler import Chain
from resamp.plans.batch import BatchPlan
from resamp.steps.label_maps import with_label_guess
from resamp.steps.step import Step

Last = Step | Raster
# Gives the step as it is carried out, and its result as the format stores it.
Fit = Callable[[Last], tuple[Last, Fitted]]


def fitted_whole(last: Last, fit: Fit, keeps_private: bool) -> tuple[Last, Fitted]:
    """As ``fit``, with all else that the source's store holds. Its first image stands for it."""
    source = _source(last)
    with _each_warning_once(last):
        if isinstance(data := source.data, AllImages):
            images = {
                path: data.collection.open(path, **data.reading) for path in data.collection.images
            }
            last, fitted = _all_images(data.collection, images, _history(last), fit)
        elif location := source.metadata.get("collection"):
            collection = Collection(location, groups.attributes_at(location) or {})
            images = dict.fromkeys(collection.images, source)
            last, fitted = _all_images(collection, images, _history(last), fit)
        else:
            last, fitted = _with_labels(*fit(last))
    return last, fitted if keeps_private else _without_private(fitted)


def check_replacing(path: str, fitted: Fitted) -> None:
    """Refuse to replace a store whose labels, tables or further images would be lost."""
    staging.refuse_deleting(path, fitted.layout.paths)


def _without_private(fitted: Fitted) -> Fitted:
    """For what a store holds beside its images, whose own fields are gone already."""
    contents: Contents = fitted.layout
    cleaned = contents._replace(
        parts={
            path: part._replace(image=private_fields.without_private(part.image))
            for path, part in contents.parts.items()
        },
        groups={path: private_fields.clean_json(attrs) for path, attrs in contents.groups.items()},
        files={path: series_xml.without_private(xml) for path, xml in contents.files.items()},
    )
    return fitted._replace(layout=cleaned)


def as_labels(last: Last) -> Last:
    """The steps as they are for a declared label map, which they do not blend unless told to."""
    modes = filter(None, (step.sketch.mode for step in _history(last)))
    if not any(FILTERS[mode].mixes for mode in modes):
        return last
    with _each_warning_once(last):
        return _replayed(_source(last)._noting(labels=True), _history(last))


def _history(last: Last) -> list[Step]:
    return last.history if isinstance(last, Step) else []


def _source(last: Last) -> Raster:
    while isinstance(last, Step):
        last = last.before
    return last


def _replayed(last: Last, steps: Sequence[Step]) -> Last:
    for step in steps:
        last = Step(step.operation, last, step.threads)
    return last


@contextmanager
def _each_warning_once(last: Last) -> Iterator[None]:
    told = {message for step in _history(last) for message in step._warnings}

    def once(message: str) -> str:
        is_new = message not in told
        told.add(message)
        return message if is_new else ""

    with edited_warnings(once):
        yield


def _all_images(
    collection: Collection, images: dict[str, Raster], steps: Sequence[Step], fit: Fit
) -> tuple[Last, Fitted]:
    lasts: dict[str, Last] = {
        path: with_label_guess(image, collection.location) for path, image in images.items()
    }
    jobs = {}
    # Under a budget, a step that passes over an image's values does not hold on to them.
    limit = budget.explicit() or machine.resident() + machine.available() // 2
    with settings.using(max_memory=limit):
        for step in steps:
            operation = step.operation
            if operation.finds_statistics and len(lasts) > 1:
                inputs = [_result(last) for last in lasts.values()]
                operation = operation.pooled(inputs, step.threads)
            for path, last in lasts.items():
                with _naming(collection.place(path)):
                    lasts[path] = Step(operation, last, step.threads)
        for path, last in lasts.items():
            with _naming(collection.place(path)):
                jobs[path] = _with_labels(*fit(last))
    last, first = next(iter(jobs.values()))
    version = first.layout.version
    contents = first.layout._replace(parts={}, groups={}, is_plate=collection.is_plate)
    notes = []
    with groups.explained(collection.location):
        for path, attrs in collection.groups.items():
            contents.groups[path] = ome.in_version(attrs, version)
        for path, (_, fitted) in jobs.items():
            contents.take(path, fitted.layout)
        if (listing := groups.attributes_at(collection.location, "OME")) is not None:
            contents.groups["OME"] = ome.in_version(listing, version)
        if collection.xml:
            pairs = {path: (_source(job), made.image) for path, (job, made) in jobs.items()}
            contents = contents._replace(files=_ome_xml(collection, pairs))
        if names := collection.left_out():
            notes.append(f"it does not carry the store's {listed(names)}")
    if collection.absent:
        notes.append(f"{listed(collection.absent)} of the input are listed, but are not there")
    # The first image's losses are told with the write's own.
    told = {loss_warning("Zarr", first), None}
    for message in dict.fromkeys(loss_warning("Zarr", fitted) for _, fitted in jobs.values()):
        if message and message not in told:
            warn(message)
    return last, _holding(first._replace(notes=[*first.notes, *notes]), contents)


def _result(last: Last) -> Raster:
    return last.job.result if isinstance(last, Step) else last


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except ResampError as error:
        raise type(error)(f"{place}: {error}") from error


def _ome_xml(collection: Collection, pairs: dict[str, tuple[Raster, Raster]]) -> dict[str, bytes]:
    try:
        ordered = [pairs[path] for path in collection.xml_order]
        xml, dropped = series_xml.updated(collection.xml or b"", ordered)
    except (LookupError, ValueError, SyntaxError):
        warn(f"{series_xml.FILE} is left out: it cannot be made to describe the new images")
        return {}
    for title in dropped:
        warn(f"dropped from {series_xml.FILE}, as untrue of the new images: {title}")
    return {series_xml.FILE: xml}


def _holding(fitted: Fitted, contents: Contents) -> Fitted:
    storage = {**fitted.storage, "tasks": contents.task_count}
    if len(contents.parts) > 1:
        storage["images"] = list(contents.parts)
    return fitted._replace(layout=contents, storage=storage)


def _with_labels(last: Last, fitted: Fitted) -> tuple[Last, Fitted]:
    contents, source = fitted.layout, _source(last)
    if contents.host or "zarr" not in source.metadata:
        return last, fitted
    names = []
    for name in fitted.image.metadata.label_images or ():
        try:
            part = _followed(source, name, _history(last), contents.parts[""])
        except Interrupted:
            raise
        except ResampError as error:
            warn(f"the label image {name} is left out, as it cannot follow the image: {error}")
            continue
        if message := loss_warning("Zarr", Fitted(part.image, fitted.kept)):
            warn(f"labels/{name}: {message}")
        contents.parts[f"labels/{name}"] = part
        names.append(name)
    if names:
        attrs = groups.attributes_at(source.metadata["zarr"]["group"], "labels") or {}
        contents.groups["labels"] = ome.in_version(attrs, contents.version, labels=names)
    return last, _holding(fitted._replace(kept={*fitted.kept, "label_images"}), contents)


def _followed(source: Raster, name: str, steps: Sequence[Step], image: Part) -> Part:
    last: Last
    last, repeated = labels.on_grid_of(source, name)
    for step in steps:
        if operation := step.operation.for_labels():
            last = Step(operation, last, step.threads)
    result = _result(last)
    # Labels that hold for all times or channels stay one, unless each of those has its own warp.
    for plan in Chain(result.data).plans:
        if isinstance(plan, BatchPlan):
            repeated.pop(source.axes[plan.axis], None)
    return labels.beside(labels.unrepeated(result, repeated), image)
