"""One run of `label` on its output folder."""

import logging
import shutil
from collections.abc import Sequence
from itertools import count
from pathlib import Path

import numpy as np

from ..inference import Predictor
from ..inference.inputs import Input, Inputs
from ..structures.errors import OrdinalRCNNError, first_few
from ..structures.grades import CLEAN
from ..structures.storage import write_text
from ..structures.tables import read_table
from . import outputs, pile, words
from .dataset import Written, write_dataset
from .grades import Grade, Grades, Scale
from .ranking import Evidence, Ranking
from .settings import Settings

logger = logging.getLogger(__name__)


class Job:
    """Lists the photos. Call `take_grades`, `read_photos` and `write` in turn.

    Attributes:
        source: the folder of photos, as a dataset with no labels.
        others: the reason for each file that cannot be graded.
        ranking: as `write` last made it.
    """

    ranking: Ranking

    def __init__(self, settings: Settings, output: Path) -> None:
        self.output, self._settings, self.source = output, settings, settings.as_dataset(output)
        scale, (self.root,) = Scale(self.source.spec), self.source.unlabelled_folders
        self._sentences = settings.sentences(scale)
        self._datasets = settings.load_datasets(output, self.source.grades)
        self._photos, self.others = pile.list_photos(self.source)
        self.grades = Grades(scale, self.root, {x.sample.file_name: x.sha256 for x in self._photos})

    def take_grades(self, tables: Sequence[Path] = ()) -> None:
        """Read the folder's own tables and then these, and save them all before anything slow."""
        own = [self.output / name for name in (outputs.GRADES, outputs.CHOSEN)]
        own = [path for path in own if path.exists()]
        for path in [*own, *tables]:
            self.grades.read(path)
        self._settings.save(self.output)
        for path in own:  # both are about to be replaced
            if set(read_table(path, ["grade"]).header) - set(Grade._fields):
                places = (path.with_suffix(f".{number}.csv") for number in count(1))
                kept = shutil.copy(path, next(each for each in places if not each.exists()))
                logger.warning("%s has columns of your own, and is kept as %s.", path, kept)
        self.grades.save(self.output / outputs.GRADES)

    def add_grades(self, rows: Sequence[Grade]) -> None:
        """Save grades from the page, beside any that were typed into grades.csv meanwhile."""
        if (path := self.output / outputs.GRADES).exists():
            self.grades.read(path)
        self.grades.add(rows, "The page")
        self.grades.save(path)

    def read_photos(self, encoder: words.Encoder, predictor: Predictor | None = None) -> None:
        """Do the slow part: embed the photos, search for copies, and run any trained model."""
        if predictor and tuple(predictor.card.grades) != self.source.grades:
            raise OrdinalRCNNError(
                f"--weights has the grades {', '.join(predictor.card.grades)}, and not "
                f"{', '.join(self.source.grades)}. Give a model of the same scale."
            )
        photos = pile.read_photos(self._with_labelled(), encoder, self.output, self.others)
        if not photos:
            reasons = [f"{name} ({reason})" for name, reason in self.others.items()]
            raise OrdinalRCNNError(f"No photo can be read: {first_few(reasons, 3)}. Check --input.")
        embeddings = np.stack([photo.embedding for photo in photos])
        is_other = words.shows_something_else(embeddings, encoder, self._sentences)
        if is_other.mean() > 0.5:
            logger.warning(
                "The sentences fit few of the photos, so none is set aside for what it shows. "
                "Describe your scale with --describe."
            )
        else:
            for row in np.flatnonzero(is_other):
                photos[row].fault = photos[row].fault or "it seems to show something else"
        self._evidence = Evidence(
            photos,
            pile.find_copies(photos),
            words.word_scores(embeddings, encoder, self._sentences),
            describes_clean=not self._sentences or CLEAN in self._sentences,
            model_levels=self._expected_levels(predictor, photos) if predictor else None,
        )

    def write(self) -> Written | None:
        """Rank by the grades so far, and write every output."""
        self.ranking = Ranking(self._evidence, self.grades, len(self.source.grades))
        outputs.write_tables(self.output, self.ranking, self.others)
        write_text(self.output / outputs.PAGE, self.render(served=False))
        return write_dataset(self.ranking, self.source, self._datasets, self.output)

    def render(self, served: bool = True) -> str:
        """Return the page."""
        return outputs.render_page(
            *(self.output, self.root, self.ranking, self.grades, self.others),
            by_model=self._evidence.model_levels is not None,
            served=served,
        )

    def _with_labelled(self) -> list[pile.PilePhoto]:
        """Add the other datasets' photos. Of two labels for one file, grades.csv's wins."""
        photos = {photo.sample.path: photo for photo in self._photos}
        for dataset in self._datasets:
            for photo in pile.list_labelled(dataset, self.others):
                own = photos.get(photo.sample.path)
                if own and not own.split:
                    grade = self.grades.of(own.sample.file_name, own.sha256).grade
                    if grade and self.grades.scale.levels.get(grade) != photo.sample.level:
                        continue
                    self.others[own.sample.file_name] = f"it is labelled in {dataset.path}"
                photos[photo.sample.path] = photo
        return list(photos.values())

    def _expected_levels(
        self, predictor: Predictor, photos: Sequence[pile.PilePhoto]
    ) -> np.ndarray:
        inputs = [Input(photo.sample.file_name, str(photo.sample.path)) for photo in photos]
        run = predictor.predict_inputs(Inputs(self.root, inputs))
        levels = np.zeros(len(photos))
        for row, result in enumerate(run.images):
            if result.error is None and (overall := run.overall_of(result)):
                levels[row] = np.arange(len(overall.probs)) @ overall.probs
            else:
                photos[row].fault = result.error or "the model gives it no grade"
        return levels
