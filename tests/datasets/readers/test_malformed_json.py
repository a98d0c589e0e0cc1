"""A wrong value in any JSON format gets an error message."""

import json

import pytest

from ordinal_rcnn import OrdinalRCNNError
from tests.datasets.scenes import SCENE, export, read, write


@pytest.mark.parametrize("format_", ["coco", "label_studio", "labelme"])
def test_a_wrong_value_anywhere_in_json_is_never_a_traceback(tmp_path, format_):
    path = export(tmp_path, format_, {"a.jpg": SCENE["van1_front.jpg"][:1]})
    (file,) = tmp_path.rglob("*.json")
    refused = 0
    for document in _mutations(json.loads(file.read_bytes())):
        write(file, json.dumps(document))
        try:
            read(path)
        except OrdinalRCNNError:
            refused += 1
    assert refused > 20


def _mutations(value):
    yield from (None, 7, "text", [[]], {"key": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            yield {other: kept for other, kept in value.items() if other != key}
            yield from (value | {key: changed} for changed in _mutations(item))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in _mutations(value[0]))
