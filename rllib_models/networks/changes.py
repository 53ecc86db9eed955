"""A batch of grids, as the few entries in which they differ from their background."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.embedders import PatchEmbedder


class Changes(NamedTuple):
    """A sparse matrix with a row for each changed patch and a column for each entry of a patch.

    Indices are unsigned, which spares the kernels a test for negative ones at every access.
    """

    rows: NDArray
    columns: NDArray
    values: NDArray
    tokens: NDArray
    """`[changed patch]`: its place in the sequence, where the saliency token is 0."""
    starts: NDArray
    """`[batch + 1]`: each sample's first changed patch."""


class ChangeFinder:
    def __init__(self, embedder: PatchEmbedder) -> None:
        owner, size = embedder.tokens.owner, embedder.size
        row, column, channel = np.indices(owner.shape, np.uint32)
        self.shape = owner.shape
        self.token_of = owner.ravel().astype(np.uint32) + 1
        self.column_of = ((row % size * size + column % size) * owner.shape[2] + channel).ravel()
        background = embedder.background.numpy()[channel].ravel()
        self.backgrounds = {torch.float32: background}
        if np.array_equal(background, background.astype(np.int8)):
            self.backgrounds[torch.int8] = background.astype(np.int8)

    def __call__(self, observations: Tensor) -> Changes:
        if observations.shape[1:] != self.shape:
            raise ValueError(f"Observations of shape {observations.shape[1:]}, not {self.shape}.")
        if observations.dtype not in self.backgrounds:
            observations = observations.float()
        background = self.backgrounds[observations.dtype]
        entries = observations.contiguous().numpy().reshape(len(observations), len(background))
        # Comparing up to eight bytes at once skips the unchanged stretches quickly.
        word = f"u{math.gcd(background.nbytes, 8)}"
        words = entries.view(word), background.view(word)
        return Changes(*_find(entries, background, *words, self.token_of, self.column_of))


@njit(cache=True)
def _find(
    entries: NDArray,
    background: NDArray,
    words: NDArray,
    background_words: NDArray,
    token_of: NDArray,
    column_of: NDArray,
) -> tuple[NDArray, ...]:
    batch, length = entries.shape
    per_word = length // words.shape[1]
    differing = 0
    for b in range(batch):
        for w in range(words.shape[1]):
            differing += words[b, w] != background_words[w]
    most = differing * per_word
    rows, columns = np.empty(most, np.uint32), np.empty(most, np.uint32)
    values = np.empty(most, np.float32)
    tokens, starts = np.empty(most, np.uint32), np.zeros(batch + 1, np.uint32)

    changed_words, changed = np.empty(length, np.uint32), np.empty(length, np.uint32)
    row_of = np.full(token_of.max() + 1, -1)
    count = patches = 0
    for b in range(batch):
        # Each index is written and kept only if it differs. A branch would be mispredicted.
        word_count = entry_count = np.uint64(0)
        for w in range(words.shape[1]):
            changed_words[word_count] = w
            word_count += np.uint64(words[b, w] != background_words[w])
        for w in changed_words[:word_count]:
            for offset in range(per_word):
                i = np.uint64(w * per_word + offset)
                changed[entry_count] = i
                entry_count += np.uint64(entries[b, i] != background[i])
        for i in changed[:entry_count]:
            token = token_of[i]
            if row_of[token] < starts[b]:
                row_of[token], tokens[patches] = patches, token
                patches += 1
            rows[count], columns[count] = row_of[token], column_of[i]
            values[count] = np.float32(entries[b, i]) - np.float32(background[i])
            count += 1
        starts[b + 1] = patches
    return rows[:count], columns[:count], values[:count], tokens[:patches], starts
