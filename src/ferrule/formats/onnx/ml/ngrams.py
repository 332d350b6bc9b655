"""Counting the n-grams of integer tokens."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.ml.lookup import look_up
from ferrule.formats.onnx.ml.scores import as_rows, matrix
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of, importer
from ferrule.graph import Array, Dim, Value, constant


@importer("TfIdfVectorizer")
def tf_idf_vectorizer(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    expect_one_of("mode", mode, "TF", "IDF", "TFIDF")
    ops.expect_kind("counting n-grams", x, "i")
    ops.expect(0 < min_gram_length <= max_gram_length, "its n-gram lengths are out of order")
    ops.expect(min(max_skip_count, *ngram_indexes, 0) >= 0, "a skip count or an index is negative")
    tokens, width = ops.cast(as_rows(x), np.int64), max(ngram_indexes) + 1
    rows, length = tokens.shape
    scales = np.ones(len(ngram_indexes), np.float32)
    if weights and mode != "TF":
        (scales,) = matrix("weights", weights, 1, len(ngram_indexes))
    y = ops.full((rows, width + 1), 0, np.float32)  # the last column takes whatever matches nothing
    for grams, part in _pool(pool_int64s, ngram_counts, len(ngram_indexes)):
        if min_gram_length <= (size := grams.shape[1]) <= max_gram_length:
            found = _matches(tokens, grams, min(max_skip_count, length) if size > 1 else 0)
            columns = ops.gather(constant([*ngram_indexes[part], width], np.int64), found)
            terms = ops.gather(constant([*scales[part], 0], np.float32), found)
            at = ops.positions(found.shape)[0], columns
            y = ops.scatter_at(y, at, terms, None if mode == "IDF" else "add", negative=False)
    return ops.reshape(ops.narrow(y, 1, 0, width), (*x.shape[:-1], width))


def _pool(pool: Ints, starts: Ints, total: int) -> Iterator[tuple[Array, slice]]:
    """For each length, its n-grams as rows, and where they lie among the `total`."""
    done = 0
    for size, (start, end) in enumerate(pairwise([*starts, len(pool)]), 1):
        count, rest = divmod(end - start, size)
        fits = 0 <= start <= end <= len(pool) and not rest and done + count <= total
        ops.expect(fits, f"ngram_counts and ngram_indexes do not fit the pool's {size}-grams")
        if count:
            grams = np.array(pool[start:end], np.int64).reshape(count, size)
            yield grams, slice(done, done + count)
        done += count


def _matches(tokens: Value, grams: Array, skips: Dim) -> Value:
    """For each start and skip in a row, the number of the n-gram there, or -1.

    A prefix is known by the last n-gram that has it, and is extended one token at a time.
    """
    rows, length = tokens.shape
    words, spelled = np.unique(grams, return_inverse=True)
    known = look_up(tokens, words, np.arange(len(words)), -1)
    known = ops.pad(known, [(0, 0), (0, 1)], -1)
    starts, strides = ops.iota(length), ops.unsqueeze(ops.iota(skips + 1) + 1, 1)
    found, prefixes = constant(0, np.int64), np.zeros(len(grams), np.int64)
    for i, column in enumerate(spelled.reshape(grams.shape).T):
        word = ops.gather(known, ops.minimum(starts + strides * i, length), 1, negative=False)
        keys, numbers = prefixes * len(words) + column, np.arange(len(grams))
        found = look_up(ops.where(word < 0, -1, found * len(words) + word), keys, numbers, -1)
        order = np.argsort(keys, kind="stable")
        prefixes = order[np.searchsorted(keys[order], keys, side="right") - 1]
    return ops.reshape(found, (rows, (skips + 1) * length))
