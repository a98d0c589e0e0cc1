"""Small label files in each tool's own form, and a way to read one as a split."""

from ordinal_rcnn.datasets import load_split
from tests.datasets.scenes import HEIGHT, WIDTH, photos, spec, studio_result, write

WHOLE = (0, 0, WIDTH, HEIGHT)
BOX = {"x": 10, "y": 25, "width": 50, "height": 25}  # (8, 10, 40, 10) in pixels
HEAVY, LIGHT = ([("mud", grade, (8, 10, 40, 10))] for grade in ("heavy", "light"))
MUD = {"a.jpg": [("mud", "heavy", (48, 24, 16, 8))]}
# PIXELS, as the encoder in Label Studio's SDK packs them.
BRUSH = list(bytes.fromhex("00003200391bff0ca300b7ffc04bc02ffff012f00bfffc8b3c00"))


def split_of(folder, format_, name, content, on_disk=("a.jpg",), **keys):
    photos(folder / "images", *on_disk)
    write(folder / name, content)
    return load_split(spec(folder, format_, name.partition("/")[0], **keys), "train")


def coco(*annotations, **sections):
    defaults = {"image_id": 1, "category_id": 1, "bbox": [10, 10, 20, 10], "severity": "heavy"}
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": WIDTH, "height": HEIGHT}],
        "categories": [{"id": 1, "name": "mud"}],
        "annotations": [defaults | annotation for annotation in annotations],
    } | sections


def cvat(*images, meta=""):
    attribute = '<attribute name="severity">heavy</attribute>'
    body = "".join(
        f'<image {head} width="{WIDTH}" height="{HEIGHT}">'
        + "".join(f'<{shape} label="mud">{attribute}</{shape.split()[0]}>' for shape in shapes)
        + "</image>"
        for head, shapes in images
    )
    return f"<annotations><meta>{meta}</meta>{body}</annotations>"


def task(*results, image="a.jpg"):
    return {"data": {"image": image}, "annotations": [{"result": list(results)}]}


def graded(grade="heavy", kind="rectanglelabels", **box):
    return [
        studio_result("r", "severity", "choices", [grade], **(box or BOX)),
        studio_result("r", "label", kind, ["mud"], **(box or BOX)),
    ]
