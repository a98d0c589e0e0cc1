"""`label`: from a folder of unlabelled photos to a dataset, with a few grades from a person."""

import logging
import re
import shlex
import sys
import threading
import webbrowser
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from ..datasets import load_dataset
from ..datasets.readers.yolo import YAML_SUFFIXES
from ..datasets.spec import SPEC_NAME
from ..labelling.dataset import Written
from ..labelling.job import Job
from ..labelling.outputs import CHOSEN, GRADES, PAGE, RANKING
from ..labelling.server import PageServer
from ..labelling.settings import Settings
from ..structures.display import Displayable
from ..structures.errors import first_few, needs_detectron2
from ..structures.storage import PathLike, locked
from ..structures.wording import counted
from .arguments import WORDS, Device, Group, Paths, Words, as_list, local_path
from .dataset.init import parse_aliases
from .load_predictor import load_predictor

logger = logging.getLogger(__name__)


@dataclass
class LabelResult(Displayable):
    """What `label` wrote into its `output` folder. Photos are named below `--input`.

    Attributes:
        ranking: the usable photos, from the highest grade down. It is no verdict.
        chosen: those that have no grade yet, the most useful first.
        set_aside: the reason for each other file.
        dataset: the spec for `train`, once photos of two levels have a grade.
    """

    output: Path
    ranking: list[str] = field(repr=False)
    chosen: list[str] = field(repr=False)
    set_aside: dict[str, str] = field(repr=False)
    dataset: Path | None
    summary: list[str]

    def _parts(self) -> list[str]:
        return self.summary

    def __str__(self) -> str:
        return "\n".join(self.summary)


def label(
    *,
    output: PathLike,
    input: PathLike | None = None,
    grades: Words = (),
    labels: Paths = (),
    serve: bool = False,
    describe: Annotated[Sequence[str] | Mapping[str, str | Sequence[str]], WORDS] = (),
    weights: PathLike | None = None,
    aliases: Annotated[Sequence[str] | Mapping[str, str], WORDS] = (),
    group: Group = (),
    manifest: PathLike | None = None,
    encoder: str | None = None,
    device: Device = "auto",
) -> LabelResult:
    """Rank unlabelled photos, choose which to grade, and turn a few grades into a dataset.

    It writes label.html, on which a person grades the photos, and chosen.csv, which lists them
    best first. With grades it also writes dataset.yaml for `train`, in which the other photos are
    model-labelled. A later run into the folder goes on from there, and needs no flag again.

    Args:
        output: A new folder, or that of an earlier run.
        input: The folder of photos.
        grades: The grades above clean, lowest first.
        labels: Tables with the columns `file_name` and `grade`, or datasets such as the depot's
            export. Their grades join the earlier ones.
        serve: Open the page from this machine, and save each grade as it is given.
        describe: GRADE=SENTENCE for two or more grades, as in `'clean=a healthy leaf'`. By default
            the sentences describe dirt on vehicles.
        weights: A trained model, which then ranks and chooses in place of the sentences.
        aliases: VALUE=GRADE for each value in a table that is no grade, as in `0=clean`.
        manifest: A table that gives each `file_name` its `vehicle`.
        encoder: A SigLIP model's name on the Hugging Face Hub, or its folder. By default
            google/siglip2-base-patch16-224, which is downloaded once (1.5 GB).
    """
    folder = local_path("--output", output)
    paths = [local_path("--labels", each) for each in as_list(labels)]
    tables = [x for x in paths if not x.is_dir() and x.suffix.lower() not in YAML_SUFFIXES]
    specs = [load_dataset(x.absolute()).path for x in paths if x not in tables]
    given = {
        "input": input and local_path("--input", input),
        "grades": list(map(str, as_list(grades))),
        "describe": _parse_descriptions(describe),
        "aliases": dict(parse_aliases(aliases)),
        "group": as_list(group),
        "manifest": manifest and local_path("--manifest", manifest),
        "encoder": str(Path(encoder).resolve()) if encoder and Path(encoder).is_dir() else encoder,
    }
    settings = Settings.update(folder, given, list(filter(None, specs)))
    with needs_detectron2("`label`"):
        from ..training.siglip import SigLIP

    siglip = SigLIP(settings.encoder, device)
    predictor = load_predictor(weights, device=device) if weights else None
    job = Job(settings, folder)
    with locked(folder):
        job.take_grades(tables)
        job.read_photos(siglip, predictor)
        written = job.write()
        if serve:
            _serve(job)
            job.take_grades()
            written = job.write()

    ranking = job.ranking
    names = [photo.sample.file_name for photo in ranking.photos]
    set_aside = {names[row]: reason for row, reason in ranking.reasons.items()} | job.others
    ranked, chosen = ([names[row] for row in rows] for rows in (ranking.ranked, ranking.chosen))
    summary = [*_describe_pile(job, set_aside), *_describe_next_step(job, written)]
    dataset = folder / SPEC_NAME if written else None
    return LabelResult(folder, ranked, chosen, set_aside, dataset, summary)


def _parse_descriptions(
    describe: Sequence[str] | Mapping[str, str | Sequence[str]],
) -> list[tuple[str, str]]:
    if isinstance(describe, Mapping):
        return [(name, text) for name, texts in describe.items() for text in as_list(texts)]
    return [text.partition("=")[::2] for text in as_list(describe)]


def _serve(job: Job) -> None:
    with PageServer(job.output, job.render, job.add_grades) as server:
        # As a warning, so that it shows in Python too.
        logger.warning("Grade at %s\nPress Finish there, or Ctrl+C here.", server.url)
        if sys.stdout.isatty():  # in a thread, since a text browser would not return
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()


def _describe_pile(job: Job, set_aside: Mapping[str, str]) -> list[str]:
    lines = [f"Ranked {counted(len(job.ranking.ranked), 'photo')} in {job.output / PAGE}"]
    if set_aside:
        kinds = Counter(re.sub(r"(?<=copy) of .*", "", reason) for reason in set_aside.values())
        lines.append(
            f"Set aside {counted(len(set_aside), 'file')}, named in {job.output / RANKING}"
        )
        lines += [f"  {number:,}: {reason}" for reason, number in kinds.most_common()]
    if absent := [row.file_name for row in job.grades.absent]:
        lines.append(
            f"The photos of {counted(len(absent), 'grade')} are gone or changed, so they are only "
            f"kept in {job.output / GRADES}: {first_few(absent)}"
        )
    return lines


def _describe_next_step(job: Job, written: Written | None) -> list[str]:
    output = shlex.quote(str(job.output))
    if not written:
        return [
            f"Next, grade photos of at least two levels; 40 are a good start. Fill in "
            f"{job.output / CHOSEN} and run this again, or use the page:",
            f"  ordinal-rcnn label --output {output} --serve",
        ]
    counts = {name: (job.ranking.levels == x).sum() for name, x in job.grades.scale.levels.items()}
    graded = ", ".join(f"{number:,} {name}" for name, number in counts.items())
    splits = ", ".join(f"{number:,} in {name}" for name, number in written.splits.items())
    spec = shlex.quote(str(job.output / SPEC_NAME))
    return [
        f"Graded by a person: {graded} ({splits}). Model-labelled: {written.model_labelled:,}.",
        f"Next:\n  ordinal-rcnn train --dataset {spec} --output runs/fleet",
    ]
