from pathlib import Path

import pytest

from ordinal_rcnn.datasets import leaks
from ordinal_rcnn.datasets.duplicates import Match
from ordinal_rcnn.structures.annotations import Sample, Split


def split_of(name, count):
    names = [f"{name}{number}.jpg" for number in range(count)]
    return Split(name, (), (), Path(), tuple(Sample(Path(x), x, 1, 1, x) for x in names))


@pytest.mark.parametrize(
    ("second", "agreement", "count", "is_leak"),
    [
        (2, 0.99, 200, True),
        (2, 0.9, 20, True),
        (2, 0.9, 200, False),  # perhaps a second shot, and too rare to matter
        (1, 1.0, 20, False),  # both are training photos
    ],
)
def test_which_copies_are_a_leak(monkeypatch, second, agreement, count, is_leak):
    monkeypatch.setattr(leaks, "read_fingerprints", list)
    monkeypatch.setattr(leaks, "find_duplicates", lambda *_: [Match(0, second, agreement)])
    found = leaks.describe_leaks([split_of("train", 2)], [split_of("val", count)])
    assert found == (["copies of 1 photo (val0.jpg is train0.jpg)"] if is_leak else [])
