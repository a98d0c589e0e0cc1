"""Running the network on overlapping tiles, and merging detections across their seams."""

import math
from collections.abc import Callable

import numpy as np

from ..structures.card import Preprocessing
from ..structures.detections import NetworkOutput, RawDetections
from ..structures.grade_map import resample
from ..structures.grades import worst_of

_SAME_IOU = 0.5
"""Two tiles saw one object if its boxes overlap this much in the area that both tiles see."""
_EDGE_PIXELS = 4
"""A box that ends this near to a seam was cut by it."""


def tile_boxes(width: int, height: int, preprocessing: Preprocessing) -> np.ndarray:
    """Return the (T, 4) corners of evenly spread tiles that cover a resized photo."""
    side = preprocessing.tile_size or max(width, height)
    stride = max(1.0, side * (1 - preprocessing.tile_overlap))

    def spans(length: int) -> list[tuple[int, int]]:
        slack = max(0, length - side)
        starts = np.linspace(0, slack, math.ceil(slack / stride) + 1).round().astype(int)
        return [(start, start + min(side, length)) for start in starts]

    return np.array([(x0, y0, x1, y1) for y0, y1 in spans(height) for x0, x1 in spans(width)])


def detect_in_tiles(
    rgb: np.ndarray, detect: Callable[[np.ndarray], NetworkOutput], preprocessing: Preprocessing
) -> NetworkOutput:
    """Detect in a photo, tile by tile if the model asks for tiles and the photo is larger than one.

    Args:
        rgb: (H, W, 3) uint8 pixels, already at the size that `preprocessing.resized` gives.
        detect: runs the network on such an array.

    Returns:
        Detections in pixels of `rgb`. The photo's level is the worst of its tiles' levels.
    """
    height, width = rgb.shape[:2]
    if not 0 < preprocessing.tile_size < max(width, height):
        return detect(rgb)
    tiles = tile_boxes(width, height, preprocessing)
    views = [detect(np.ascontiguousarray(rgb[y0:y1, x0:x1])) for x0, y0, x1, y1 in tiles]
    embeddings = [view.embedding for view in views if view.embedding is not None]
    return NetworkOutput(
        _join([view.detections for view in views], tiles),
        _worst_tile([view.overall for view in views]),
        np.mean(embeddings, 0) if embeddings else None,
        _stitch([view.subject for view in views if view.subject is not None], tiles),
        _worst_tile([view.overall_with_outside for view in views]),
        _stitch_cells([view.grade_map for view in views if view.grade_map is not None], tiles),
    )


def _worst_tile(tile_probs: list[np.ndarray | None]) -> np.ndarray | None:
    given = [probs for probs in tile_probs if probs is not None]
    return worst_of(np.array(given)) if given else None


def _stitch(maps: list[np.ndarray], tiles: np.ndarray) -> np.ndarray | None:
    """Join (..., H, W) maps, each as large as its tile. Where they overlap, the highest counts."""
    if not maps:
        return None
    whole = np.zeros((*maps[0].shape[:-2], *tiles[:, :1:-1].max(0)), np.float32)
    for probs, (x0, y0, x1, y1) in zip(maps, tiles, strict=True):
        np.maximum(whole[..., y0:y1, x0:x1], probs, out=whole[..., y0:y1, x0:x1])
    return whole


def _stitch_cells(maps: list[np.ndarray], tiles: np.ndarray) -> np.ndarray | None:
    """Join (K, rows, columns) maps, on a grid whose cells are as large as theirs."""
    if not maps:
        return None
    # Widths and heights in pixels. The last tile ends at the photo's corner; the first starts at 0.
    photo, cell = tiles[-1, 2:], tiles[0, 2:] / maps[0].shape[:0:-1]
    cells = (tiles * np.tile(np.ceil(photo / cell) / photo, 2)).round().astype(int)
    sizes = (cells[:, 2:] - cells[:, :2]).tolist()
    return _stitch([resample(x, tuple(size)) for x, size in zip(maps, sizes, strict=True)], cells)


def _join(found: list[RawDetections], tiles: np.ndarray) -> RawDetections:
    width, height = tiles[:, 2:].max(0)
    raw = RawDetections.concatenate(found)
    sources = np.repeat(np.arange(len(tiles)), [len(part.scores) for part in found])
    raw = raw._replace(boxes=raw.boxes + tiles[sources][:, [0, 1, 0, 1]])

    seams = tiles != (0, 0, width, height)
    cut = seams[sources] & (abs(raw.boxes - tiles[sources]) <= _EDGE_PIXELS)
    objects = _link(raw, cut, tiles, sources)
    merged = [_merge(raw.select(rows), cut[rows]) for rows in objects]
    return RawDetections.concatenate(merged) if merged else raw


def _link(
    raw: RawDetections, cut: np.ndarray, tiles: np.ndarray, sources: np.ndarray
) -> list[np.ndarray]:
    """Group the rows that show one object, at most one row from each tile."""
    # Tiles and cut boxes reach a little past the seam, so that tiles that only touch still link.
    views = tiles + np.array([-1, -1, 1, 1]) * _EDGE_PIXELS
    boxes = np.where(cut, views[sources], raw.boxes)
    rows = [np.flatnonzero(sources == tile) for tile in range(len(tiles))]
    pairs = []
    for first, second in zip(*np.nonzero(np.triu(_shared_area(views, views), 1)), strict=True):
        low = np.tile(np.maximum(views[first, :2], views[second, :2]), 2)
        high = np.tile(np.minimum(views[first, 2:], views[second, 2:]), 2)
        ours, theirs = rows[first], rows[second]
        iou = _iou(boxes[ours].clip(low, high), boxes[theirs].clip(low, high))
        same = (iou >= _SAME_IOU) & (raw.classes[ours, None] == raw.classes[theirs])
        for i, j in zip(*np.nonzero(same), strict=True):
            strength = iou[i, j] * raw.scores[ours[i]] * raw.scores[theirs[j]]
            pairs.append((strength, ours[i], theirs[j]))

    groups = [{source: row} for row, source in enumerate(sources)]
    for _, first, second in sorted(pairs, reverse=True):
        if groups[first].keys().isdisjoint(groups[second]):
            joined = groups[first] | groups[second]
            for row in joined.values():
                groups[row] = joined
    return [
        np.array(list(group.values()))
        for row, group in enumerate(groups)
        if row == min(group.values())
    ]


def _merge(views: RawDetections, cut: np.ndarray) -> RawDetections:
    """Merge the detections that several tiles made of one object."""
    weights = views.scores * _area(views.boxes) + 1e-9
    whole = ~cut.any(1)
    hull = np.concatenate([views.boxes[:, :2].min(0), views.boxes[:, 2:].max(0)])
    # A tile that saw all of the object knows its box and its grade better than those that did not.
    if whole.any():
        best = views.boxes[np.where(whole, views.scores, -1).argmax()]
        if _area(best) >= _SAME_IOU * _area(hull):
            hull, weights = best, weights * whole
    probs = np.average(views.grade_probs, axis=0, weights=weights)
    masks = None
    if views.masks is not None:
        seen = zip(views.masks[weights > 0], views.boxes[weights > 0], strict=True)
        masks = np.max([_regridded(mask, box, hull) for mask, box in seen], 0)[None]
    score = views.scores.max(keepdims=True)
    return RawDetections(hull[None], score, views.classes[:1], probs[None], masks)


def _regridded(mask: np.ndarray, box: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Resample an (M, M) mask from its box to the box `target`, with zeros outside its own."""
    side, (start, end) = len(mask), box.reshape(2, 2)
    places = target[:2] + (np.arange(side)[:, None] + 0.5) / side * (target[2:] - target[:2])
    x, y = ((places - start) / np.maximum(end - start, 1e-9) * side - 0.5).T
    across, down = (
        (1 - abs(cells.clip(0, side - 1)[:, None] - np.arange(side))).clip(0)
        * (abs(cells + 0.5 - side / 2) <= side / 2)[:, None]
        for cells in (x, y)
    )
    return down @ mask @ across.T


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


def _shared_area(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    low = np.maximum(first[:, None, :2], second[:, :2])
    return (np.minimum(first[:, None, 2:], second[:, 2:]) - low).clip(0).prod(-1)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = _shared_area(first, second)
    return shared / np.maximum(_area(first)[:, None] + _area(second) - shared, 1e-9)
