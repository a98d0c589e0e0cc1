from ordinal_rcnn.evaluation.comparison import Entry, compare_entries
from ordinal_rcnn.report.comparison import format_comparison, write_comparison
from tests.evaluation.builders import graded_photos


def test_methods_are_compared_by_their_grades_of_whole_photos(tmp_path):
    levels, entries = [0, 1, 2, 3] * 15, []
    for name, wrong in (("poor", 30), ("good", 3)):
        entries.append(Entry(name, {}, {"method": name}))
        for seed in range(3):
            gt, predictions = graded_photos(levels, [2] * (wrong + seed) + levels[wrong + seed :])
            predictions.save(path := tmp_path / f"{name}{seed}.json")
            entries[-1].predictions[seed] = path
    result = compare_entries(gt, entries, "poor") | {"command": None}
    rows = {row["name"]: row for row in result["rows"]}
    assert rows["constant_level"]["figures"]["overall_QWK"]["by_seed"] == [0, 0, 0]
    verdicts = "overall_QWK against poor. Better: good. Worse: constant_level."
    assert format_comparison(result).endswith(verdicts)
    write_comparison(tmp_path / "page.html", result)
    assert verdicts in (tmp_path / "page.html").read_text(encoding="utf-8")
