"""Choosing a split for each photo. Nothing here reads or writes a file."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

_PASSES = 5


@dataclass(frozen=True, slots=True)
class Item:
    """What the choice of one photo's split rests on."""

    vehicle: Hashable
    placed: str | None = None
    """Its split after an earlier run, which it never leaves."""
    reserved: str | None = None
    """The one split that it may go to, because it is held out."""


@dataclass(frozen=True)
class Assignment:
    """Each photo's split, and the groups that are tied to more than one."""

    splits: list[str | None]
    """None for a new photo that would leak wherever it went."""
    torn: list[list[int]]
    groups: int


def assign(
    items: Sequence[Item],
    copies: Iterable[tuple[int, int]],
    counts: np.ndarray,
    weights: np.ndarray,
    shares: Mapping[str, float],
    vehicle_splits: Mapping[Hashable, set[str]],
    seed: int,
) -> Assignment:
    """Give every group of photos, joined by vehicle or by being copies, one split.

    Args:
        items: N photos.
        copies: pairs of indices into `items`.
        counts: (N, F) what each photo adds to the totals that are to be shared out.
        weights: (F,) how much each total's balance matters.
        shares: the splits that take free groups, and their relative sizes.
        vehicle_splits: where vehicles went in earlier runs, for those whose old photos are gone.
    """
    same_photo, joined = DisjointSet(range(len(items))), DisjointSet(range(len(items)))
    for first, second in copies:
        same_photo.merge(first, second)
        joined.merge(first, second)
    firsts: dict[Hashable, int] = {}
    homes: dict[Hashable, set[str]] = {}
    for index, item in enumerate(items):
        joined.merge(firsts.setdefault(item.vehicle, index), index)
        homes.setdefault(item.vehicle, set()).update([item.placed] if item.placed else [])
    homes = {key: home or vehicle_splits.get(key, set()) for key, home in homes.items()}

    def ties(indices: Iterable[int]) -> set[str]:
        wanted = (homes[items[i].vehicle] | {items[i].reserved or ""} for i in indices)
        return set().union(*wanted) - {""}

    groups = sorted(sorted(group) for group in joined.subsets())
    splits = [item.placed for item in items]
    free, torn = [], []
    for group in groups:
        tied_to = ties(group)
        if not tied_to:
            free.append(group)
        elif len(tied_to) > 1:
            torn.append(group)
        for index in group if tied_to else ():
            # In a torn group a new photo may still follow its own vehicle, if its copies agree.
            options = tied_to if len(tied_to) == 1 else ties(same_photo.subset(index))
            if splits[index] is None and len(options) == 1:
                may_go = len(tied_to) == 1 or homes[items[index].vehicle] == options
                splits[index] = min(options) if may_go else None

    names = list(shares)
    totals = np.array([counts[[split == name for split in splits]].sum(axis=0) for name in names])
    sizes = np.array([counts[group].sum(axis=0) for group in free]).reshape(-1, counts.shape[1])
    choices = _balance(sizes, totals, weights, np.array(list(shares.values()), dtype=float), seed)
    for group, choice in zip(free, choices, strict=True):
        for index in group:
            splits[index] = names[choice]
    return Assignment(splits, torn, len(groups))


def _balance(
    sizes: np.ndarray, totals: np.ndarray, weights: np.ndarray, shares: np.ndarray, seed: int
) -> np.ndarray:
    """Return a split for each of (G, F) groups, given the (S, F) totals already placed.

    It minimises the chi-squared distance between each split's part of every total and its
    share: greedily, large groups first, and then by moving one group at a time while that helps.
    """
    whole = (sizes.sum(axis=0) + totals.sum(axis=0)).clip(1)
    parts, held = sizes / whole * np.sqrt(weights), totals / whole * np.sqrt(weights)
    bulk = np.linalg.norm(parts, axis=1)
    order = np.argsort(-bulk * np.random.default_rng(seed).uniform(0.5, 1, len(parts)))
    choices = np.full(len(parts), -1)
    for _ in range(_PASSES):
        before = choices.copy()
        for group in order:
            if choices[group] >= 0:
                held[choices[group]] -= parts[group]
            choices[group] = ((2 * held + parts[group]) @ parts[group] / shares).argmin()
            held[choices[group]] += parts[group]
        if (choices == before).all():
            break

    # With few groups the nearest fit can leave a split with none.
    members = np.bincount(choices, minlength=len(shares)) + totals.any(axis=1)
    for empty in np.flatnonzero(members == 0):
        spare = np.flatnonzero(members[choices] > 1)
        if len(spare):
            group = spare[bulk[spare].argmin()]
            members[choices[group]] -= 1
            choices[group], members[empty] = empty, 1
    return choices
