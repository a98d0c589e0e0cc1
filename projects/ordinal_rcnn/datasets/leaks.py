"""The leak check before training: no vehicle or photo may be both trained on and held out."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from ..structures.annotations import Sample, Split
from ..structures.errors import first_few
from ..structures.photos import PhotoError
from ..structures.vehicles import name_key
from ..structures.wording import counted
from .duplicates import find_duplicates, read_fingerprints

logger = logging.getLogger(__name__)

# Two shots of one scene can agree as well as a photo and its rotated copy. Published splits hold
# such pairs, and a few of them move no metric.
_CERTAIN_AGREEMENT = 0.95
_MAX_UNCERTAIN_SHARE = 0.01


class _Copy(NamedTuple):
    """The names of a held-out photo and of the training photo that it repeats."""

    name: str
    original: str
    agreement: float


def describe_leaks(
    training: Sequence[Split], held_out: Sequence[Split], others: Sequence[Split] = ()
) -> list[str]:
    """Return a phrase for the vehicles, and one for the photos, that both sides have.

    Args:
        others: the dataset's other splits. With them, the search for copies is that of
            `dataset split`, and so finds none in what that command wrote.
    """
    leaks = []
    sides = ([x for split in side for x in split.samples] for side in (training, held_out))
    if vehicles := shared_vehicles(*sides):
        leaks.append(f"{counted(len(vehicles), 'vehicle')} ({first_few(vehicles, 3)})")
    copies = _copies(training, held_out, others)
    examples = list({x.name: f"{x.name} is {x.original}" for x in copies}.values())
    phrase = f"copies of {counted(len(examples), 'photo')} ({first_few(examples, 3)})"
    are_few = len(examples) <= _MAX_UNCERTAIN_SHARE * sum(len(x.samples) for x in held_out)
    if not are_few or any(copy.agreement >= _CERTAIN_AGREEMENT for copy in copies):
        leaks.append(phrase)
    elif copies:
        logger.warning("Training may hold near %s: too few to change the scores.", phrase)
    return leaks


def shared_vehicles(training: Sequence[Sample], held_out: Sequence[Sample]) -> list[str]:
    """Return the held-out vehicles that training photos show too."""
    trained = {name_key(sample.vehicle) for sample in training if sample.vehicle}
    vehicles = {name_key(x.vehicle): x.vehicle for x in held_out if x.vehicle}
    return [vehicle for key, vehicle in vehicles.items() if key in trained]


def _copies(
    training: Sequence[Split], held_out: Sequence[Split], others: Sequence[Split]
) -> list[_Copy]:
    splits = [*training, *held_out, *others]
    photos = [(number, x) for number, split in enumerate(splits) for x in split.samples]
    results = read_fingerprints([sample.path for _, sample in photos])
    numbers, names, fingerprints = [], [], []
    for (number, sample), result in zip(photos, results, strict=True):
        if not isinstance(result, PhotoError):  # which is refused later, with its reason
            numbers.append(number)
            names.append(sample.file_name)
            fingerprints.append(result)
    held_out_numbers = range(len(training), len(training) + len(held_out))
    return [
        _Copy(names[match.second], names[match.first], match.agreement)
        for match in find_duplicates(fingerprints, numbers)
        if numbers[match.first] < len(training) and numbers[match.second] in held_out_numbers
    ]
