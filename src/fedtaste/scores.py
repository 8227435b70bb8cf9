"""Retrieval scores, in percent. A wrong item that ties with a right one ranks above it."""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np
from scipy import sparse

RANKS = (1, 5, 10)
_BLOCK_CELLS = 2_000_000


def retrieval_scores(
    images: np.ndarray,
    texts: np.ndarray,
    image_of_text: Sequence[int] | np.ndarray,
    captions: Sequence[Hashable] | np.ndarray | None = None,
    labels: Sequence[Hashable | None] | np.ndarray | None = None,
) -> dict[str, float]:
    """``i2t_r1`` to ``t2i_r10``, ``r1_sum`` and, given two labels, ``class_map``.

    Similarity is the plain product of `images` [I, d] and `texts` [T, d], so they may carry
    calibration columns. `image_of_text` [T] is each text's image; images and texts (−1) without
    a partner are only there to be confused with. `captions` [T] tells which texts are equal, and
    may be the texts themselves: an image matches every copy of its captions. `labels` [I] may
    have gaps (None). Without any pair there are no scores.
    """
    images, texts = np.asarray(images, np.float32), np.asarray(texts, np.float32)
    owner = np.asarray(image_of_text, np.int64)
    paired = owner >= 0
    if not paired.any():
        return {}
    caption = np.arange(len(texts)) if captions is None else _numbered(captions)
    _, first, copies = np.unique(caption, return_index=True, return_counts=True)
    distinct = texts[first]
    matches = sparse.csr_array(
        (np.ones(paired.sum(), bool), (caption[paired], owner[paired])),
        shape=(len(distinct), len(images)),
    )
    ranks = {
        "i2t": _ranks(images, distinct, matches.T.tocsr(), copies)[np.unique(owner[paired])],
        "t2i": _ranks(distinct, images, matches, np.ones(len(images)))[caption[paired]],
    }
    scores = {f"{way}_r{k}": 100 * float(np.mean(ranks[way] < k)) for way in ranks for k in RANKS}
    scores["r1_sum"] = scores["i2t_r1"] + scores["t2i_r1"]

    if labels is not None:
        image_class = np.where([label is None for label in labels], -1, _numbered(labels))
        text_class = np.where(paired, image_class[owner], -1)
        if len(set(text_class) - {-1}) > 1:  # With one label, any model would score 100.
            scores["class_map"] = class_map(images, image_class, distinct[caption], text_class)
    return scores


def class_map(
    images: np.ndarray, image_class: np.ndarray, texts: np.ndarray, text_class: np.ndarray
) -> float:
    """Cross-modal mean average precision by class, over both directions. Class −1 is left out."""
    left = images[image_class >= 0], image_class[image_class >= 0]
    right = texts[text_class >= 0], text_class[text_class >= 0]
    return 50 * (_mean_average_precision(*left, *right) + _mean_average_precision(*right, *left))


def _numbered(values: Sequence[Hashable] | np.ndarray) -> np.ndarray:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], np.int64)


def _similarities(queries: np.ndarray, gallery: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    step = max(16, _BLOCK_CELLS // len(gallery))
    for first in range(0, len(queries), step):
        rows = slice(first, min(first + step, len(queries)))
        yield rows, queries[rows] @ gallery.T


def _ranks(
    queries: np.ndarray, gallery: np.ndarray, matches: sparse.csr_array, copies: np.ndarray
) -> np.ndarray:
    """For each query, how many wrong items come before its best match."""
    ranks = np.empty(len(queries))
    weights = copies.astype(np.float32)
    for rows, similarity in _similarities(queries, gallery):
        query, item = matches[rows].nonzero()
        best = np.full(len(similarity), -np.inf, np.float32)
        np.fmax.at(best, query, similarity[query, item])
        ahead = ~(similarity < best[:, None])  # Written so that NaN is ahead too.
        ahead[query, item] = False
        ranks[rows] = np.where(best > -np.inf, ahead.astype(np.float32) @ weights, np.inf)
    return ranks


def _mean_average_precision(
    queries: np.ndarray, query_class: np.ndarray, gallery: np.ndarray, gallery_class: np.ndarray
) -> float:
    """Over the queries whose class is in the gallery."""
    precisions = []
    for rows, similarity in _similarities(queries, gallery):
        relevant = query_class[rows, None] == gallery_class
        # Sorting values is many times faster than sorting indices, so relevance rides in the
        # lowest bit of an integer that falls as the similarity rises.
        bits = (np.nan_to_num(similarity) + np.float32(0)).view(np.int32).astype(np.int64)
        keys = -2 * np.where(bits < 0, -(bits & 0x7FFFFFFF), bits) + relevant
        keys.sort(axis=1)
        query, position = np.nonzero(keys & 1)
        counts = relevant.sum(axis=1)
        found = np.arange(len(query)) - (np.cumsum(counts) - counts)[query] + 1
        sums = np.bincount(query, found / (position + 1), len(counts))
        precisions.append(sums[counts > 0] / counts[counts > 0])
    return float(np.concatenate(precisions).mean())
