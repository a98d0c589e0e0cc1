"""The mapper that keeps each grade on its box."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode, configurable
from detectron2.data import DatasetMapper
from detectron2.data import detection_utils as utils
from detectron2.data import transforms as T
from detectron2.structures import BitMasks, BoxMode

from ..modeling.map_crops import MIN_VISIBLE
from ..structures import masks
from ..structures.card import Preprocessing
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, UNGRADED
from ..structures.photos import Resized, read_photo
from .recipe import preprocessing_of
from .views import RandomView, view_augmentations, view_seed
from .window import RandomWindow

_BLANK = 115
"""The grey that covers an area which is neither an object nor background."""


class OrdinalDatasetMapper(DatasetMapper):
    """A `DatasetMapper` whose instances carry `gt_grades`, taken from each annotation's `grade`.

    It reads photos as prediction does: upright, and decoded no larger than they are needed.

    Args:
        read_size: the size at which photos are read. For testing it is the network's input;
            for training, the largest that the augmentations ask for.
        cache_bytes: how many bytes of decoded training photos each process keeps.
        whole_photo: the labels are per photo, so no crop ever takes one away.
        level_shape: the rows and levels of the photo head's targets, if the model has one.
        uncropped: the augmentations of a photo whose dirt is in an unknown place.
        views: if any, a photo is only ever seen in one of these fixed ways.
    """

    @configurable
    def __init__(
        self,
        is_train: bool,
        *,
        read_size: Preprocessing,
        cache_bytes: int = 0,
        whole_photo: bool = False,
        level_shape: tuple[int, int] | None = None,
        uncropped: Sequence[T.Augmentation] = (),
        views: Sequence[T.AugmentationList] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(is_train, **kwargs)
        self.read_size = read_size
        self.whole_photo = whole_photo
        self.level_shape, self.views = level_shape, views
        self.uncropped = T.AugmentationList(list(uncropped))
        self._cache: dict[object, Any] = {}
        self._cache_room = cache_bytes

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        arguments = super().from_config(cfg, is_train)
        test_size, window = preprocessing_of(cfg), cfg.INPUT.WINDOW
        if not is_train:
            return {**arguments, "augmentations": [], "read_size": test_size}

        min_size, max_size = max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN
        flips = [a for a in arguments["augmentations"] if isinstance(a, T.RandomFlip)]
        if window.SIZE:
            arguments["augmentations"] = [
                RandomWindow(test_size, window.SIZE, window.SCALE),
                *flips,
            ]
            min_size = round(test_size.min_size * window.SCALE[1])
            max_size = round(test_size.max_size * window.SCALE[1])
        elif cfg.INPUT.CROP.ENABLED:
            min_size, max_size = 0, 10**6  # a crop is enlarged afterwards
        light = []
        if jitter := cfg.INPUT.LIGHT_JITTER:
            factors = 1 - jitter, 1 + jitter
            light = [T.RandomBrightness(*factors), T.RandomContrast(*factors)]
        if cfg.INPUT.VIEWS:
            arguments["views"] = view_augmentations(cfg.INPUT.VIEWS, test_size, flips, light)
            min_size, max_size = 2 * test_size.min_size, 2 * test_size.max_size
        head = cfg.MODEL.ORDINAL_HEAD
        if cfg.MODEL.PHOTO_HEAD.ENABLED > 0:
            rows = cfg.MODEL.ROI_HEADS.NUM_CLASSES if head.WHOLE_PHOTO else 1
            arguments["level_shape"] = rows, head.NUM_GRADES + 1
        return {
            **arguments,
            "augmentations": [*arguments["augmentations"], *light],
            "uncropped": [RandomView(test_size), *flips, *light],
            "read_size": Preprocessing(min_size=min_size, max_size=max_size),
            "cache_bytes": cfg.DATALOADER.CACHE_MB * 10**6 // max(cfg.DATALOADER.NUM_WORKERS, 1),
            "whole_photo": head.WHOLE_PHOTO,
        }

    def __call__(self, dataset_dict: dict[str, Any]) -> dict[str, Any]:
        record = copy.deepcopy(dataset_dict)
        annotations = record.pop("annotations", [])
        annotations = annotations if self.is_train else []
        ignored = _corners(
            [box for box in annotations if box.get("iscrowd")], record.get("ignored")
        )
        annotations = [box for box in annotations if not box.get("iscrowd")]
        corners = _corners(annotations)

        image, transforms = (self._view if self.views else self._augment)(record, corners)
        corners = transforms.apply_box(corners)
        if self.is_train and len(ignored):
            image = _blank(image, transforms.apply_box(ignored), corners)
        image = image[:, :, ::-1] if self.image_format == "BGR" else image
        record["image"] = torch.from_numpy(image.transpose(2, 0, 1).copy())
        if not self.is_train:
            return record

        inside = corners.clip(0, np.tile(image.shape[1::-1], 2))
        visible = self.whole_photo | (_areas(inside) >= MIN_VISIBLE * _areas(corners))
        record["annotations"] = [annotations[i] for i in np.flatnonzero(visible)]
        if self.level_shape:
            record["levels"] = _levels(record, self.level_shape, visible.all() and not len(ignored))
        elif not record.get("boxed", True):
            raise OrdinalRCNNError(
                f"{record['file_name']} is dirty where no box says, and this model would "
                "learn it as clean. Call register_dataset(spec, cfg), which adds a photo head."
            )
        self._transform_annotations(record, transforms, image.shape[:2])
        return record

    def _augment(
        self, record: dict[str, Any], corners: np.ndarray, how: Any = None
    ) -> tuple[np.ndarray, T.Transform]:
        """Return the network's input, and what takes the photo's own pixels to it."""
        # The first view is the photo to the pixel as it is tested, so the two share features.
        as_tested = self.views and how is self.views[0]
        resized = how.augs[0].preprocessing.resized if as_tested else self._size_to_read
        image, width, height = self._read(record, resized)
        if how is None:
            whole = (self.is_train and not record.get("boxed", True)) or self.whole_photo
            how = self.uncropped if whole and self.uncropped.augs else self.augmentations
        as_read = T.ResizeTransform(height, width, *image.shape[:2])
        augmented = T.AugInput(image, boxes=as_read.apply_box(corners.copy()))
        transforms = T.TransformList([as_read, how(augmented)])
        return augmented.image, transforms

    def _view(self, record: dict[str, Any], corners: np.ndarray) -> tuple[np.ndarray, T.Transform]:
        view = np.random.randint(record.get("views", len(self.views)))
        if cached := self._cache.get(key := (record["file_name"], view)):
            return cached
        state = np.random.get_state()
        np.random.seed(view_seed(*key))
        image, transforms = self._augment(record, corners, self.views[view])
        np.random.set_state(state)
        self._keep(key, image, transforms)
        return image, transforms

    def _keep(self, key: object, image: np.ndarray, *more: Any) -> None:
        if image.nbytes <= self._cache_room:
            self._cache_room -= image.nbytes
            self._cache[key] = image, *more

    def _transform_annotations(
        self, dataset_dict: dict[str, Any], transforms: T.Transform, image_shape: tuple[int, int]
    ) -> None:
        annotations = dataset_dict.pop("annotations")
        if any("grade" not in box for box in annotations):
            raise OrdinalRCNNError(
                f"A box of {dataset_dict['file_name']} has no `grade`. Register the dataset with "
                "register_dataset, or give each annotation one (-1 is ungraded)."
            )
        outlines = [box.pop("segmentation", None) for box in annotations]
        for box in annotations:
            if not self.use_keypoint:
                box.pop("keypoints", None)
            utils.transform_instance_annotations(
                box, transforms, image_shape, keypoint_hflip_indices=self.keypoint_hflip_indices
            )
        instances = utils.annotations_to_instances(annotations, image_shape)
        instances.gt_grades = torch.tensor([box["grade"] for box in annotations], dtype=torch.int64)
        if annotations and all("grade_probs" in box for box in annotations):
            instances.gt_grade_probs = torch.tensor([box["grade_probs"] for box in annotations])
        if self.use_instance_mask and annotations:
            drawn = [_mask(outline, transforms, image_shape) for outline in outlines]
            instances.gt_masks = BitMasks(np.array(drawn))
            outlined = instances.gt_outlined = instances.gt_masks.nonempty()
            if self.recompute_boxes:
                around = instances.gt_masks.get_bounding_boxes()
                instances.gt_boxes.tensor[outlined] = around.tensor[outlined]
        dataset_dict["instances"] = utils.filter_empty_instances(instances, by_mask=False)

    def _read(self, dataset_dict: dict[str, Any], resized: Resized) -> tuple[np.ndarray, int, int]:
        """Return the photo's RGB pixels at a size, and its own width and height."""
        path = dataset_dict["file_name"]
        if path in self._cache:
            return self._cache[path]
        photo = read_photo(path, resized, measure=not self.is_train)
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
            dataset_dict["quality"] = photo.quality
        image = np.asarray(photo.image)
        if not self.views:
            self._keep(path, image, *size)
        return image, *size

    def _size_to_read(self, width: int, height: int) -> tuple[int, int]:
        size = self.read_size.resized(width, height)
        return min(size, (width, height)) if self.is_train else size


def _corners(annotations: list[dict[str, Any]], more: Sequence[Any] | None = None) -> np.ndarray:
    boxes = [(box["bbox"], box["bbox_mode"]) for box in annotations]
    boxes += [(box, BoxMode.XYWH_ABS) for box in more or ()]
    corners = [BoxMode.convert(box, mode, BoxMode.XYXY_ABS) for box, mode in boxes]
    return np.array(corners, dtype=float).reshape(-1, 4)


def _mask(outline: Any, transforms: T.Transform, shape: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) flags of a box's polygons or run lengths; none, if it has neither."""
    if isinstance(outline, dict):
        size = outline["size"][1], outline["size"][0]
        return transforms.apply_segmentation(masks.pixels(outline, size).astype(np.uint8)) > 0
    if not outline:
        return np.zeros(shape, bool)
    points = (transforms.apply_coords(np.array(x, float).reshape(-1, 2)) for x in outline)
    return masks.pixels([each.ravel().tolist() for each in points], (shape[1], shape[0]))


def _blank(image: np.ndarray, ignored: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Cover the ignored areas, so that what they show is not learned as background."""
    covered = np.zeros(image.shape[:2], dtype=bool)
    for value, boxes in ((True, ignored), (False, objects)):
        for x0, y0, x1, y1 in boxes.round().clip(0).astype(int):
            covered[y0:y1, x0:x1] = value
    return np.where(covered[..., None], np.uint8(_BLANK), image)


def _levels(record: dict[str, Any], shape: tuple[int, int], all_shown: bool) -> torch.Tensor:
    """Return the photo head's target. It is unknown if the dirtiest part may be out of sight."""
    rows, count = shape
    if "level_probs" in record and rows == 1:
        return torch.tensor(record["level_probs"]).reshape(shape) * bool(all_shown)
    level = record.get("level", UNGRADED)
    levels = np.full(rows, level if all_shown and (rows == 1 or level == CLEAN) else UNGRADED)
    if rows > 1 and record.get("class_grades"):
        levels[:] = CLEAN
        for class_id, grade in sorted(record["class_grades"]):
            levels[class_id] = UNGRADED if grade == UNGRADED else grade + 1
    return torch.from_numpy(levels[:, None] == np.arange(count)).float()


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).prod(1)
