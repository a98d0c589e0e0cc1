import pytest

from ordinal_rcnn.training import siglip
from tests.labelling.builders import ColourEncoder, draw_pile


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """A pile of 24 photos, which `label` reads with the stand-in encoder."""
    monkeypatch.setattr(siglip, "SigLIP", ColourEncoder)
    return draw_pile(tmp_path / "photos")
