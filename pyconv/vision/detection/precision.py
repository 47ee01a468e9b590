"""Average precision as the COCO benchmark defines it, without its crowds and size ranges."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pyconv._arguments import positive_integer
from pyconv._tensor import Tensor
from pyconv.ops.host import on_host
from pyconv.vision.detection.objects import Objects, boxes_and_labels
from pyconv.vision.ops import box_iou

_RECALLS = np.linspace(0, 1, 101)
_ROUNDING = 1e-10  # lets a box that equals its target reach a threshold of 1


class _Contest(NamedTuple):
    """One class in one image: its detections, best first, and the objects that they compete for."""

    label: int
    scores: np.ndarray
    found: np.ndarray
    true: np.ndarray


def mean_average_precision(
    detections: Sequence[Objects],
    targets: Sequence[Objects],
    iou_threshold: float | Sequence[float] | np.ndarray = 0.5,
    max_detections: int = 100,
) -> float:
    """The mean of `average_precision` over the classes. COCO's main figure has the thresholds 0.5, 0.55 … 0.95."""
    precisions = average_precision(detections, targets, iou_threshold, max_detections)
    if not precisions:
        raise ValueError("mean_average_precision: the targets hold no object, so there is no recall to measure")
    return float(np.mean(list(precisions.values())))


def average_precision(
    detections: Sequence[Objects],
    targets: Sequence[Objects],
    iou_threshold: float | Sequence[float] | np.ndarray = 0.5,
    max_detections: int = 100,
) -> dict[int, float]:
    """For each class in `targets`, the mean precision at 101 recalls; with several thresholds, also over those.

    Of each class, an image's best `max_detections` count.
    """
    thresholds = np.atleast_1d(np.asarray(iou_threshold, np.float64))
    if not thresholds.size or not ((thresholds > 0) & (thresholds <= 1)).all():
        raise ValueError(f"average_precision: iou_threshold must be above 0 and at most 1, got {iou_threshold}")
    if len(detections) != len(targets):
        raise ValueError(f"average_precision: got detections for {len(detections)} images, targets for {len(targets)}")
    limit = positive_integer("average_precision", "max_detections", max_detections)
    contests = list(_contests(detections, targets, limit))
    scores, hits, objects = defaultdict(list), defaultdict(list), Counter[int]()
    for contest, overlaps in zip(contests, _overlaps(contests)):
        scores[contest.label].append(contest.scores)
        hits[contest.label].append(_hits(overlaps, np.minimum(thresholds, 1 - _ROUNDING)))
        objects[contest.label] += len(contest.true)
    return {
        label: _area(np.concatenate(scores[label]), np.concatenate(hits[label]), count)
        for label, count in sorted(objects.items())
        if count
    }


def _contests(detections: Sequence[Objects], targets: Sequence[Objects], limit: int) -> Iterator[_Contest]:
    for number, (detected, target) in enumerate(zip(detections, targets)):
        place = f"detections[{number}]"
        found, found_labels = boxes_and_labels(detected, place)
        true, true_labels = boxes_and_labels(target, f"targets[{number}]")
        scores = on_host(detected["scores"]).astype(np.float64) if "scores" in detected else None
        if scores is None or scores.shape != found_labels.shape or np.isnan(scores).any():
            raise ValueError(f"{place}: expected scores, a number for each box; detections come before targets")
        ranking = np.argsort(-scores, kind="stable")
        for label in np.union1d(found_labels, true_labels).tolist():
            best = ranking[found_labels[ranking] == label][:limit]
            yield _Contest(label, scores[best], found[best], true[true_labels == label])


def _overlaps(contests: Sequence[_Contest]) -> list[np.ndarray]:
    """Each contest's table of detections by objects. All pairs go through one call, whatever the tables' shapes."""
    if not contests:
        return []
    found = np.concatenate([each.found.repeat(len(each.true), 0) for each in contests])
    true = np.concatenate([np.tile(each.true, (len(each.found), 1)) for each in contests])
    pairs = np.nan_to_num(on_host(box_iou(Tensor._adopt(found[:, None]), Tensor._adopt(true[:, None])))).ravel()
    parts = np.split(pairs, np.cumsum([len(each.found) * len(each.true) for each in contests]))
    return [part.reshape(len(each.found), len(each.true)) for part, each in zip(parts, contests)]


def _hits(overlaps: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """At each threshold, whether each detection in turn finds an object that is still free."""
    overlaps = overlaps[:, ::-1]  # of equal overlaps, COCO takes the last
    hits = np.zeros((len(overlaps), len(thresholds)), bool)
    free, levels = np.ones((len(thresholds), overlaps.shape[1]), bool), np.arange(len(thresholds))
    for detection in np.flatnonzero((overlaps >= thresholds.min()).any(1)):
        offers = overlaps[detection] * free
        best = offers.argmax(1)
        hits[detection] = offers[levels, best] >= thresholds
        free[levels, best] &= ~hits[detection]
    return hits


def _area(scores: np.ndarray, hits: np.ndarray, objects: int) -> float:
    """The area under the curve of the best precision at each recall or beyond."""
    areas = []
    for found in hits[np.argsort(-scores, kind="stable")].cumsum(0).T:
        precision = np.append(found / np.arange(1, len(found) + 1), 0)
        areas.append(np.maximum.accumulate(precision[::-1])[::-1][np.searchsorted(found / objects, _RECALLS)].mean())
    return float(np.mean(areas))
