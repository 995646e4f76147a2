"""Nearest-neighbour search in bounded memory: a k-d tree where one pays, and blocks of distances otherwise."""

from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from calibrant_models.arrays import Array, namespace
from calibrant_models.forecast.indexing import Indices, beside, host

TREE_WIDTH = 8
_TREE_POINTS = 8192
_TREE_CROWD = 128  # the most points that a tree search may have to pass over, whether equal or excluded
_CALM_STEPS = 512
FAR = 1e100  # a score that bars a point


class Library:
    """(n, width) `points` to search, by Euclidean distance."""

    def __init__(self, points: Array) -> None:
        self.points = points
        self._doubled = -2 * points.T if namespace(points) is not np else np.ascontiguousarray(-2 * points.T)
        self._norms = (points * points).sum(-1)

    @staticmethod
    def size(count: int, width: int) -> int:
        """Roughly the bytes of a library: two copies of each point, its norm, and its place in the tree."""
        return 8 * count * (2 * width + 4)

    def scores(self, queries: Array) -> Array:
        """(..., n): squared distances, less each query's own squared norm."""
        scores = queries @ self._doubled
        scores += self._norms
        return scores

    def work(self, excluded: int = 0) -> int:
        """Roughly the multiplications in one search that passes over `excluded` points."""
        count, width = self.points.shape
        return 8192 * (1 + excluded // 8) if self._tree_pays(excluded) else int(count * (width + 2))

    def nearest(self, queries: Array) -> Array:
        """The index of the point nearest to each of (..., width) `queries`."""
        if self._tree is None:
            return self.scores(queries).argmin(-1)
        return self._tree.query(np.nan_to_num(queries).clip(-FAR, FAR))[1]

    def nearest_apart(self, own: Indices, first: Indices, last: Indices) -> Indices:
        """For each point in `own`, the nearest one outside its range of indices, `first` to `last` inclusive."""
        excluded = int((last - first).max()) + 1
        search = self._apart_in_tree if self._tree_pays(excluded) else self._apart_by_scores
        elements = 2**17 if namespace(self.points) is np else 2**26
        size = max(1, elements // (excluded if self._tree_pays(excluded) else len(self.points)))
        blocks = (slice(start, start + size) for start in range(0, len(own), size))
        return np.concatenate([search(own[block], first[block, None], last[block, None], excluded) for block in blocks])

    def _apart_by_scores(self, own: Indices, first: Indices, last: Indices, excluded: int) -> Array:
        scores = self.scores(self.points[beside(own, self.points)])
        barred = np.minimum(first + np.arange(excluded), last) + len(self.points) * np.arange(len(own))[:, None]
        scores.reshape(-1)[beside(barred, scores)] = FAR
        return host(scores.argmin(-1))

    def _apart_in_tree(self, own: Indices, first: Indices, last: Indices, excluded: int) -> Array:
        assert self._tree is not None
        found, waiting = np.empty_like(own), np.arange(len(own))
        # Most points find an answer among their first few neighbours.
        for count in (4, excluded + 1):
            near = self._tree.query(self.points[own[waiting]], count)[1]
            allowed = (near < first[waiting]) | (near > last[waiting])
            found[waiting] = near[np.arange(len(near)), allowed.argmax(1)]
            waiting = waiting[~allowed.any(1)]
        return found

    def _tree_pays(self, excluded: int) -> bool:
        return excluded <= _TREE_CROWD and self._tree is not None

    @cached_property
    def _tree(self) -> KDTree | None:
        count, width = self.points.shape
        if namespace(self.points) is not np or count < _TREE_POINTS or width > TREE_WIDTH:
            return None
        # Equal points share a leaf, which every search near them would scan.
        repeats = np.unique(self.points @ np.sqrt(np.arange(2, width + 2)), return_counts=True)[1]
        return KDTree(self.points, balanced_tree=False) if repeats.max() <= _TREE_CROWD else None


def nudged(queries: Array, step: int) -> Array:
    """`queries`, moved a little once a rollout is long. Retrieval has finitely many states, so it would cycle."""
    if step < _CALM_STEPS:
        return queries
    return queries + beside(np.random.default_rng(step).normal(0, 0.15, queries.shape[-1]), queries)


def barred_scores(first: Array, last: Array, held_out: Array) -> Array:
    """(..., 1, n): FAR for the points whose rows, `first` to `last`, touch the (..., 2) `held_out` range; else 0."""
    touches = (last >= held_out[..., :1, None]) & (first < held_out[..., 1:, None])
    return FAR * namespace(first).asarray(touches, dtype=namespace(first).float64)
