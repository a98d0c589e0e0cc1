"""Label Studio's full JSON export, in which a box and its grade are two results with one id."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache

from ...structures.errors import OrdinalRCNNError, first_few
from ...structures.masks import Size
from ...structures.photos import photo_size
from ...structures.tables import fold
from ..photo_folder import PhotoFolder
from ..raw import LabelledPhoto, Labels, Shape
from ..spec import Source
from .geometry import size_of
from .label_studio_shapes import GEOMETRY_KEYS, Record, keypoints_of, outline_of
from .label_studio_tasks import Task, key_of, read_tasks

Place = tuple[str, int]
"""One photo of a task: its key in the data, and its index if that holds a list."""


def read(source: Source) -> Labels:
    """Read a source. An empty annotation is a clean photo; a task with none is unlabelled."""
    labels, folder = Labels(), cache(lambda: PhotoFolder(source.images))
    tasks = read_tasks(source)
    tags = set()
    for task in tasks:
        with task.reading():
            tags |= {str(result.get("to_name", "")) for result in task.results()}
    for task in tasks:
        with task.reading():
            _read_task(task, tags, source, folder, labels)
    # In a project that has classes, a box with none is unfinished.
    if any(shape.label for photo in labels.photos for shape in photo.shapes):
        for photo in labels.photos:
            photo.shapes = [shape._replace(label=shape.label or "") for shape in photo.shapes]
    return labels


def _read_task(
    task: Task, tags: set[str], source: Source, folder: Callable[[], PhotoFolder], labels: Labels
) -> None:
    photos = task.photos()
    keys = {tag: key_of(tag, list(photos)) for tag in tags}
    if len(tags) <= 1 and "image" in photos and not any(keys.values()):
        keys = dict.fromkeys(tags or [""], "image")
    results, on_task = _by_photo(task, photos, keys)
    for key, listed in photos.items():
        for index, photo in enumerate(listed):
            own = results[key, index]
            if not task.annotations:
                reason = "they were skipped or not annotated"
            elif len(photos) > 1 and key not in keys.values():
                reason = f"nothing in the export was marked on a task's {key!r}"
            elif on_task and not own:
                reason = "their task has one answer for all its photos"
            else:
                if len(task.annotations) > 1:
                    several = "Photos with several annotations, of which one was taken"
                    labels.notes.add(several, photo.name)
                if on_task:
                    labels.notes.add("Answers left out, as they are for a whole task", photo.name)
                _add_results(photo, own, source, folder, labels)
                labels.photos.append(photo)
                continue
            labels.notes.add(f"Photos left out because {reason}", photo.name)


def _by_photo(
    task: Task, photos: dict[str, list[LabelledPhoto]], keys: dict[str, str | None]
) -> tuple[dict[Place, list[Record]], bool]:
    """Return each photo's results, and whether some answer is for no one photo."""
    results: dict[Place, list[Record]] = defaultdict(list)
    on_task = False
    for result in task.results():
        key, index = keys[str(result.get("to_name", ""))], result.get("item_index")
        is_region = bool(GEOMETRY_KEYS & result["value"].keys())
        if key and len(photos[key]) == 1:
            results[key, 0].append(result)
        elif key and index in range(len(photos[key])):
            results[key, index].append(result)  # type: ignore[index]
        elif not is_region:
            on_task = True
        elif key:
            raise ValueError(f"a region's item_index is {index!r}, among {len(photos[key])} photos")
        else:
            raise OrdinalRCNNError(
                f"{task.path}: task {task.id} has a region on {result.get('to_name')!r}, which "
                f"could be any of the photos {first_few(list(photos))}. In the export, give each "
                "key of `data` the name of the <Image> that shows it."
            )
    return results, on_task


def _add_results(
    photo: LabelledPhoto,
    results: list[Record],
    source: Source,
    folder: Callable[[], PhotoFolder],
    labels: Labels,
) -> None:
    regions = defaultdict(list)
    for number, result in enumerate(results):
        regions[result.get("id") or number].append(result)
    on_photo: Record = {}
    boxless = []
    for parts in regions.values():
        drawn = next((one for one in parts if GEOMETRY_KEYS & one["value"].keys()), None)
        if drawn is None:
            on_photo |= _answers(parts)
            continue
        if not (photo.size or photo.fractional):
            photo.size = _size(photo, results, folder)
            photo.fractional = photo.size is None
        size = photo.size or (1, 1)
        if outline := outline_of(drawn, size):
            answers = _answers(parts)
            names = _classes(parts, answers, source)
            photo.shapes += [Shape(name, outline[0], answers, False, outline[1]) for name in names]
        else:
            boxless.append((str(drawn.get("type")), keypoints_of(drawn, size)))
    for kind, points in boxless:
        labels.skip(photo, kind, points)
    if on_photo:
        photo.shapes.append(Shape(None, None, on_photo))


def _size(
    photo: LabelledPhoto, results: list[Record], folder: Callable[[], PhotoFolder]
) -> Size | None:
    """Imported regions may lack the photo's size, or give 1 by 1 if it had not yet loaded."""
    for result in results:
        size = size_of(result.get("original_width"), result.get("original_height"))
        if size and size != (1, 1):
            return size
    try:
        key = folder().find(photo)
        return photo_size(folder().path / folder().files[key]) if key else None
    except OrdinalRCNNError:  # joining the labels to their photos says why
        return None


def _classes(parts: list[Record], answers: Record, source: Source) -> list[str] | list[None]:
    grade_control = fold(source.grade_from.attribute or "")
    controls = sorted(
        (one["type"] == "labels", one["from_name"])
        for one in parts
        if one["type"].endswith("labels") and fold(one["from_name"]) != grade_control
    )
    return [str(name) for name in answers.get(controls[0][1]) or [""]] if controls else [None]


def _answers(results: list[Record]) -> Record:
    """Return what each control holds. Of a taxonomy's paths, that is the last steps."""
    answers = {}
    for result in results:
        kind = "text" if result["type"] == "textarea" else result["type"]
        if (answer := result["value"].get(kind)) is not None:
            answer = [path[-1] for path in answer] if kind == "taxonomy" else answer
            answers[result["from_name"]] = answer
    return answers
