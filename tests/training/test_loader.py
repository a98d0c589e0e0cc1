import itertools

import pytest
import torch
from detectron2.data import DatasetCatalog

from ordinal_rcnn.training.loader import TrainLoader, repeat_factors
from tests.training.builders import fitted


def test_photos_of_rare_pairs_are_drawn_more_often():
    def photos(count, *grades):
        return [{"annotations": [{"category_id": 0, "grade": x} for x in grades]}] * count

    factors = repeat_factors(photos(900, 0) + photos(40, 0, 1) + photos(1, 2) + photos(59), 0.16)
    # sqrt(0.16 / 0.04); a pair in one photo counts as one in ten.
    assert factors[[0, 900, 940, 941]].tolist() == pytest.approx([1, 2, 4, 1])


def test_an_epoch_shows_every_photo_once_clean_ones_too(trained):
    cfg = fitted(trained.spec, "DATALOADER.REPEAT_THRESHOLD", "0", config="ordinal_rcnn_instant")
    dicts = DatasetCatalog.get("synthetic_train")
    assert any(not record["annotations"] for record in dicts)
    batches = itertools.islice(TrainLoader(cfg), len(dicts) // 2)
    assert sorted(x["image_id"] for batch in batches for x in batch) == [
        x["image_id"] for x in dicts
    ]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_batch_is_the_same_from_any_start_with_any_workers(trained):
    cfg = fitted(trained.spec, config="ordinal_rcnn_instant")
    unbroken = next(itertools.islice(TrainLoader(cfg), 15, None))
    loader = TrainLoader(cfg, num_workers=2)
    loader.start_iter = 15
    for expected, record in zip(unbroken, next(iter(loader)), strict=True):
        assert torch.equal(expected["image"], record["image"])
