"""`dataset init` reads a table by the photos on disk and the grades given, or refuses it."""

import openpyxl
import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.commands.dataset.init import init
from ordinal_rcnn.datasets import load_split
from ordinal_rcnn.structures.storage import locked
from tests.datasets.scenes import GRADES, SCENE, export, photos, write

WORDS = {"grades": GRADES}
NUMBERS = {"grades": ["1", "2", "3"], "clean": ["0"]}
ONE_HOT = "a.jpg,1,0,0,0 b.jpg,0,1,0,0 c.jpg,0,0,1,0 d.jpg,0,0,0,1"


def levels(folder, table, name="train.csv", **options):
    """Return the levels of the photos a to e, given a table with spaces between its rows."""
    photos(folder / "images", *(f"{stem}.jpg" for stem in "abcde"))
    write(folder / name, table.replace(" ", "\n"))
    init(folder, **options)
    return [sample.level for sample in load_split(folder, "train").samples]


@pytest.mark.parametrize(
    ("table", "scale"),
    [
        ("id_code,diagnosis a,0 b,1 c,2 d,3", NUMBERS),
        ("Wash_log,, no;Aufnahme;Befund 1;a;0 2;b;1 3;c;2 4;d;3", NUMBERS),
        ("code,state gone,0 lost,0 a,0 b,1 c,2 d,3", NUMBERS),
        ("photo,shot,camera,state yes,a,1,0 yes,b,2,1 no,c,1,2 yes,d,2,3", NUMBERS),
        ("image,fold,grade a,3,0 b,2,1 c,1,2 d,0,3", NUMBERS),
        ("image,level,state a,1,clean b,2,light c,3,moderate d,1,heavy", WORDS),
        ("image,sky,state a,light,clean b,dark,light c,dark,moderate d,light,heavy", WORDS),
        (f"filename,0,1,2,3 {ONE_HOT}", NUMBERS),
        (f"filename,clean,light,moderate,heavy {ONE_HOT} e.jpg,0,0,0,0", WORDS),
        (f"filename,clean,light-mud,moderate-mud,heavy-dust {ONE_HOT}", WORDS),
        (f"filename,clean,light,moderate,heavy,Unlabeled {ONE_HOT} e.jpg,0,0,0,0,1", WORDS),
        ("id,heavy,wet,light,clean,moderate a,,x,,x, b,,x,x,, c,,,,,x d,x,,,,", WORDS),
    ],
)
def test_the_photos_and_the_grades_show_the_columns(tmp_path, table, scale):
    assert levels(tmp_path, table, **scale) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("table", "scale", "message"),
    [
        ("image,kim,lee a,0,3 b,1,2 c,2,1 d,3,0", NUMBERS, "could be in 'kim', 'lee'"),
        ("image,doors,dirt a,0,3 b,1,3 c,2,1 d,3,0", NUMBERS, "could be in 'd"),
        ("image,fold,target a,0,3 b,1,3 c,2,1 d,3,0", NUMBERS, "could be in 'fold', 'target'"),
        ("front,rear,grade a,b,light c,d,heavy", WORDS, "each of the columns front, rear"),
        ("a.jpg,light b.jpg,heavy", WORDS, "no header"),
        ("code,grade x,light y,heavy", WORDS, "no column that names photos"),
        ("image,grade,camera a,A,1 b,B,2 c,C,3", NUMBERS, "--grades lacks 'A'"),
        (f"filename,clean,light,moderate,heavy {ONE_HOT}", {"grades": ["0", "1"]}, "lacks 'heavy'"),
        ("filename,clean,dirty a,1,0 b,0,1", {"grades": ["0", "1"]}, "lacks 'dirty'"),
        ("filename,light,heavy a,1,1 b,1,0", WORDS, "several grades"),
        ("image,light,moderate,heavy a,1,0,? b,0,1,0 c,0,0,1", WORDS, "line 2: heavy is '.'"),
    ],
)
def test_a_table_that_reads_two_ways_or_none_is_refused(tmp_path, table, scale, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        levels(tmp_path, table, **scale)


def test_a_one_hot_tables_draft_lists_its_columns(tmp_path):
    photos(tmp_path, "a.jpg", "b.jpg", "c.jpg", "d.jpg")
    write(tmp_path / "_classes.csv", f"filename,0,1,2,3 {ONE_HOT}".replace(" ", "\n"))
    text = init(tmp_path).path.read_text(encoding="utf-8")
    assert "grades: ['0', '1', '2', '3']" in text and "{attribute: flags}" in text


def test_numbered_photos_are_not_named_by_their_grades(tmp_path):
    photos(tmp_path, *(f"{number}.jpg" for number in range(1, 6)))
    write(tmp_path / "a.csv", "state,leaf\n3,1\n2,2\n1,3\n0,4\n3,5")
    (split,) = init(tmp_path, **NUMBERS).splits
    assert [sample.level for sample in split.samples] == [3, 2, 1, 0, 3]


def test_a_competitions_other_tables_hold_no_labels(tmp_path):
    write(tmp_path / "sampleSubmission.csv", "image_id,label\ne,3")
    write(tmp_path / "sample_solution.csv", "image_id,label\ne,3")
    write(tmp_path / "test.csv", "image_id,label\ne,")
    assert levels(tmp_path, "image_id,label a,0 b,1 c,2 d,3", **NUMBERS) == [0, 1, 2, 3]
    assert "test:" not in (tmp_path / "dataset.yaml").read_text(encoding="utf-8")


def test_json_lines(tmp_path):
    rows = '{"file_name":"a.jpg","label":"clean"} {"file_name":"b.jpg","label":"heavy"}'
    assert levels(tmp_path, rows, "images/metadata.jsonl", **WORDS) == [0, 3]


def test_a_workbook_of_grades_beside_boxes(tmp_path):
    export(tmp_path, "coco").unlink()
    book = openpyxl.Workbook()
    for row in (["Depot north"], ["Foto", "Zustand"], ["van2_clean", "heavy"]):
        book.active.append(row)
    book.save(tmp_path / "grades.xlsx")
    write(tmp_path / "~$grades.xlsx", "Excel's lock")
    (split,) = init(tmp_path, **WORDS).splits
    assert [sample.level for sample in split.samples] == [3, 2, 3]


@pytest.mark.parametrize(
    ("table", "encoding", "message"),
    [
        ("image,camera\nvan2_clean,2", "utf-8", "'camera' of .* could be grades"),
        ("image,등급\nvan2_clean,2", "cp949", "not utf-8 text"),
    ],
)
def test_a_doubtful_table_beside_boxes_is_not_passed_over(tmp_path, table, encoding, message):
    scene = {name: [("mud", "1", box[2]) for box in boxes] for name, boxes in SCENE.items()}
    export(tmp_path, "coco", scene).unlink()
    write(tmp_path / "a.csv", table, encoding)
    with pytest.raises(OrdinalRCNNError, match=message):
        init(tmp_path, **NUMBERS)
    assert init(tmp_path, format="coco", **NUMBERS).splits


def test_folders_of_grades_beat_a_table_of_something_else(tmp_path):
    photos(tmp_path, "light/a.jpg", "heavy/b.jpg")
    write(tmp_path / "sites.csv", "image,site\na.jpg,north\nb.jpg,south")
    (split,) = init(tmp_path, **WORDS).splits
    assert [sample.level for sample in split.samples] == [3, 1]


def test_a_run_inside_the_export_is_not_part_of_it(tmp_path):
    export(tmp_path, "voc").unlink()
    with locked(tmp_path / "runs/a"):
        export(tmp_path / "runs/a", "coco")
        assert len(init(tmp_path, **WORDS).splits[0].samples) == len(SCENE)


def test_a_manifest_and_predictions_beside_boxes_grade_nothing(tmp_path):
    export(tmp_path, "coco").unlink()
    rows = ["van1_front,1,light,by hand", "van1_rear,1,dark,machine", "van2_clean,2,light,by hand"]
    write(tmp_path / "photos.csv", "\n".join(["file_name,vehicle,sky,wash", *rows]))
    write(tmp_path / "predictions.csv", "file_name,grade\nvan2_clean,heavy")
    (split,) = init(tmp_path, **WORDS).splits
    assert [(one.level, one.group) for one in split.samples] == [(3, "1"), (2, "1"), (0, "2")]


def test_a_few_spaces_in_class_names_are_no_template(tmp_path):
    names = ["mentah", "kurang masak", "masak", "terlalu masak"]
    export(tmp_path, "csv", {"a.jpg": [(name, None, (1, 2, 3, 4)) for name in names]}).unlink()
    assert "{class_name: '{grade}'}" in init(tmp_path).path.read_text(encoding="utf-8")
