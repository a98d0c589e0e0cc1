import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.storage import write_csv
from ordinal_rcnn.structures.tables import fold, read_table


def table(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return read_table(tmp_path / "a.csv", ["file_name", "site"])


@pytest.mark.parametrize(
    "text",
    [
        'file_name,site\na.jpg,"north, 1"',
        "\ufefffile_name;site\r\na.jpg;north, 1\r\n",
        "file_name\tsite\ra.jpg\tnorth, 1\r",
        "sep=;\nfile_name;site;;\na.jpg;north, 1;;\n;;;\n",
        'Photos, by site\n\n File Name , SITE\n\n a.jpg , "north, 1"\n File Name , SITE\n',
    ],
)
def test_a_table_reads_however_it_was_saved(tmp_path, text):
    found = table(tmp_path, text)
    ((_, cells),) = found.rows
    assert [cells[found.column(name)] for name in ("file_name", "site")] == ["a.jpg", "north, 1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header row"),
        ("photo,site\na.jpg,north", "no header row with file_name, site.*'photo,site'"),
        ("file_name,site,Site\n", "two columns named 'site'"),
        ("file_name,site\na.jpg,north, 1", "line 2: 3 cells under 2 columns"),
        ('file_name,site\na.jpg,"north\nb.jpg,south\n', "Close its quote"),
    ],
)
def test_an_ambiguous_table_is_refused(tmp_path, text, message):
    with pytest.raises(OrdinalRCNNError, match=message):
        table(tmp_path, text)


def test_numbers(tmp_path):
    number = table(tmp_path, "file_name,site").number
    assert [number(2, "x", cell) for cell in ("1.5", "1,5", "0,125", "1e2")] == [
        1.5,
        1.5,
        0.125,
        100,
    ]
    for cell in ("1,234", "nan", "12 px"):
        with pytest.raises(OrdinalRCNNError, match=f"line 2: x is '{cell}'"):
            number(2, "x", cell)


def test_our_own_tables_read_back(tmp_path):
    write_csv(tmp_path / "a.csv", ["file_name", "site"], [["-a.jpg", "=1+1"]])
    assert read_table(tmp_path / "a.csv", ["site"]).rows == [
        (2, {"file_name": "-a.jpg", "site": "=1+1"})
    ]


def test_full_width_letters_name_the_same_thing():
    assert fold("\uff2d\uff55\uff44 \uff12") == fold("mud 2") != fold("mud 3")


def test_full_width_digits_are_a_number(tmp_path):
    assert table(tmp_path, "file_name,site").number(2, "x", "\uff18\uff0e\uff15") == 8.5
