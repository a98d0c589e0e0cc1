"""Photos with detail everywhere, and small COCO datasets made of them."""

import json

import numpy as np
import yaml
from PIL import Image

GRADES = ["light", "moderate", "heavy"]


def texture(seed, size=(160, 120)):
    rng = np.random.default_rng(seed)
    layers = [
        Image.fromarray(rng.integers(30, 226, (cells, cells, 3), dtype=np.uint8)).resize(size)
        for cells in (9, 40)
    ]
    return Image.blend(*layers, 0.4)


def photo(name, image=None, boxes=(("mud", "light", (10, 10, 40, 30)),), **fields):
    """Describe one photo. With no `image`, it is a texture of its own."""
    return name, image or texture(list(name.encode())), boxes, fields


def write_dataset(folder, splits, classes=("mud",), **spec):
    for split, photos in splits.items():
        (folder / split).mkdir(parents=True, exist_ok=True)
        images, annotations = [], []
        for number, (name, image, boxes, fields) in enumerate(photos, 1):
            image.save(folder / split / name)
            size = {"width": image.width, "height": image.height}
            images.append({"id": number, "file_name": name, **size, **fields})
            annotations += [
                {"image_id": number, "category_id": classes.index(c), "grade": g, "bbox": bbox}
                for c, g, bbox in boxes
            ]
        categories = [{"id": number, "name": name} for number, name in enumerate(classes)]
        coco = {"images": images, "annotations": annotations, "categories": categories}
        (folder / f"{split}.json").write_text(json.dumps(coco), encoding="utf-8")
    sources = {split: {"annotations": f"{split}.json", "images": split} for split in splits}
    spec = {"name": "fleet", "format": "coco", "grades": GRADES, "splits": sources, **spec}
    path = folder / "dataset.yaml"
    path.write_text(yaml.safe_dump({**spec, "classes": list(classes)}), encoding="utf-8")
    return path
