"""One scene, written by hand in each format as its tool lays it out.

A scene maps a photo's name to its boxes, each (class, grade name or None, (x, y, width, height)).
"""

import csv
import json
from pathlib import PurePosixPath
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, tostring

import yaml
from PIL import Image

from ordinal_rcnn.datasets import load_split

WIDTH, HEIGHT = 80, 40
GRADES = ["light", "moderate", "heavy"]
SCENE = {
    "van1_front.jpg": [
        ("mud", "heavy", (8, 4, 24, 16)),
        ("water stain", "light", (40, 20, 32, 12)),
    ],
    "van1_rear.jpg": [
        ("water stain", "moderate", (4, 8, 16, 20)),
        ("mud", "light", (48, 4, 20, 8)),
    ],
    "van2_clean.jpg": [],
}
BY_ATTRIBUTE = {"attribute": "severity"}
BY_NAME = {"class_name": "{grade}-{class}"}


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Element):
        content = tostring(content, encoding="unicode")
    elif not isinstance(content, str):
        content = json.dumps(content, ensure_ascii=False)
    path.write_bytes(content.encode(encoding))
    return path


def photos(folder, *names, size=(WIDTH, HEIGHT)):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, "gray").save(folder / name)


def spec(folder, format_, annotations=None, **keys):
    entries = {"name": "fleet", "format": format_, "grades": GRADES, "grade_from": BY_ATTRIBUTE}
    entries["splits"] = {"train": {"annotations": annotations, "images": "images"}}
    entries = {key: value for key, value in (entries | keys).items() if value is not None}
    return write(folder / "dataset.yaml", yaml.safe_dump(entries, allow_unicode=True))


def as_scene(split):
    """In a dataset with no box, a label on a whole photo is shown with the photo's own box."""
    return {
        sample.file_name: [
            (
                split.classes[class_id],
                split.grades[grade] if grade >= 0 else None,
                tuple(round(value, 3) for value in bbox),
            )
            for class_id, grade, bbox in [
                *((region.class_id, region.grade, region.bbox) for region in sample.regions),
                *((*label, (0, 0, sample.width, sample.height)) for label in sample.class_grades),
            ]
        ]
        for sample in split.samples
    }


def read(spec_path, split="train"):
    return as_scene(load_split(spec_path, split))


def export(folder, format_, scene=SCENE, **keys):
    """Write a scene's photos, labels and spec, and return the spec's path."""
    photos(folder / "images", *scene)
    annotations, grade_from = WRITERS[format_](folder, scene)
    return spec(folder, format_, annotations, **{"grade_from": grade_from} | keys)


def _label(name, grade):
    return f"{grade}-{name}" if grade else name


def _beside(folder, name, suffix):
    return folder / "labels" / PurePosixPath(name).with_suffix(suffix)


def _children(parent, **texts):
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def coco(folder, scene):
    classes = sorted({box[0] for boxes in scene.values() for box in boxes})
    annotations = [
        {
            "id": 0,
            "image_id": image_id,
            "category_id": classes.index(name) + 1,
            "bbox": box,
            "segmentation": [],
            "iscrowd": 0,
            "attributes": {"severity": grade or "__undefined__", "occluded": False, "rotation": 0},
        }
        for image_id, boxes in enumerate(scene.values())
        for name, grade, box in boxes
    ]
    images = [
        {"id": id_, "file_name": name, "width": WIDTH, "height": HEIGHT}
        for id_, name in enumerate(scene)
    ]
    categories = [{"id": id_, "name": name} for id_, name in enumerate(["placeholder", *classes])]
    document = {"categories": categories, "images": images, "annotations": annotations}
    return write(folder / "labels.json", document).name, BY_ATTRIBUTE


def yolo(folder, scene):
    names = sorted({_label(*box[:2]) for boxes in scene.values() for box in boxes})
    write(folder / "data.yaml", yaml.safe_dump({"names": names}, allow_unicode=True))
    for photo, boxes in scene.items():
        rows = [
            f"{names.index(_label(name, grade))} {(x + w / 2) / WIDTH} {(y + h / 2) / HEIGHT} "
            f"{w / WIDTH} {h / HEIGHT}\n"
            for name, grade, (x, y, w, h) in boxes
        ]
        write(_beside(folder, photo, ".txt"), "".join(rows))
    return "labels", BY_NAME


def voc(folder, scene):
    for photo, boxes in scene.items():
        root = Element("annotation")
        _children(root, filename=PurePosixPath(photo).name)
        _children(SubElement(root, "size"), width=WIDTH, height=HEIGHT, depth="")
        for name, grade, (x, y, w, h) in boxes:
            element = SubElement(root, "object")
            attribute = SubElement(SubElement(element, "attributes"), "attribute")
            _children(attribute, name="severity", value=grade or "")
            _children(element, name=name)
            _children(SubElement(element, "bndbox"), xmin=x, ymin=y, xmax=x + w, ymax=y + h)
        write(_beside(folder, photo, ".xml"), root)
    return "labels", BY_ATTRIBUTE


def cvat(folder, scene):
    root = Element("annotations")
    for photo, boxes in scene.items():
        image = SubElement(root, "image", name=photo, width=str(WIDTH), height=str(HEIGHT))
        for name, grade, (x, y, w, h) in boxes:
            corners = {"xtl": str(x), "ytl": str(y), "xbr": str(x + w), "ybr": str(y + h)}
            box = SubElement(image, "box", corners, label=name)
            SubElement(box, "attribute", name="severity").text = grade
    return write(folder / "annotations.xml", root).name, BY_ATTRIBUTE


def studio_result(id_, control, kind, answer, **geometry):
    size = {"original_width": WIDTH, "original_height": HEIGHT} if geometry else {}
    value = geometry | ({} if answer is None else {kind: answer})
    return {"id": id_, "from_name": control, "type": kind, "value": value, **size}


def label_studio(folder, scene):
    tasks = []
    for photo, boxes in scene.items():
        results, choices = [], []
        for number, (name, grade, (x, y, w, h)) in enumerate(boxes):
            box = {"x": 100 * x / WIDTH, "y": 100 * y / HEIGHT}
            box |= {"width": 100 * w / WIDTH, "height": 100 * h / HEIGHT}
            results.append(studio_result(f"r{number}", "label", "rectanglelabels", [name], **box))
            if grade:
                choices.append(studio_result(f"r{number}", "severity", "choices", [grade], **box))
        url = f"/data/local-files/?d=images/{quote(photo)}"
        tasks.append({"data": {"image": url}, "annotations": [{"result": results + choices[::-1]}]})
    return write(folder / "export.json", tasks).name, BY_ATTRIBUTE


def labelme(folder, scene):
    for photo, boxes in scene.items():
        shapes = [
            {"label": _label(name, grade), "points": [[x + w, y + h], [x, y]]}
            | {"shape_type": "rectangle", "flags": {}}
            for name, grade, (x, y, w, h) in boxes
        ]
        path = "..\\" * (photo.count("/") + 1) + "images\\" + photo.replace("/", "\\")
        size = {"imageWidth": WIDTH, "imageHeight": HEIGHT}
        write(_beside(folder, photo, ".json"), {"shapes": shapes, "imagePath": path, **size})
    return "labels", BY_NAME


def table(folder, scene):
    with (folder / "boxes.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["file_name", "class", "severity", "xmin", "ymin", "xmax", "ymax"])
        for photo, boxes in scene.items():
            found = [
                [photo, name, grade, x, y, x + w, y + h] for name, grade, (x, y, w, h) in boxes
            ]
            rows.writerows(found or [[photo]])
    return "boxes.csv", BY_ATTRIBUTE


WRITERS = {
    "coco": coco,
    "yolo": yolo,
    "voc": voc,
    "cvat": cvat,
    "label_studio": label_studio,
    "labelme": labelme,
    "csv": table,
}
