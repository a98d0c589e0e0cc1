"""The meta-architecture: a `GeneralizedRCNN` that also learns from grades of whole photos."""

from collections import defaultdict
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, GeneralizedRCNN, detector_postprocess
from detectron2.structures import ImageList, Instances
from torch import Tensor
from torch.nn import functional as F

from ..roi_heads import OrdinalROIHeads
from ..structures.grades import Decoder, decode
from .backbone import BackboneOutput, as_encoder, encode_image, remove_padding
from .crops import crop_dense_maps
from .grade_map_head import GradeMapHead, build_photo_head
from .photo_head import PhotoHead, whole_photo_instances, worst_level
from .simple_pyramid import SimplePyramid
from .subject_head import SubjectHead, mask_background

Record = dict[str, Any]


@META_ARCH_REGISTRY.register()
class OrdinalRCNN(GeneralizedRCNN):
    """Adds a photo head and a subject head, where the labels call for them.

    Beside Detectron2's fields, a training record may hold:

    * `boxed`: False if the photo has dirt that its `instances` lack. The detector then skips it.
    * `levels`, `weight`: the photo head's target, zero if unknown, and its weight.
    * `teacher_map`, `teacher_evidence`: a teacher's (channels, H, W) feature map of stride 16,
      and its photo head's output for each cell of that map.

    Beside `instances`, an output holds:

    * `overall`, if it grades photos: the (K + 1,) probabilities of the photo's levels.
    * `grade_map`, with a `GradeMapHead`: (K, rows, columns) probabilities of at least each grade.
    * `subject`, with a subject head: (H, W) probabilities that the input's pixels show the vehicle.
      `overall` is then the vehicle's, and `overall_with_outside` the whole photo's.

    Args:
        grades_photos: if not, a photo head only draws its map, and the boxes grade the photo.
        whole_photo: there is no detector. Each class gets one detection, the whole photo.
        use_dense_maps: whether a head, a teacher, the crops or the feature cache need each image's
            own dense map. If none does, the model is a plain `GeneralizedRCNN`.
        dense_features: the feature maps that make up the dense map, on an FPN.
        map_crop: the minimum share of each side that a training crop of a dense map keeps.
        map_weight: a factor on the losses against a teacher's maps.
        test_score_thresh: the score threshold, applied after rescaling by P(dirty).
        decoder: how a distribution becomes one grade.
    """

    @configurable
    def __init__(
        self,
        *,
        photo_head: PhotoHead | None,
        subject_head: SubjectHead | None,
        grades_photos: bool,
        whole_photo: bool,
        use_dense_maps: bool,
        dense_features: list[str],
        map_crop: float,
        map_weight: float,
        test_score_thresh: float,
        decoder: Decoder,
        **kwargs: Any,
    ) -> None:
        if whole_photo:
            kwargs |= {"proposal_generator": None, "roi_heads": None}
        super().__init__(**kwargs)
        self.photo_head, self.subject_head = photo_head, subject_head
        self.grades_photos, self.whole_photo = grades_photos, whole_photo
        self.use_dense_maps = use_dense_maps
        self.dense_features, self.map_crop, self.map_weight = dense_features, map_crop, map_weight
        self.test_score_thresh, self.decoder = test_score_thresh, decoder
        if whole_photo and isinstance(self.backbone, SimplePyramid):
            self.backbone.stages.requires_grad_(False)  # DDP would wait for their gradients

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        arguments, model = super().from_config(cfg), cfg.MODEL
        encoder = as_encoder(arguments["backbone"], model.ROI_HEADS.IN_FEATURES)
        grades_photos, has_subject = model.PHOTO_HEAD.ENABLED > 0, model.SUBJECT.ENABLED > 0
        use_dense_maps = (
            grades_photos
            or has_subject
            or model.GRADE_MAP.ENABLED
            or cfg.INPUT.MAP_CROP < 1
            or cfg.INPUT.VIEWS != 0
            or model.TEACHER.WEIGHTS != ""
            or model.BACKBONE.NAME == "build_timm_map_backbone"
        )
        return arguments | {
            "subject_head": SubjectHead(encoder.stage_channels) if has_subject else None,
            "photo_head": build_photo_head(cfg, encoder.dense_channels),
            "grades_photos": grades_photos,
            "whole_photo": grades_photos and model.ORDINAL_HEAD.WHOLE_PHOTO,
            "use_dense_maps": use_dense_maps,
            "dense_features": model.ROI_HEADS.IN_FEATURES if use_dense_maps else [],
            "map_crop": cfg.INPUT.MAP_CROP,
            "map_weight": model.TEACHER.MAP_WEIGHT,
            "test_score_thresh": model.ROI_HEADS.SCORE_THRESH_TEST,
            "decoder": model.ORDINAL_HEAD.DECODER,
        }

    def forward(self, batched_inputs: list[Record]) -> Any:
        if not self.training or not self.use_dense_maps:
            return super().forward(batched_inputs)
        maps, features = self._encode(batched_inputs)
        losses = {}
        with torch.autocast(self.device.type, enabled=False):
            if self.photo_head:
                losses["loss_photo"] = self.photo_head.loss(maps, batched_inputs)
            if "teacher_map" in batched_inputs[0]:
                losses |= self._distillation_losses(torch.stack(maps).float(), batched_inputs)
        if not self.whole_photo:
            losses |= self._detector_losses(maps, features, batched_inputs)
        return losses

    def _encode(self, inputs: list[Record]) -> tuple[list[Tensor], dict[str, Tensor] | None]:
        """Return each image's dense map, and the batch's feature maps if the backbone made them."""
        encoder = as_encoder(self.backbone, self.dense_features)
        groups = defaultdict(list)
        for row, record in enumerate(inputs):
            groups[None if encoder.allows_padding else record["image"].shape].append(row)
        batches = [self.preprocess_image([inputs[row] for row in rows]) for rows in groups.values()]
        outputs = encoder.encode(batches)
        maps: dict[int, Tensor] = {}
        for rows, output in zip(groups.values(), outputs, strict=True):
            maps.update(zip(rows, output.dense, strict=True))
        return [maps[row] for row in range(len(inputs))], outputs[0].features

    def _detector_losses(
        self, maps: list[Tensor], features: dict[str, Tensor] | None, inputs: list[Record]
    ) -> dict[str, Tensor]:
        # If no photo has box labels, run the detector on the first with a weight of 0, so that
        # the loss reaches every parameter. DDP would otherwise wait for this process.
        boxed = [row for row, record in enumerate(inputs) if record.get("boxed", True)]
        rows, weight = (boxed, 1.0) if boxed else ([0], 0.0)
        targets = [inputs[row]["instances"].to(self.device) for row in rows]
        if features is None:
            maps = [maps[row] for row in rows]
            if self.map_crop < 1:
                maps, targets = crop_dense_maps(maps, targets, self.map_crop)
            features = self.backbone.pyramid(_pad_and_stack(maps))
        else:
            features = {name: batch[rows] for name, batch in features.items()}
        images = self._sizes_only([target.image_size for target in targets])
        proposals, proposal_losses = self.proposal_generator(images, features, targets)
        _, roi_losses = self.roi_heads(images, features, proposals, targets)
        return {name: loss * weight for name, loss in (roi_losses | proposal_losses).items()}

    def _distillation_losses(self, maps: Tensor, inputs: list[Record]) -> dict[str, Tensor]:
        """Return mean squared errors, each divided by the variance of the teacher's values."""

        def loss(predicted: Tensor, key: str) -> Tensor:
            target = torch.stack([record[key] for record in inputs]).to(predicted)
            variance = target.var((0, 2, 3)).mean()
            return self.map_weight * (F.mse_loss(predicted, target) / (variance + 1e-8))

        losses = {"loss_map": loss(maps, "teacher_map")}
        if self.photo_head and "teacher_evidence" in inputs[0]:
            evidence = torch.stack([self.photo_head(dense) for dense in maps])
            losses["loss_evidence"] = loss(evidence, "teacher_evidence")
        return losses

    def inference(
        self,
        batched_inputs: list[Record],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ) -> Any:
        if not self.use_dense_maps:
            return super().inference(batched_inputs, detected_instances, do_postprocess)
        results = []
        for row, record in enumerate(batched_inputs):
            given = detected_instances[row].to(self.device) if detected_instances else None
            output = self.predict(record["image"], given)
            found = output["instances"]
            if do_postprocess:
                height = record.get("height", found.image_size[0])
                width = record.get("width", found.image_size[1])
                results.append(output | {"instances": detector_postprocess(found, height, width)})
            else:
                results.append(found)
        return results

    def predict(self, image: Tensor, given: Instances | None = None) -> Record:
        """Return one (3, H, W) image's output, in its own pixels, and its `embedding`.

        Args:
            given: boxes to grade, in place of detecting any.
        """
        size: Any = image.shape[-2:]
        if torch.jit.is_tracing():  # as in ImageList, or the exported graph would fix the size
            size = torch.stack(list(size))
        encoded = encode_image(self, image, self.dense_features)
        found = given if self.whole_photo else self._detect(encoded, size, given)
        output: Record = {"instances": found}
        with torch.autocast(self.device.type, enabled=False):
            if self.photo_head:
                output = self._grade(self.photo_head, encoded.dense[0], found, size)
            if self.subject_head and given is None:
                output["subject"] = self.subject_head(encoded, size)
            if self.photo_head and self.grades_photos and "subject" in output:
                dense = encoded.dense[0]
                dense = mask_background(dense, self.photo_head(dense), output["subject"])
                output["overall_with_outside"] = output["overall"]
                output["overall"] = worst_level(self.photo_head.photo_probs(self.photo_head(dense)))
        return output | {"embedding": encoded.embeddings[0]}

    def _detect(self, encoded: BackboneOutput, size: Any, given: Instances | None) -> Instances:
        features = encoded.features or self.backbone.pyramid(encoded.dense[0][None])
        if given is not None:
            return self.roi_heads.forward_with_given_boxes(features, [given])[0]
        images = self._sizes_only([size])
        proposals, _ = self.proposal_generator(images, features, None)
        (found,), _ = self.roi_heads(images, features, proposals, None)
        return found

    def _grade(self, head: PhotoHead, dense: Tensor, found: Any, size: Any) -> Record:
        """Return the photo head's outputs: the photo's grade, its map, or both."""
        evidence, output = head(dense), {"instances": found}
        if self.grades_photos:
            output = self._grade_photo(head, evidence, found, size)
        if isinstance(head, GradeMapHead):
            output["grade_map"] = remove_padding(head.grade_map(evidence)[None], [size])[0]
        return output

    def _grade_photo(self, head: PhotoHead, evidence: Tensor, found: Any, size: Any) -> Record:
        level_probs = head.photo_probs(evidence)
        if self.whole_photo:
            found = whole_photo_instances(level_probs, size, found)
            overall = worst_level(level_probs)
        else:
            if isinstance(self.roi_heads, OrdinalROIHeads):  # a baseline keeps its own grades
                head.refine_boxes(found, evidence, level_probs)
            overall = level_probs[0]
        found.pred_grades = decode(found.pred_grade_probs, self.decoder)
        if found.has("scores"):
            found = found[(found.scores > self.test_score_thresh).nonzero()[:, 0]]
        return {"instances": found, "overall": overall}

    def _sizes_only(self, sizes: list[Any]) -> ImageList:
        """Return a stand-in for the images, of which the RPN and ROI heads read only the sizes."""
        return ImageList(self.pixel_mean, sizes)


def _pad_and_stack(maps: list[Tensor]) -> Tensor:
    if len(maps) == 1:
        return maps[0][None]
    rows, columns = (max(x.shape[axis] for x in maps) for axis in (1, 2))
    return torch.stack([F.pad(x, (0, columns - x.shape[2], 0, rows - x.shape[1])) for x in maps])
