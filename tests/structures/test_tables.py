import zipfile
from datetime import UTC, datetime

import openpyxl
import pytest

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.structures.storage import write_csv
from ordinal_rcnn.structures.tables import fold, read_table, read_times


def table(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return read_table(tmp_path / "a.csv", ["file_name", "site"])


@pytest.mark.parametrize(
    "text",
    [
        'file_name,site\na.jpg,"north, 1"',
        "\ufefffile_name;site\r\na.jpg;north, 1\r\n",
        "file_name\tsite\ra.jpg\tnorth, 1\r",
        '```csv\nfile_name,site\na.jpg,"north, 1"\n```\n',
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


def workbook(path, hidden=(), merged=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    for cells in merged:
        sheet.merge_cells(cells)
    book.save(path)
    return path


def test_a_workbook_reads_as_its_csv_would(tmp_path):
    rows = [
        ["Wash log"],
        [],
        [None, "File Name", "vehicle", "grade", "time"],
        [None, 101, "van 7", 2.0, datetime(2026, 2, 1, 9, 10)],
        [None, "b.jpg ", None, "#N/A"],
    ]
    sheets = {"notes": [["Ask Kim"]], "old": rows, "may": rows}
    path = workbook(tmp_path / "a.xlsx", ["old"], ["A1:E1", "C4:C5"], **sheets)
    found = read_table(path, ["file_name"])
    assert [(line, [cells[name] for name in found.header]) for line, cells in found.rows] == [
        (4, ["101", "van 7", "2", "2026-02-01 09:10:00"]),
        (5, ["b.jpg", "van 7", "#N/A", ""]),
    ]


def test_a_workbook_that_reads_two_ways_or_none_is_refused(tmp_path):
    path = workbook(tmp_path / "a.xlsx", may=[["file_name"]], june=[["file_name"]])
    with pytest.raises(OrdinalRCNNError, match="sheets may, june"):
        read_table(path, ["file_name"])
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(OrdinalRCNNError, match=r"a\.xlsx cannot be read as a workbook"):
        read_table(path, ["file_name"])


def test_an_opendocument_sheet(tmp_path):
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = "".join(
        f"<table:table-row>{cell.format(x)}</table:table-row>" for x in ("site", "north")
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", f'<table:table table:name="may">{rows}</table:table>')
    assert read_table(tmp_path / "a.ods", ["site"]).rows == [(2, {"site": "north"})]


def test_json_lines(tmp_path):
    path = tmp_path / "a.jsonl"
    path.write_bytes(b'{"file_name": "a.jpg", "x": {"y": 2.0}}\n\n{"file_name": "b.jpg"}')
    assert read_table(path, ["file_name"]).rows == [
        (1, {"file_name": "a.jpg", "x.y": "2"}),
        (3, {"file_name": "b.jpg", "x.y": ""}),
    ]
    path.write_bytes(b"{}\n[1]")
    with pytest.raises(OrdinalRCNNError, match="line 2 is not a JSON object"):
        read_table(path, ["file_name"])


@pytest.mark.parametrize(
    "cell",
    [
        *("2026-05-14T18:30", "2026/5/14 18:30:00", "2026:05:14 18:30:00", "20260514T1830"),
        *("14/05/2026 18:30", "14.05.2026, 18:30", "14-05-26 18:30", "18:30 14/05/2026"),
        *("5/14/2026 6:30\u202fPM", "5/14/26 18:30", "14 May 2026 18:30", "14-May-26 18:30"),
        *("Thursday, May 14, 2026 6:30 PM", "2026. 5. 14. 오후 6:30", "2026年5月14日 18:30"),
        "46156.7708333",
    ],
)
def test_a_time_however_it_was_saved(cell):
    assert read_times([cell]) == ({cell: datetime(2026, 5, 14, 18, 30)}, [])


@pytest.mark.parametrize("cell", ["2026-05-14T20:30+02:00", "14/05/2026 20:30 GMT+2"])
def test_a_time_keeps_its_zone(cell):
    assert read_times([cell]).found[cell] == datetime(2026, 5, 14, 18, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("column", "month"),
    [
        (["01/02/2026", "14/05/2026"], 2),
        (["01/02/2026", "5/14/2026"], 1),
        (["2026/01/02", "14/05/2026"], 1),
        (["26.01.02", "25.12.31"], 1),
        (["02/02/2026"], 2),
        (["01/02/2026", "03/02/2026", "2026-05-14"], None),
        (["01/02/2026", "14/05/2026", "5/14/2026"], None),
    ],
)
def test_the_column_settles_the_order_or_nothing_does(column, month):
    found, ambiguous = read_times(column)
    if month:
        assert (found[column[0]].year, found[column[0]].month, ambiguous) == (2026, month, [])
    else:
        assert column[0] in ambiguous and column[0] not in found


def test_a_part_of_a_date_is_no_date():
    cells = ["", "09:10", "14 May", "May 2026", "7", "010226", "31/02/2026", "2026-14-05", "soon"]
    assert read_times(cells) == ({}, [])


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "file_name\tsite\r\na.jpg\t북\r\n".encode("utf-16")),
        ("a.ndjson", '{"file_name": "a.jpg", "site": "북"}'.encode()),
    ],
)
def test_other_forms_of_text(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    ((_, cells),) = read_table(tmp_path / name, ["file_name"]).rows
    assert cells == {"file_name": "a.jpg", "site": "북"}


@pytest.mark.parametrize(
    "cell",
    [
        *("14.5.2026 18.30", "14-05-2026 18.30.00", "14.5.2026 klo 18.30", "14.05.2026, 18:30 Uhr"),
        *("2026/5/14 下午6:30", "2026年5月14日(木) 18時30分", "2026년 5월 14일 목요일 오후 6:30"),
        "20260514_183000",
    ],
)
def test_times_in_other_locales(cell):
    assert read_times([cell]).found == {cell: datetime(2026, 5, 14, 18, 30)}
