import pytest

from ordinal_rcnn.structures.wording import format_share


@pytest.mark.parametrize(
    ("share", "text"), [(0.996, "99.6%"), (0.99996, "99.996%"), (1, "100%"), (0.002, "0.2%")]
)
def test_a_share_is_never_rounded_to_all_or_nothing(share, text):
    assert format_share(share) == text
