"""The mapper that keeps each grade on its box."""

import copy
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data import detection_utils as utils
from detectron2.data import transforms as T
from detectron2.structures import BoxMode

from ..core.card import Preprocessing
from ..core.errors import OrdinalRCNNError
from ..core.photos import read_photo
from .recipe import preprocessing_of
from .window import RandomWindow

_MIN_VISIBLE = 0.35
"""A box that a crop leaves less of than this is no longer a training target."""


class OrdinalDatasetMapper(DatasetMapper):
    """A `DatasetMapper` whose instances carry `gt_grades`, taken from each annotation's `grade`.

    It reads photos as prediction does: upright, and decoded no larger than they are needed.

    Args:
        read_size: the size at which photos are read. For testing it is the network's input;
            for training, the largest that the augmentations ask for.
        cache_bytes: how many bytes of decoded training photos each process keeps.
        whole_photo: the labels are per photo, so no crop ever takes one away.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        read_size: Preprocessing,
        cache_bytes: int = 0,
        whole_photo: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(is_train, **kwargs)
        self.read_size = read_size
        self.whole_photo = whole_photo
        self._cache: dict[str, tuple[np.ndarray, int, int]] = {}
        self._cache_room = cache_bytes

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        arguments = super().from_config(cfg, is_train)
        test_size, window = preprocessing_of(cfg), cfg.INPUT.WINDOW
        if not is_train:
            return {**arguments, "augmentations": [], "read_size": test_size}

        min_size, max_size = max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN
        if window.SIZE:
            flips = [a for a in arguments["augmentations"] if isinstance(a, T.RandomFlip)]
            arguments["augmentations"] = [
                RandomWindow(test_size, window.SIZE, window.SCALE),
                *flips,
            ]
            arguments["recompute_boxes"] = cfg.MODEL.MASK_ON
            min_size = round(test_size.min_size * window.SCALE[1])
            max_size = round(test_size.max_size * window.SCALE[1])
        elif cfg.INPUT.CROP.ENABLED:
            min_size, max_size = 0, 10**6  # a crop is enlarged afterwards
        if jitter := cfg.INPUT.LIGHT_JITTER:
            factors = 1 - jitter, 1 + jitter
            arguments["augmentations"] += [T.RandomBrightness(*factors), T.RandomContrast(*factors)]
        return {
            **arguments,
            "read_size": Preprocessing(min_size=min_size, max_size=max_size),
            "cache_bytes": cfg.DATALOADER.CACHE_MB * 10**6 // max(cfg.DATALOADER.NUM_WORKERS, 1),
            "whole_photo": cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO,
        }

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        dataset_dict = copy.deepcopy(dataset_dict)
        image, width, height = self._read(dataset_dict)
        annotations = dataset_dict.pop("annotations", [])
        annotations = [box for box in annotations if self.is_train and not box.get("iscrowd")]
        corners = np.array(
            [
                BoxMode.convert(box["bbox"], box["bbox_mode"], BoxMode.XYXY_ABS)
                for box in annotations
            ]
        ).reshape(-1, 4)

        as_read = T.ResizeTransform(height, width, *image.shape[:2])
        augmented = T.AugInput(image, boxes=as_read.apply_box(corners.copy()))
        transforms = T.TransformList([as_read, self.augmentations(augmented)])
        image = augmented.image[:, :, ::-1] if self.image_format == "BGR" else augmented.image
        dataset_dict["image"] = torch.from_numpy(image.transpose(2, 0, 1).copy())
        if self.is_train:
            inside = augmented.boxes.clip(0, np.tile(image.shape[1::-1], 2))
            visible = self.whole_photo | (_areas(inside) >= _MIN_VISIBLE * _areas(augmented.boxes))
            dataset_dict["annotations"] = [annotations[i] for i in np.flatnonzero(visible)]
            self._transform_annotations(dataset_dict, transforms, image.shape[:2])
        return dataset_dict

    def _transform_annotations(
        self, dataset_dict: dict[str, Any], transforms: T.Transform, image_shape: tuple[int, int]
    ) -> None:
        annotations = dataset_dict.pop("annotations")
        if any("grade" not in box for box in annotations):
            raise OrdinalRCNNError(
                f"A box of {dataset_dict['file_name']} has no `grade`. Register the dataset with "
                "register_dataset, or give each annotation one (-1 is ungraded)."
            )
        for box in annotations:
            if not self.use_instance_mask:
                box.pop("segmentation", None)
            if not self.use_keypoint:
                box.pop("keypoints", None)
            utils.transform_instance_annotations(
                box, transforms, image_shape, keypoint_hflip_indices=self.keypoint_hflip_indices
            )
        instances = utils.annotations_to_instances(
            annotations, image_shape, mask_format=self.instance_mask_format
        )
        instances.gt_grades = torch.tensor([box["grade"] for box in annotations], dtype=torch.int64)
        if self.recompute_boxes and instances.has("gt_masks"):
            instances.gt_boxes = instances.gt_masks.get_bounding_boxes()
        dataset_dict["instances"] = utils.filter_empty_instances(instances)

    def _read(self, dataset_dict: dict[str, Any]) -> tuple[np.ndarray, int, int]:
        """Return the photo's RGB pixels at the read size, and its own width and height."""
        path = dataset_dict["file_name"]
        if path in self._cache:
            return self._cache[path]
        photo = read_photo(path, self._size_to_read, measure=not self.is_train)
        size = photo.width, photo.height
        stated = (
            dataset_dict.setdefault("width", size[0]),
            dataset_dict.setdefault("height", size[1]),
        )
        if size != stated:
            raise OrdinalRCNNError(
                f"{path} is {size[0]}x{size[1]} when upright, but its label says "
                f"{stated[0]}x{stated[1]}. Export the labels again from these photos."
            )
        if not self.is_train:
            dataset_dict.update(brightness=photo.brightness, sharpness=photo.sharpness)
        image = np.asarray(photo.image)
        if image.nbytes <= self._cache_room:
            self._cache_room -= image.nbytes
            self._cache[path] = image, *size
        return image, *size

    def _size_to_read(self, width: int, height: int) -> tuple[int, int]:
        size = self.read_size.resized(width, height)
        return min(size, (width, height)) if self.is_train else size


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).prod(1)
