from types import SimpleNamespace

import timm
import torch

from ordinal_rcnn.modeling.vit import ViT
from ordinal_rcnn.training.feature_cache import FeatureCache


def cached_vit(folder, seed=0, gigabytes=1.0, blocks=(1, 2)):
    torch.manual_seed(seed)
    vit = ViT(timm.create_model("test_vit", num_classes=0), freeze_at=9, blocks=blocks).eval()
    vit.cache = FeatureCache(vit, str(folder), gigabytes)
    return vit


def test_other_weights_blocks_sizes_and_photos_never_share_features(tmp_path):
    images = torch.randn(2, 3, 64, 96)
    for seed, blocks in ((0, (1, 2)), (1, (1, 2)), (0, (2,)), (0, (1, 2))):
        for batch in (images, images.flip(0), images.reshape(2, 3, 96, 64)):
            vit = cached_vit(tmp_path, seed, blocks=blocks)
            cached = vit(batch)
            vit.cache = None
            torch.testing.assert_close(cached, vit(batch), atol=0.01, rtol=0.01)


def test_the_cache_keeps_to_its_size(tmp_path):
    vit = cached_vit(tmp_path, gigabytes=0.001)
    vit(torch.randn(40, 3, 256, 256))  # 2.6 MB of features
    assert 0.2e6 < sum(file.stat().st_size for file in tmp_path.rglob("*.val")) <= 1e6


def test_a_damaged_entry_is_computed_again(tmp_path):
    vit, images = cached_vit(tmp_path), torch.randn(1, 3, 256, 256)
    expected, _ = vit(images)
    (file,) = tmp_path.rglob("*.val")
    file.write_bytes(file.read_bytes()[:1000])
    assert torch.equal(vit(images)[0], expected)


def test_a_folder_that_cannot_be_made_is_named_and_changes_no_result(tmp_path, caplog):
    (tmp_path / "file").touch()
    images = torch.randn(1, 3, 64, 64)
    expected, _ = cached_vit(tmp_path / "folder")(images)
    assert torch.equal(cached_vit(tmp_path / "file")(images)[0], expected)
    assert "FEATURE_CACHE.DIR" in caplog.text


def test_on_a_full_disk_stored_features_are_read_and_new_ones_computed(tmp_path, monkeypatch):
    vit, (old, new) = cached_vit(tmp_path), torch.randn(2, 1, 3, 64, 64)
    stored, _ = vit(old)
    expected, _ = cached_vit(tmp_path / "elsewhere")(new)
    vit.cache._store._sql("PRAGMA query_only = ON")  # any write fails, as on a full disk
    assert torch.equal(vit(new)[0], expected)
    monkeypatch.setattr(vit, "_embed", None)  # so that computing anything fails
    assert torch.equal(vit(old)[0], stored)


def test_the_cache_leaves_room_for_checkpoints(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9))
    cached_vit(tmp_path)(torch.randn(1, 3, 256, 256))
    assert not list(tmp_path.rglob("*.val"))


def test_exact_features_are_those_of_no_cache_even_beside_rounded_ones(tmp_path, monkeypatch):
    vit, images = cached_vit(tmp_path), torch.randn(1, 3, 64, 64)
    rounded, _ = vit(images)
    vit.cache = None
    expected, _ = vit(images)
    vit.cache = FeatureCache(vit, str(tmp_path), 1, mixed=True, exact=True)
    assert torch.equal(vit(images)[0], expected) and not torch.equal(rounded, expected)
    monkeypatch.setattr(vit, "_embed", None)  # so that computing anything fails
    assert torch.equal(vit(images)[0], expected)
