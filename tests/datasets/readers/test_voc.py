"""What is particular to Pascal VOC files."""

from tests.datasets.documents import split_of
from tests.datasets.scenes import WIDTH, as_scene


def test_voc_with_a_stale_name_no_size_and_a_part(tmp_path):
    corners = "<bndbox><ymax>9</ymax><xmin>1</xmin><ymin>2</ymin><xmax>8.5</xmax></bndbox>"
    text = f"""<annotation><filename>IMG_01.jpg</filename><size><width>0</width></size><object>
        <part><name>edge</name>{corners.replace("9", "5")}</part>
        <name>mud</name><severity>heavy</severity>{corners}</object></annotation>"""
    split = split_of(tmp_path, "voc", "labels/a.xml", text)
    assert as_scene(split) == {"a.jpg": [("mud", "heavy", (1, 2, 7.5, 7))]}
    assert split.samples[0].width == WIDTH
