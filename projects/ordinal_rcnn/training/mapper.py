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

from ..modeling.crops import MIN_VISIBLE, RandomWindow
from ..modeling.views import RandomView, build_views, view_seed, views_of_photo
from ..structures import masks
from ..structures.card import Preprocessing
from ..structures.errors import OrdinalRCNNError
from ..structures.grades import CLEAN, UNGRADED
from ..structures.photos import ResizeRule, read_photo
from .dataset_dicts import COCO_DROPS_GRADES
from .recipe import preprocessing_of

Record = dict[str, Any]

_IGNORED_GREY = 115
"""The grey that covers an area which is neither an object nor background."""


class OrdinalDatasetMapper(DatasetMapper):
    """A `DatasetMapper` whose instances carry `gt_grades`, taken from each annotation's `grade`.

    It reads photos as prediction does: upright, and decoded no larger than they are needed.

    Args:
        read_size: the size at which photos are read. For testing it is the network's input;
            for training, the largest that the augmentations ask for.
        cache_bytes: how many bytes of decoded training photos each process keeps.
        whole_photo: the labels are all per photo, so photos are never cut into windows.
        level_shape: (M, K + 1), the shape of the photo head's target, if the model has that head.
        uncropped: the augmentations of a photo whose dirt has no box, which a window might miss.
        views: if any, a photo only ever gets one of these augmentations, each with a fixed seed.
        views_per_photo: how many of those each photo gets.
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
        views_per_photo: int = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(is_train, **kwargs)
        self.read_size = read_size
        self.whole_photo = whole_photo
        self.level_shape, self.views, self.views_per_photo = level_shape, views, views_per_photo
        self.uncropped = T.AugmentationList(list(uncropped))
        self._cache: dict[object, Any] = {}
        self._free_bytes = cache_bytes

    @classmethod
    def from_config(cls, cfg: CfgNode, is_train: bool = True) -> dict[str, Any]:
        arguments = super().from_config(cfg, is_train)
        test_size, window = preprocessing_of(cfg), cfg.INPUT.WINDOW
        if not is_train:
            return {**arguments, "augmentations": [], "read_size": test_size}

        min_size, max_size = max(cfg.INPUT.MIN_SIZE_TRAIN), cfg.INPUT.MAX_SIZE_TRAIN
        flips = [a for a in arguments["augmentations"] if isinstance(a, T.RandomFlip)]
        if window.SIZE:
            crop = RandomWindow(test_size, window.SIZE, window.SCALE)
            arguments["augmentations"] = [crop, *flips]
            min_size = round(test_size.min_size * window.SCALE[1])
            max_size = round(test_size.max_size * window.SCALE[1])
        elif cfg.INPUT.CROP.ENABLED:
            min_size, max_size = 0, 10**6  # a crop is enlarged afterwards
        light = []
        if cfg.INPUT.LIGHT_JITTER:
            factors = 1 - cfg.INPUT.LIGHT_JITTER, 1 + cfg.INPUT.LIGHT_JITTER
            light = [T.RandomBrightness(*factors), T.RandomContrast(*factors)]
        if cfg.INPUT.VIEWS:
            count = arguments["views_per_photo"] = cfg.INPUT.VIEWS
            arguments["views"] = build_views(count, cfg.INPUT.VIEW_KINDS, test_size, flips, light)
            min_size, max_size = 2 * test_size.min_size, 2 * test_size.max_size
        head = cfg.MODEL.ORDINAL_HEAD
        if cfg.MODEL.PHOTO_HEAD.ENABLED > 0:
            num_outputs = cfg.MODEL.ROI_HEADS.NUM_CLASSES if head.WHOLE_PHOTO else 1
            arguments["level_shape"] = num_outputs, head.NUM_GRADES + 1
        return {
            **arguments,
            "augmentations": [*arguments["augmentations"], *light],
            "uncropped": [RandomView(test_size), *flips, *light],
            "read_size": Preprocessing(min_size=min_size, max_size=max_size),
            "cache_bytes": cfg.DATALOADER.CACHE_MB * 10**6 // max(cfg.DATALOADER.NUM_WORKERS, 1),
            "whole_photo": head.WHOLE_PHOTO,
        }

    def __call__(self, dataset_dict: Record) -> Record:
        record = copy.deepcopy(dataset_dict)
        annotations = record.pop("annotations", [])
        if not self.is_train:
            image, _ = self._augment(record, _corners([]), self.augmentations, self._size_to_read)
            return record | {"image": self._to_tensor(image)}

        crowds = [box for box in annotations if box.get("iscrowd")]
        annotations = [box for box in annotations if not box.get("iscrowd")]
        corners, ignored = _corners(annotations), _corners(crowds, record.get("ignored"))
        if self.views:
            image, transforms = self._random_view(record, corners)
        else:
            keep_whole = self.whole_photo or not record.get("boxed", True)
            how = self.uncropped if keep_whole and self.uncropped.augs else self.augmentations
            image, transforms = self._augment(record, corners, how, self._size_to_read)
        corners = transforms.apply_box(corners)
        if len(ignored):
            image = _cover_ignored(image, transforms.apply_box(ignored), corners)
        record["image"] = self._to_tensor(image)

        inside = corners.clip(0, np.tile(image.shape[1::-1], 2))
        visible = self.whole_photo | (_areas(inside) >= MIN_VISIBLE * _areas(corners))
        record["annotations"] = [annotations[i] for i in np.flatnonzero(visible)]
        if self.level_shape:
            all_visible = visible.all() and not len(ignored)
            record["levels"] = _level_target(record, self.level_shape, all_visible)
        elif not record.get("boxed", True):
            raise OrdinalRCNNError(
                f"{record['file_name']} has dirt without a box, and this model would learn it as "
                "clean. Use OrdinalRCNN, and let register_dataset(spec, cfg) add its photo head."
            )
        self._transform_annotations(record, transforms, image.shape[:2])
        return record

    def _augment(
        self, record: Record, corners: np.ndarray, how: T.Augmentation, read_size: ResizeRule
    ) -> tuple[np.ndarray, T.Transform]:
        """Return the augmented photo, and the transform to it from the photo's own pixels."""
        image, width, height = self._read(record, read_size)
        as_read = T.ResizeTransform(height, width, *image.shape[:2])
        augmented = T.AugInput(image, boxes=as_read.apply_box(corners.copy()))
        augmented.scene = record.get("scene")
        transforms = T.TransformList([as_read, how(augmented)])
        return augmented.image, transforms

    def _random_view(self, record: Record, corners: np.ndarray) -> tuple[np.ndarray, T.Transform]:
        count = record.get("views", self.views_per_photo)
        own = views_of_photo(record["file_name"], count, len(self.views))
        view = own[np.random.randint(len(own))]
        key = record["file_name"], view
        if key in self._cache:
            return self._cache[key]
        # The first view is read exactly as for testing, so that the two share cached features.
        how = self.views[view]
        read_size = self._size_to_read if view else how.augs[0].preprocessing.resized
        state = np.random.get_state()
        np.random.seed(view_seed(*key))
        image, transforms = self._augment(record, corners, how, read_size)
        np.random.set_state(state)
        self._store(key, image, transforms)
        return image, transforms

    def _to_tensor(self, rgb: np.ndarray) -> torch.Tensor:
        image = rgb[:, :, ::-1] if self.image_format == "BGR" else rgb
        return torch.from_numpy(image.transpose(2, 0, 1).copy())

    def _store(self, key: object, image: np.ndarray, *more: Any) -> None:
        """Keep a decoded image, and what belongs to it, until the cache is full."""
        if image.nbytes <= self._free_bytes:
            self._free_bytes -= image.nbytes
            self._cache[key] = image, *more

    def _transform_annotations(
        self, dataset_dict: Record, transforms: T.Transform, image_shape: tuple[int, int]
    ) -> None:
        annotations = dataset_dict.pop("annotations")
        if any("grade" not in box for box in annotations):
            raise OrdinalRCNNError(
                f"A box of {dataset_dict['file_name']} has no `grade` (-1 is ungraded). "
                f"{COCO_DROPS_GRADES}"
            )
        segmentations = [box.pop("segmentation", None) for box in annotations]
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
            bitmasks = [_mask(x, transforms, image_shape) for x in segmentations]
            instances.gt_masks = BitMasks(np.array(bitmasks))
            has_mask = instances.gt_has_mask = instances.gt_masks.nonempty()
            if self.recompute_boxes:
                around = instances.gt_masks.get_bounding_boxes()
                instances.gt_boxes.tensor[has_mask] = around.tensor[has_mask]
        dataset_dict["instances"] = utils.filter_empty_instances(instances, by_mask=False)

    def _read(self, dataset_dict: Record, resized: ResizeRule) -> tuple[np.ndarray, int, int]:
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
            self._store(path, image, *size)
        return image, *size

    def _size_to_read(self, width: int, height: int) -> tuple[int, int]:
        size = self.read_size.resized(width, height)
        return min(size, (width, height)) if self.is_train else size  # augmentations enlarge later


def _corners(annotations: list[Record], xywh_boxes: Sequence[Any] | None = None) -> np.ndarray:
    """Return the (R, 4) corners of some annotations, and of any further boxes."""
    boxes = [(box["bbox"], box["bbox_mode"]) for box in annotations]
    boxes += [(box, BoxMode.XYWH_ABS) for box in xywh_boxes or ()]
    corners = [BoxMode.convert(box, mode, BoxMode.XYXY_ABS) for box, mode in boxes]
    return np.array(corners, dtype=float).reshape(-1, 4)


def _mask(segmentation: Any, transforms: T.Transform, shape: tuple[int, int]) -> np.ndarray:
    """Return the (H, W) mask of a box's polygons or RLE. It is empty if the box has neither."""
    if isinstance(segmentation, dict):
        size = segmentation["size"][1], segmentation["size"][0]
        return transforms.apply_segmentation(masks.pixels(segmentation, size).astype(np.uint8)) > 0
    if not segmentation:
        return np.zeros(shape, bool)
    points = (transforms.apply_coords(np.array(x, float).reshape(-1, 2)) for x in segmentation)
    return masks.pixels([each.ravel().tolist() for each in points], (shape[1], shape[0]))


def _cover_ignored(image: np.ndarray, ignored: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Cover the ignored areas, so that what they show is not learned as background."""
    covered = np.zeros(image.shape[:2], dtype=bool)
    for value, boxes in ((True, ignored), (False, objects)):
        for x0, y0, x1, y1 in boxes.round().clip(0).astype(int):
            covered[y0:y1, x0:x1] = value
    return np.where(covered[..., None], np.uint8(_IGNORED_GREY), image)


def _level_target(record: Record, shape: tuple[int, int], all_visible: bool) -> torch.Tensor:
    """Return the photo head's target. It is unknown, or zero, if the worst dirt may be hidden."""
    num_outputs, num_levels = shape
    by_class, level = num_outputs > 1, record.get("level", UNGRADED)
    if "level_probs" in record and not by_class:
        return torch.tensor([record["level_probs"]]) if all_visible else torch.zeros(shape)
    levels = np.full(num_outputs, UNGRADED)
    if all_visible and (level == CLEAN or not by_class):
        levels[:] = level
    if by_class and record.get("class_grades"):
        levels[:] = CLEAN
        for class_id, grade in sorted(record["class_grades"]):
            levels[class_id] = UNGRADED if grade == UNGRADED else grade + 1
    return torch.from_numpy(levels[:, None] == np.arange(num_levels)).float()


def _areas(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2:] - corners[:, :2]).prod(1)
