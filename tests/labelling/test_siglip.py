"""The encoder, on a tiny SigLIP with random weights."""

import numpy as np
import pytest
import torch
from PIL import Image

from ordinal_rcnn import OrdinalRCNNError
from ordinal_rcnn.training import siglip
from ordinal_rcnn.training.siglip import SigLIP

transformers = pytest.importorskip("transformers")
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 255, (40, 60, 3), np.uint8))


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    """A model's folder, the model itself, and its tokenizer."""
    monkeypatch.setattr(siglip, "CACHE_FOLDER", str(tmp_path / "cache"))
    monkeypatch.setattr(siglip, "mixed_precision_type", lambda _: None)
    sizes = {"hidden_size": 16, "intermediate_size": 16}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.SiglipConfig(
        text_config=sizes | {"vocab_size": 8, "max_position_embeddings": 6},
        vision_config=sizes | {"image_size": 32},
    )
    torch.manual_seed(0)
    model = transformers.SiglipModel(config).eval()
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dirty", "car"]
    tokenizer = transformers.BertTokenizer(vocab={word: n for n, word in enumerate(words)})
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    return str(tmp_path / "model"), model, tokenizer


def test_its_embeddings_are_the_whole_models(tiny):
    folder, model, tokenizer = tiny
    processor = transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, resample=2)
    ids = tokenizer("a dirty car", padding="max_length", max_length=6, return_tensors="pt")
    with torch.no_grad():
        expected = model(input_ids=ids["input_ids"], **processor(IMAGE, return_tensors="pt"))
    encoder = SigLIP(folder, "cpu")
    assert encoder.photo(IMAGE) == pytest.approx(expected.image_embeds[0].numpy(), abs=5e-3)
    assert encoder.sentences(["A dirty car"]) == pytest.approx(
        expected.text_embeds.numpy(), abs=1e-5
    )


def test_a_later_run_loads_no_model_for_what_it_has_seen(tiny, monkeypatch):
    first = SigLIP(tiny[0], "cpu")
    photo, sentences = first.photo(IMAGE), first.sentences(["a car"])
    monkeypatch.setattr(siglip, "load_pretrained", lambda *_: pytest.fail("it was loaded"))
    later = SigLIP(tiny[0], "cpu")
    assert (later.photo(IMAGE) == photo).all() and (later.sentences(["a car"]) == sentences).all()
    with pytest.raises(pytest.fail.Exception):
        later.photo(IMAGE.rotate(180))


def test_a_folder_with_no_model_is_refused_by_name(tiny, tmp_path):
    with pytest.raises(OrdinalRCNNError, match=str(tmp_path)):
        SigLIP(str(tmp_path), "cpu").photo(IMAGE)
