"""A whole photo's own grade beside boxes, in each place where a tool keeps it."""

import json

import pytest
import yaml

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.commands.dataset.init import init
from ordinal_rcnn.datasets import load_split
from tests.datasets.scenes import GRADES, WRITERS, photos, spec, studio_result, write

BOX = (8, 4, 24, 16)
SCENE = {"a.jpg": [("mud", "light", BOX)], "b.jpg": [("mud", "heavy", BOX)]}
SCENE |= {"c.jpg": [], "d.jpg": []}
UNGRADED_SCENE = {name: [("mud", None, BOX) for _ in boxes] for name, boxes in SCENE.items()}
STATED = {"a.jpg": "moderate", "b.jpg": "heavy", "c.jpg": "heavy", "d.jpg": "clean"}
LEVELS = {"a.jpg": (2, True), "b.jpg": (3, True), "c.jpg": (3, False), "d.jpg": (0, True)}


def edit_json(path, change):
    document = json.loads(path.read_bytes())
    change(document)
    write(path, document)


def cvat(tag):
    def add(folder, name, value):
        path, start = folder / "annotations.xml", f'<image name="{name}" width="80" height="40"'
        text = path.read_text(encoding="utf-8").replace(f"{start} />", f"{start}></image>")
        write(path, text.replace(f"{start}>", f"{start}>{tag.format(value)}"))

    return "cvat", add


def studio(kind, answer, control="overall"):
    def add(folder, name, value):
        result = studio_result(control, control, kind, answer(value))
        edit_json(
            folder / "export.json",
            lambda tasks: tasks[list(SCENE).index(name)]["annotations"][0]["result"].append(result),
        )

    return "label_studio", add


def labelme(fields):
    def add(folder, name, value):
        edit_json(folder / f"labels/{name[0]}.json", lambda file: file.update(fields(value)))

    return "labelme", add


def coco(fields):
    def add(folder, name, value):
        index = list(SCENE).index(name)
        edit_json(folder / "labels.json", lambda file: file["images"][index].update(fields(value)))

    return "coco", add


def datumaro(folder, name, value):
    if (folder / "labels.json").exists():
        (folder / "labels.json").rename(folder / "instances_default.json")
        write(folder / "labels_default.json", {"images": [], "categories": [], "annotations": []})

    def change(file):
        file["images"].append({"id": name, "file_name": name})
        file["categories"].append({"id": name, "name": value})
        file["annotations"].append({"image_id": name, "category_id": name})

    edit_json(folder / "labels_default.json", change)


def voc_field(folder, name, value):
    path = folder / f"labels/{name[0]}.xml"
    write(path, path.read_text(encoding="utf-8").replace("<size>", f"<dirt>{value}</dirt><size>"))


def voc_list(folder, name, value):
    write(folder / "ImageSets/Main/default.txt", "a\nb\nc\nd\n")
    with (folder / f"ImageSets/Main/{value}_default.txt").open("a", encoding="utf-8") as file:
        file.write(f"{name[0]}  1\nz -1\n")


def table_row(folder, name, value):
    with (folder / "boxes.csv").open("a", encoding="utf-8") as file:
        file.write(f"{name},,{value}\n")


def table_column(folder, name, value):
    header, *rows = (folder / "boxes.csv").read_text(encoding="utf-8").split()
    rows = [x + "," * (7 - x.count(",")) + value if x.startswith(name) else x for x in rows]
    write(folder / "boxes.csv", "\n".join([header.removesuffix(",whole") + ",whole", *rows]))


PLACES = {
    "cvat name": cvat('<tag label="{}"/><tag label="night"/>'),
    "cvat attribute": cvat('<tag label="photo"><attribute name="state">{}</attribute></tag>'),
    "cvat checkbox": cvat('<tag label="photo"><attribute name="{}">true</attribute></tag>'),
    "studio choice": studio("choices", lambda value: [value]),
    "studio taxonomy": studio("taxonomy", lambda value: [["dirt", value], ["night"]]),
    "labelme flags": labelme(lambda value: {"flags": {"light": False, "wet": True, value: True}}),
    "labelme description": labelme(lambda value: {"description": value}),
    "coco field": coco(lambda value: {"state": value, "camera": 2}),
    "coco attributes": coco(lambda value: {"attributes": {"severity": value}}),
    "coco nested": coco(lambda value: {"metadata": {"state": value, "camera": 2}}),
    "roboflow tags": coco(lambda value: {"extra": {"user_tags": ["night", value]}}),
    "datumaro labels": ("coco", datumaro),
    "voc field": ("voc", voc_field),
    "voc lists": ("voc", voc_list),
    "table row": ("csv", table_row),
    "table column": ("csv", table_column),
}


def tagged(folder, place, stated=STATED, scene=SCENE):
    format_, add = place
    photos(folder / "images", *scene)
    WRITERS[format_](folder, scene)
    for name, value in stated.items():
        add(folder, name, value)
    return folder


def levels(folder, **options):
    (split,) = init(folder, **{"grades": GRADES} | options).splits
    assert split.classes == ("mud",)
    return {sample.file_name: (sample.level, sample.boxed) for sample in split.samples}


@pytest.mark.parametrize("scene", [SCENE, UNGRADED_SCENE], ids=["graded", "ungraded"])
@pytest.mark.parametrize("place", PLACES)
def test_a_photos_own_grade_is_read(tmp_path, place, scene):
    assert levels(tagged(tmp_path, PLACES[place], scene=scene)) == LEVELS


@pytest.mark.parametrize("place", PLACES)
def test_a_grade_that_is_off_the_scale_is_never_clean(tmp_path, place):
    tagged(tmp_path, PLACES[place], STATED | {"c.jpg": "severe"})
    init(tmp_path)
    draft = yaml.safe_load((tmp_path / "dataset.yaml").read_bytes())
    del draft["draft"]
    write(tmp_path / "dataset.yaml", draft | {"grades": GRADES, "aliases": {}})
    split = load_split(tmp_path, "train")
    assert [sample.file_name for sample in split.samples] == ["a.jpg", "b.jpg", "d.jpg"]
    assert any("c.jpg" in note and "severe" in note for note in split.notes)


def test_a_rating_on_another_scale_needs_aliases(tmp_path):
    tagged(tmp_path, studio("rating", int), {"a.jpg": 3, "b.jpg": 4, "c.jpg": 4, "d.jpg": 1})
    with pytest.raises(OrdinalRCNNError, match="--grades lacks '1', '3', '4'"):
        levels(tmp_path)
    assert levels(tmp_path, aliases=["1=clean", "3=moderate", "4=heavy"]) == LEVELS


def test_two_choices_on_the_scale_are_refused_until_one_is_named(tmp_path):
    tagged(tmp_path, PLACES["studio choice"])
    _, add = studio("choices", lambda value: [value], "interior")
    for name, value in zip(SCENE, ["light", "heavy", "clean", "light"], strict=True):
        add(tmp_path, name, value)
    with pytest.raises(OrdinalRCNNError, match="both 'overall' and 'interior'"):
        levels(tmp_path)
    assert levels(tmp_path, grade_from="overall") == LEVELS


def test_a_choice_that_shares_a_word_with_the_scale_is_no_grade(tmp_path):
    tagged(tmp_path, PLACES["studio choice"])
    _, add = studio("choices", lambda value: [value], "lighting")
    for name, value in zip(SCENE, ["dark", "light", "light", "light"], strict=True):
        add(tmp_path, name, value)
    assert levels(tmp_path) == LEVELS


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (cvat('<tag label="{}"/>'), "schmutzig"),
        (cvat('<tag label="photo"><attribute name="state">{}</attribute></tag>'), "__undefined__"),
        (PLACES["studio choice"], "__undefined__"),
        (labelme(lambda value: {"flags": {value: True}}), "sale"),
        (labelme(lambda value: {"flags": {value: False, "heavy": False}}), "Clean"),
        (PLACES["labelme description"], "heavy on the door"),
        (PLACES["labelme description"], "mud on the door"),
        (PLACES["roboflow tags"], "bad"),
    ],
)
def test_a_lone_tag_that_is_not_understood_leaves_its_photo_out(tmp_path, place, value):
    found = levels(tagged(tmp_path, place, {"c.jpg": value}))
    assert "c.jpg" not in found and found["d.jpg"] == (0, True)


@pytest.mark.parametrize("place", ["cvat name", "labelme flags", "roboflow tags"])
def test_a_tag_that_the_spec_ignores_leaves_its_photo_clean(tmp_path, place):
    init(tagged(tmp_path, PLACES[place], {"c.jpg": "washbay"}), grades=GRADES)
    draft = yaml.safe_load((tmp_path / "dataset.yaml").read_bytes())
    write(tmp_path / "dataset.yaml", draft | {"ignore_classes": ["Washbay", "night", "wet"]})
    split = load_split(tmp_path, "train")
    assert [sample.level for sample in split.samples] == [1, 3, 0, 0]


@pytest.mark.parametrize(
    ("control", "stated", "is_taken"),
    [
        ("sharpness", {"c.jpg": 1}, False),
        ("rating", {"a.jpg": 1, "b.jpg": 2, "c.jpg": 1}, False),
        ("rating", {"c.jpg": 1}, True),
        ("whole", {"b.jpg": 4, "c.jpg": 1}, True),
    ],
)
def test_numbers_are_grades_only_if_their_name_or_the_boxes_say_so(
    tmp_path, control, stated, is_taken
):
    tagged(tmp_path, studio("rating", int, control), stated)
    aliases = ["1=clean", "2=light", "3=moderate", "4=heavy"]
    if not is_taken:
        with pytest.raises(OrdinalRCNNError, match=f"the numbers in '{control}' could be"):
            levels(tmp_path, aliases=aliases)
        (tmp_path / "dataset.yaml").unlink(missing_ok=True)
    found = levels(tmp_path, aliases=aliases, grade_from=None if is_taken else control)
    assert found["c.jpg"] == (0, True)


@pytest.mark.parametrize("place", ["cvat name", "labelme flags", "coco field", "voc lists"])
def test_tags_with_no_box_at_all(tmp_path, place):
    tagged(tmp_path, PLACES[place], scene={name: [] for name in SCENE})
    (split,) = init(tmp_path, grades=GRADES).splits
    assert [sample.level for sample in split.samples] == [2, 3, 3, 0]


def test_a_field_that_is_half_on_the_scale_leaves_no_photo_clean(tmp_path):
    found = levels(tagged(tmp_path, PLACES["coco field"], {"a.jpg": "awful", "c.jpg": "heavy"}))
    assert "c.jpg" not in found and found["d.jpg"] == (0, True)


def test_an_unknown_answer_is_not_clean_where_another_is_a_grade(tmp_path):
    found = levels(tagged(tmp_path, PLACES["coco field"], {"a.jpg": "heavy", "c.jpg": "awful"}))
    assert "c.jpg" not in found


def test_a_word_for_dirt_in_a_photos_path_is_no_tag(tmp_path):
    tagged(tmp_path, coco(lambda value: {"path": value}), {"c.jpg": "car dirt/light/c.jpg"})
    assert levels(tmp_path)["c.jpg"] == (0, True)


def test_graded_tags_do_not_hide_a_wrong_grade_from(tmp_path):
    tagged(tmp_path, PLACES["cvat name"])
    with pytest.raises(OrdinalRCNNError, match="no box has a grade"):
        load_split(spec(tmp_path, "cvat", "annotations.xml", grade_from=None), "train")
