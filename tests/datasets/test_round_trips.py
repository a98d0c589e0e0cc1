"""Any scene, written in any format and saved in any usual way, reads back as itself."""

import tempfile
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ordinal_rcnn.datasets import load_split, require_photos
from tests.datasets.scenes import (
    HEIGHT,
    SCENE,
    WIDTH,
    WRITERS,
    as_scene,
    export,
    photos,
    read,
    spec,
    write,
)

SCALES = [
    ["light", "moderate", "heavy"],
    ["양호", "보통", "심각"],
    [str(number) for number in range(1, 11)],
    ["no", "yes"],
    ["heavy", "very heavy", "very-very heavy"],
]
CLASSES = ["mud", "water stain", "bird-lime", "흙/먼지 (dry)", "<b>&=1+1", 'say "a, b; c"']
NAMES = ["a.jpg", "a.b.c.JPG", "van 1/front.png", "van2/front.png", "차량/앞.jpg", "50% #1+.jpeg"]


def _quarters(low, high):
    return st.integers(4 * low, 4 * high).map(lambda quarters: quarters / 4)


@st.composite
def scenes(draw):
    grades = draw(st.sampled_from(SCALES))
    place = st.tuples(_quarters(0, 40), _quarters(0, 20), _quarters(2, 40), _quarters(2, 20))
    box = st.tuples(st.sampled_from(CLASSES), st.sampled_from([*grades, None]), place)
    scene = draw(st.dictionaries(st.sampled_from(NAMES), st.lists(box, max_size=4), max_size=4))
    return grades, scene | {"graded.jpg": [("mud", grades[-1], (1, 2, 3, 4))]}


@pytest.mark.parametrize("format_", WRITERS)
@settings(max_examples=20)
@given(scenes())
def test_a_scene_reads_back(format_, drawn):
    grades, scene = drawn
    with tempfile.TemporaryDirectory() as folder:
        path = export(Path(folder), format_, scene, grades=grades, classes=CLASSES)
        split = load_split(path, "train")
        require_photos(split)
    assert as_scene(split) == scene
    assert split.grades == tuple(grades)
    assert not split.notes


@settings(max_examples=20)
@given(
    st.sampled_from(SCALES), st.dictionaries(st.sampled_from(NAMES), st.integers(0, 9), min_size=1)
)
def test_folders_read_back(grades, ranks):
    chosen = {name: grades[rank % len(grades)] for name, rank in ranks.items()}
    expected = {
        f"{grade}/{name}": [("object", grade, (0, 0, WIDTH, HEIGHT))]
        for name, grade in chosen.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        photos(Path(folder) / "images", *expected)
        assert read(spec(Path(folder), "folders", "images", grades=grades)) == expected


SAVED = {
    "byte order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\r\n", "\n").replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text + "\n\n",
    "NFD": lambda text: unicodedata.normalize("NFD", text),
    "letter case": lambda text: text.replace("heavy", "HEAVY").replace("van1_rear.", "Van1_Rear."),
    "stray spaces": lambda text: text.replace("heavy", "heavy "),
}


@pytest.mark.parametrize("format_", WRITERS)
@pytest.mark.parametrize("change", SAVED)
def test_files_as_people_save_them(tmp_path, format_, change):
    scene = SCENE | {"차량.jpg": [("먼지", "light", (1, 2, 3, 4))]}
    path = export(tmp_path, format_, scene)
    for file in tmp_path.rglob("*"):
        if file.suffix in (".json", ".xml", ".txt", ".csv", ".yaml"):
            write(file, SAVED[change](file.read_bytes().decode()))
    split = load_split(path, "train")
    grades = {"HEAVY": "heavy"}
    assert {
        name: [(class_, grades.get(grade, grade), box) for class_, grade, box in boxes]
        for name, boxes in as_scene(split).items()
    } == scene


@pytest.mark.parametrize("format_", WRITERS)
def test_photos_copied_from_a_mac_are_found(tmp_path, format_):
    scene = {"차량.jpg": SCENE["van1_front.jpg"]}
    path = export(tmp_path, format_, scene)
    (tmp_path / "images/차량.jpg").rename(
        tmp_path / "images" / unicodedata.normalize("NFD", "차량.jpg")
    )
    write(tmp_path / "images/._차량.jpg", "side file")
    split = load_split(path, "train")
    require_photos(split)
    assert as_scene(split) == scene
    assert not split.notes
