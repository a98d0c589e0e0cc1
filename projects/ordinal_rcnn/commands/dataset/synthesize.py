"""`dataset synthesize`: make photos with graded synthetic dirt."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from ...datasets import synthesis
from ...datasets.pool import NewDatasetResult
from ...datasets.rendering import CLASSES
from ...structures.storage import PathLike
from ..arguments import WORDS, Integer, Words, as_list, check_range, local_path
from . import parse_pairs


def synthesize(
    *,
    output: PathLike = "output/synthetic",
    counts: Annotated[Mapping[str, int] | Sequence[str], WORDS] = (),
    size: tuple[Integer, Integer] = (320, 240),
    classes: Words = CLASSES,
    mark_size: float = 0.2,
    photos: PathLike | None = None,
    boxed_share: float | None = None,
    unlabelled: Integer = 0,
    outlines: bool = False,
    seed: Integer = 0,
) -> NewDatasetResult:
    """Make photos with graded synthetic dirt, to try the commands without any labels.

    Args:
        output: A new or empty folder, or one that this command wrote, which is replaced.
        counts: The splits and their numbers of photos; by default `train=200 val=50`.
        size: WIDTH HEIGHT, from 96 to 8000 pixels. `--photos` keep their shape, and shrink to the
            longer of the two.
        classes: The kinds of dirt; by default all of `mud dust droppings 'water marks'`.
        mark_size: A typical mark's side as a share of the photo's shorter side, up to 0.4.
        photos: A folder of clean photos to paint on, in place of drawn cars. Each subfolder is one
            vehicle, as is each photo outside one. Give at least one vehicle for each split.
        boxed_share: Label as a fleet does: a grade for every photo, and boxes on this share of the
            dirty ones. By default all have boxes, and no photo has a grade of its own.
        unlabelled: The number of further photos, with no label, in the folder `unlabelled`.
        outlines: Also write each mark's mask and, as the spec's `subject`, each drawn car's.
        seed: The same flags and seed give the same files.
    """
    check_range("--boxed-share", boxed_share, 0, 1)
    check_range("--unlabelled", unlabelled, 0)
    check_range("--seed", seed, 0)
    spec = synthesis.synthesize(
        local_path("--output", output),
        counts=parse_pairs("--counts", counts, int) or synthesis.DEFAULT_COUNTS,
        size=size,
        seed=seed,
        classes=as_list(classes),
        mark_size=mark_size,
        photos=local_path("--photos", photos) if photos else None,
        boxed_share=boxed_share,
        unlabelled=unlabelled,
        outlines=outlines,
    )
    note = "The dirt is synthetic: it tests a pipeline, and says nothing of accuracy on real dirt."
    return NewDatasetResult(spec, [note])
