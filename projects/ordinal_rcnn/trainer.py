"""The trainer."""

import logging
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, create_ddp_model, hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.modeling import build_model
from detectron2.utils import comm
from detectron2.utils.env import seed_all_rng
from detectron2.utils.events import EventWriter, JSONWriter, TensorboardXWriter
from torch import nn

from .evaluator import OrdinalCOCOEvaluator
from .inference import Predictor
from .modeling.devices import choose_device
from .structures.errors import OrdinalRCNNError, first_few
from .structures.storage import PathLike
from .training.backbone_features import PhotoEncoder, fit_outlier_model
from .training.checkpoint import (
    OrdinalCheckpointer,
    card_of,
    load_weights,
    make_card,
    read_checkpoint,
)
from .training.checks import check_config, check_data, check_fitted_config, warn_about_data
from .training.dataset_dicts import class_and_grade_names, training_hash
from .training.distillation import DistillMapper, Teacher
from .training.feature_cache import existing_cache, use_cache
from .training.loader import TrainLoader
from .training.mapper import OrdinalDatasetMapper
from .training.model_labelled import check_model_labels, model_labelled_samples
from .training.recipe import fit_config, training_samples
from .training.run_folder import (
    FINAL_MODEL,
    find_moved,
    guard_folder,
    move_aside,
    remove_periodic_checkpoints,
)
from .training.solver import SeededTrainer, build_optimizer
from .training.subject_fit import fit_subject_head
from .training.torch_backend import TorchBackend
from .training.tracking import DeferredWriter, ProgressLogger, tracking_hooks, write_record
from .training.validation import Results, ValidationHook, broadcast_buffers, validate
from .training.warm_start import keep_heads, warm_start

logger = logging.getLogger(__name__)


class OrdinalTrainer(DefaultTrainer):
    """A `DefaultTrainer` for graded datasets, whose runs resume exactly.

    It fills in the config's derived values, refuses bad input before the first iteration,
    validates as it goes and writes checkpoints with a model card. Use it as `DefaultTrainer`::

        register_dataset("dataset.yaml", cfg)
        trainer = OrdinalTrainer(cfg)
        trainer.resume_or_load(resume=True)
        trainer.train()
    """

    def __init__(self, cfg: CfgNode) -> None:
        # DefaultTrainer's own constructor cannot wrap a model for several CPU processes.
        TrainerBase.__init__(self)
        check_config(cfg)
        self._teacher = Teacher(cfg) if cfg.MODEL.TEACHER.WEIGHTS else None
        self.cfg = cfg = self._resolve_config(cfg)
        check_fitted_config(cfg)
        check_data([*cfg.DATASETS.TRAIN, *cfg.DATASETS.TEST])
        check_model_labels(cfg)
        warn_about_data(cfg)

        seed_all_rng(cfg.SEED)
        model = self.build_model(cfg)
        optimizer = self.build_optimizer(cfg, model)
        if self._teacher:
            self._teacher.copy_heads(model, cfg)
            loader: Iterable = TrainLoader(cfg, mapper=DistillMapper(self._teacher, model, cfg))
        else:
            loader = self.build_train_loader(cfg)
        devices = [torch.cuda.current_device()] if cfg.MODEL.DEVICE.startswith("cuda") else None
        ddp_model = create_ddp_model(model, broadcast_buffers=False, device_ids=devices)
        self._trainer = SeededTrainer(ddp_model, loader, optimizer, cfg)
        self.scheduler = self.build_lr_scheduler(cfg, optimizer)
        self.checkpointer = OrdinalCheckpointer(
            model,
            cfg.OUTPUT_DIR,
            card=make_card(cfg, *class_and_grade_names(cfg)),
            data_hash=training_hash(cfg),
            trainer=weakref.proxy(self),
        )
        self.max_iter = cfg.SOLVER.MAX_ITER
        self.register_hooks(self.build_hooks())

    def _resolve_config(self, cfg: CfgNode) -> CfgNode:
        """Return a frozen copy, with the derived values, the device and the seed filled in."""
        cfg = cfg.clone()
        cfg.defrost()
        keep_heads(cfg)
        fit_config(cfg, self._teacher.cfg if self._teacher else None)
        cfg.MODEL.DEVICE = choose_device(cfg.MODEL.DEVICE)
        if cfg.SEED < 0:
            cfg.SEED = int(comm.all_gather(np.random.default_rng().integers(2**31))[0])
        cfg.freeze()
        return self.auto_scale_workers(cfg, comm.get_world_size())

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        if cfg.MODEL.WEIGHTS:  # they replace timm's weights, so skip that download
            cfg = cfg.clone()
            cfg.defrost()
            cfg.MODEL.TIMM.PRETRAINED = False
        return build_model(cfg)

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
        return build_optimizer(cfg, model)

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Iterable:
        return TrainLoader(cfg)

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable:
        mapper = OrdinalDatasetMapper(cfg, is_train=False)
        return build_detection_test_loader(cfg, dataset_name, mapper=mapper)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        folder = Path(cfg.OUTPUT_DIR, "inference", dataset_name)
        return OrdinalCOCOEvaluator(dataset_name, output_dir=folder)

    def build_writers(self) -> list[EventWriter]:
        Path(self.cfg.OUTPUT_DIR).mkdir(parents=True, exist_ok=True)
        metrics = Path(self.cfg.OUTPUT_DIR, "metrics.json")
        return [JSONWriter(str(metrics)), TensorboardXWriter(self.cfg.OUTPUT_DIR)]

    def build_hooks(self) -> list[HookBase]:
        # Validation precedes the checkpoint, so that resuming never skips a validation.
        built = [
            hooks.LRScheduler(),
            hooks.CallbackHook(after_step=OrdinalTrainer._fit_subject_and_outliers),
            ValidationHook(self.cfg.TEST.EVAL_PERIOD, self._validate),
        ]
        if comm.is_main_process():
            period = self.cfg.SOLVER.CHECKPOINT_PERIOD or self.max_iter + 1
            built.append(hooks.PeriodicCheckpointer(self.checkpointer, period, max_to_keep=2))
            built += [DeferredWriter(), ProgressLogger(), *tracking_hooks(self.cfg)]
        return built

    def build_predictor(self, weights: PathLike | None = None) -> Predictor:
        """Return a `Predictor` of the model that is in training.

        Args:
            weights: the file that its predictions are to name as their model.
        """
        broadcast_buffers(self.checkpointer.model)
        backend = TorchBackend(self.checkpointer.model, self.checkpointer.card, weights)
        return Predictor(backend, self.cfg.MODEL.ROI_HEADS.SCORE_THRESH_TEST)

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from the output folder's last checkpoint, or else start from MODEL.WEIGHTS."""
        if resume and self.checkpointer.has_checkpoint():
            self._resume(self.checkpointer.get_checkpoint_file())
            return
        if resume:
            logger.warning("%s has no checkpoint, so training starts anew.", self.cfg.OUTPUT_DIR)
        if self.cfg.MODEL.WEIGHTS:
            # The same command may have moved these weights aside, and then been killed.
            weights = find_moved(self.cfg.MODEL.WEIGHTS, Path(self.cfg.OUTPUT_DIR))
            warm_start(self.checkpointer.model, self.checkpointer.card, weights)

    def _resume(self, path: str) -> None:
        checkpoint = read_checkpoint(path)
        if differences := self.checkpointer.differences(checkpoint, path):
            raise OrdinalRCNNError(
                f"Cannot resume from {path}: {first_few(differences, 3)}. Repeat that run's "
                f"command, or start a new run from it with `MODEL.WEIGHTS {path}` and no --resume."
            )
        load_weights(self.checkpointer.model, checkpoint["model"], path)
        self.checkpointer.card.familiar = card_of(checkpoint, path).familiar
        if "trainer" in checkpoint:
            self.load_state_dict(checkpoint["trainer"])
        self.start_iter = checkpoint["iteration"] + 1
        self.data_loader.start_iter = self.start_iter
        logger.info("Resuming from %s, after iteration %d.", path, self.start_iter)

    def train(self) -> None:
        """Train, validate, and write the checkpoints and the run's record to OUTPUT_DIR.

        An earlier run there is moved aside, unless this one resumes it.
        """
        cfg, is_finished = self.cfg, self.start_iter >= self.max_iter
        folder = Path(cfg.OUTPUT_DIR)
        use_cache(self.checkpointer.model, cfg)
        comm.synchronize()  # every process has read MODEL.WEIGHTS, which may be about to move
        if comm.is_main_process():
            guard_folder(folder)
            if not self.start_iter:
                move_aside(folder)
            if not is_finished:
                write_record(cfg, self.checkpointer.data_hash)
        logger.info(
            "Training for %d iterations of %d photos on %s, at an input size of %d px, into %s",
            *(self.max_iter, cfg.SOLVER.IMS_PER_BATCH, cfg.MODEL.DEVICE),
            *(cfg.INPUT.MIN_SIZE_TEST, cfg.OUTPUT_DIR),
        )
        if self._teacher and not is_finished:
            # The teacher is fixed, so a resumed run gets the same labels again.
            self.data_loader.dicts = self._teacher.add_pseudo_labels(self.data_loader.dicts, cfg)
        TrainerBase.train(self, self.start_iter, self.max_iter)
        if comm.is_main_process():
            remove_periodic_checkpoints(folder)
            if not is_finished:
                write_record(cfg, self.checkpointer.data_hash, round(self._trainer.seconds, 1))

    def _fit_subject_and_outliers(self) -> None:
        """Fit the subject head before each validation, and the outlier model at the end.

        Both read the backbone as it is at that iteration, and neither is trained by the optimizer.
        """
        cfg, model, card = self.cfg, self.checkpointer.model, self.checkpointer.card
        done, period = self.iter + 1, cfg.TEST.EVAL_PERIOD
        is_last = done == self.max_iter
        if not is_last and not (period and done % period == 0):
            return
        broadcast_buffers(model)
        samples = training_samples(cfg)
        if cfg.MODEL.SUBJECT.ENABLED:
            logger.info("Fitting the vehicle's outline.")
            outlined = self._teacher.add_outlines(samples) if self._teacher else samples
            fit_subject_head(PhotoEncoder(cfg, model), outlined)
        if is_last:
            samples += model_labelled_samples(cfg)
            card.familiar = fit_outlier_model(TorchBackend(model, card), samples)

    def _validate(self, final: bool) -> Results:
        if not final:
            return self.test_predictor(self.cfg, self.build_predictor(None))
        predictor = self.build_predictor(Path(self.cfg.OUTPUT_DIR, FINAL_MODEL))
        # The last scores are those of `predict`. Calibration and the report reuse these features.
        with existing_cache(self.checkpointer.model, self.cfg, exact=True):
            return self.test_predictor(self.cfg, predictor)

    @classmethod
    def test_predictor(cls, cfg: CfgNode, predictor: Predictor) -> Results:
        """Evaluate on DATASETS.TEST. Unlike `test`, this tiles and calibrates as `predict` does."""
        names = cfg.DATASETS.TEST
        if cfg.MODEL.KEYPOINT_ON:  # only Detectron2's own loop evaluates keypoints
            results = cls.test(cfg, predictor.backend.model)  # type: ignore[attr-defined]
            return {names[0]: results} if len(names) == 1 else results
        return {name: validate(predictor, name, cls.build_evaluator(cfg, name)) for name in names}

    def state_dict(self) -> dict[str, Any]:
        # Detectron2 0.6 leaves the optimizer's state out of its checkpoints.
        return {**super().state_dict(), "step": self._trainer.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._trainer.load_state_dict(state_dict["step"])
