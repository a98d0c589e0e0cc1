"""QWK on `val` against the number of grades, with `train`'s photos as the unlabelled pile.

    python benchmarks/labelling.py car_dirt --chart docs/labelling.svg
    python benchmarks/labelling.py car_dirt --train

The dataset's grades stand in for a person's. In each draw the photos have other hashes, so `label`
chooses others. By default only the neck and the photo head of the recipe for vehicles are trained,
briefly and on the plain photos, and random choice and no words are tried too. `--train` runs the
real `train` in their place, and counts the default policy's verdicts.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from detectron2.modeling import build_model
from matplotlib.axes import Axes
from tabulate import tabulate

import ordinal_rcnn as orc
from ordinal_rcnn.config import parse_config
from ordinal_rcnn.datasets import Dataset, load_dataset
from ordinal_rcnn.fleet.default_policy import action_grade
from ordinal_rcnn.labelling.grades import TAKEN_BACK, Grade
from ordinal_rcnn.labelling.job import Job
from ordinal_rcnn.labelling.settings import Settings
from ordinal_rcnn.labelling.words import DEFAULT_ENCODER
from ordinal_rcnn.ordinal import quadratic_weighted_kappa
from ordinal_rcnn.report.charts import chart
from ordinal_rcnn.structures.grades import CLEAN, decode, level_names
from ordinal_rcnn.training.feature_cache import existing_cache
from ordinal_rcnn.training.photo_grader import encode_samples, train_grader, with_soft_labels
from ordinal_rcnn.training.recipe import fit_config
from ordinal_rcnn.training.runs import set_up
from ordinal_rcnn.training.siglip import SigLIP

ITERATIONS = 250
CHOSEN, RANDOM, NO_WORDS = "With words", "With words, random photos", "Without words"


class Pile:
    """One draw: copies of the training photos, which `label` has ranked."""

    def __init__(self, data: Dataset, args: argparse.Namespace, folder: Path, draw: int) -> None:
        samples = data.split("train").samples
        rows = np.random.default_rng(0).permutation(len(samples))[: args.photos]
        self.samples = {samples[row].path.name: samples[row] for row in rows}
        self._names, self.output = level_names(data.grades), folder / "labelled"
        (folder / "photos").mkdir()
        for name, sample in self.samples.items():  # bytes after its end change no pixel
            (folder / "photos" / name).write_bytes(sample.path.read_bytes() + bytes(draw))
        describe = [text.partition("=")[::2] for text in args.describe]
        settings = Settings(input="../photos", grades=list(data.grades), describe=describe)
        self._job = job = Job(settings, self.output)
        job.read_photos(SigLIP(DEFAULT_ENCODER))
        job.write()
        chosen = [job.ranking.photos[row].sample.file_name for row in job.ranking.chosen]
        self.orders = {CHOSEN: chosen, RANDOM: np.random.default_rng(draw).permutation(chosen)}

    def label(self, names: Sequence[str]) -> Dataset:
        """Grade these photos and no others, and return the dataset that `label` writes."""
        grades = [Grade(name, TAKEN_BACK) for name in self.samples]
        grades += [Grade(name, self._names[self.samples[name].level]) for name in names]
        self._job.add_grades(grades)
        self._job.write()
        return load_dataset(self.output)


class Heads:
    """Trains the layers above the frozen ViT."""

    def __init__(self, data: Dataset, overrides: Sequence[str]) -> None:
        self._cfg = cfg = set_up("ordinal_rcnn_vehicles", data, overrides)
        fit_config(cfg)
        cfg.MODEL.ORDINAL_HEAD.WHOLE_PHOTO, cfg.MODEL.ROI_HEADS.NUM_CLASSES = True, 1
        cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST = 256, 512  # as with no boxes
        self._model, self._records = build_model(cfg).eval(), {}
        val = data.split("val").samples
        self._val, self._levels = encode_samples(self._model, cfg, val), [x.level for x in val]
        first = encode_samples(self._model, cfg, data.split("train").samples[:8])
        self._model.backbone.neck.fit_once([record["tokens"] for record in first])

    def _encode(self, samples: Sequence) -> list[dict]:
        """Encode photos by name, once for all draws."""
        new = [sample for sample in samples if sample.path.name not in self._records]
        records = encode_samples(self._model, self._cfg, new) if new else []
        self._records |= {x.path.name: record for x, record in zip(new, records, strict=True)}
        return [self._records[sample.path.name] for sample in samples]

    def qwk(self, labelled: Dataset, seed: int, words: bool = True) -> float:
        records = []
        graded = labelled.split("train").samples
        for sample, record in zip(graded, self._encode(graded), strict=True):
            one_hot = np.eye(len(labelled.grades) + 1)[sample.level].tolist()
            records += with_soft_labels([record], [one_hot], 1)
        if words and (soft := labelled.model_labels):
            probs = [label.probs for label in soft.labels]
            records += with_soft_labels(self._encode(soft.samples), probs, len(probs))
        grader = train_grader(self._model, self._cfg, records, ITERATIONS, seed)
        predicted = decode(np.array([grader.predict(record) for record in self._val]))
        return quadratic_weighted_kappa(self._levels, predicted)


def judge(weights: Path, data: Dataset) -> dict[str, float]:
    """Return a model's QWK on `val`, and shares of its verdicts."""
    val, predictor = data.split("val"), orc.load_predictor(weights)
    with existing_cache(predictor.backend.model, parse_config(predictor.card.config), exact=True):
        predictions = predictor.predict_split(val)
    for photo in predictions.images:
        photo.group = None  # each is judged alone
    verdicts, dirty = orc.decide(predictions).verdicts, action_grade(data.grades) + 1
    of_dirty = Counter(verdicts[x.file_name] for x in val.samples if x.level >= dirty)
    of_clean = Counter(verdicts[x.file_name] for x in val.samples if x.level == CLEAN)
    levels = [x.level for x in val.samples], [x.overall.level for x in predictions.images]
    return {
        "QWK": quadratic_weighted_kappa(*levels),
        "Dirty called ok": of_dirty["ok"] / of_dirty.total(),
        "Clean not ok": 1 - of_clean["ok"] / of_clean.total(),
    }


def measure(args: argparse.Namespace) -> Iterator[tuple[str, int, float]]:
    """Yield each result's name, its number of grades and its value."""
    data = load_dataset(args.dataset)
    heads = None if args.train else Heads(data, args.overrides)
    for draw in args.draws:
        with tempfile.TemporaryDirectory() as folder:
            pile = Pile(data, args, Path(folder), draw)
            for count in args.counts:
                labelled = pile.label(pile.orders[CHOSEN][:count])
                if heads:
                    results = {CHOSEN: heads.qwk(labelled, draw)}
                    results[NO_WORDS] = heads.qwk(labelled, draw, words=False)
                    results[RANDOM] = heads.qwk(pile.label(pile.orders[RANDOM][:count]), draw)
                else:
                    keys, run = [*args.overrides, "SEED", draw], Path(folder, f"run{count}")
                    results = judge(
                        orc.train(keys, dataset=labelled.path, output=run).weights, data
                    )
                yield from ((name, count, value) for name, value in results.items())


def draw_chart(results: dict[str, dict[int, list[float]]], path: Path) -> None:
    def draw(axes: Axes) -> None:
        for name, by_count in results.items():
            counts, values = list(by_count), np.array(list(by_count.values()))
            axes.plot(counts, values.mean(1), marker=".", label=name)
            axes.fill_between(counts, values.min(1), values.max(1), alpha=0.1)
        axes.set(xlabel="Photos that a person graded", ylabel="QWK on val", xticks=counts)
        axes.legend()

    path.write_text(chart(draw, "QWK by the number of grades", (6, 3.4)), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--counts", type=int, nargs="+", default=[8, 40, 100])
    parser.add_argument("--draws", type=int, nargs="+", default=range(5))
    parser.add_argument("--photos", type=int, help="the size of the pile; by default all")
    parser.add_argument("--describe", nargs="+", default=[], metavar="GRADE=SENTENCE")
    parser.add_argument("--train", action="store_true")
    parser.add_argument("--chart", type=Path, help="an SVG file for the curves")
    parser.add_argument("--set", nargs="+", default=[], dest="overrides", metavar="KEY VALUE")
    args = parser.parse_args()

    results: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name, count, value in measure(args):
        print(f"{count} grades, {name}: {value:.3f}", file=sys.stderr, flush=True)
        results[name][count].append(value)
    rows = [
        [name, *(f"{np.mean(x):.3f} ({min(x):.3f} to {max(x):.3f})" for x in by_count.values())]
        for name, by_count in results.items()
    ]
    print(f"Means and ranges of {len(args.draws)} draws.")
    print(tabulate(rows, ["Grades", *args.counts], "github"))
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
