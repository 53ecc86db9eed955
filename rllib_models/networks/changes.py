"""Attention over a grid, computed from the few places where it differs from its background.

An all-background observation gives the same tokens in every sample, so they are computed once. A
sample then costs only its *changed* patches, and each of those only its changed entries. Nothing is
approximated: an input with no background simply has every patch changed. CPU only.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.embedders import PatchEmbedder

# Reordering sums lets the loops vectorise. The flags that assume finite numbers stay off, so a
# diverged network still shows its NaNs.
kernel = njit(cache=True, fastmath={"reassoc", "contract", "arcp"}, error_model="numpy")


class Changes(NamedTuple):
    """A batch less its background: a sparse `[changed patch, entry of a patch]` matrix."""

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
        row, column, channel = np.indices(owner.shape)
        self.shape = owner.shape
        self.tokens = owner.ravel() + 1
        self.columns = ((row % size * size + column % size) * owner.shape[2] + channel).ravel()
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
        word = np.dtype(f"u{math.gcd(background.nbytes, 8)}")
        words = entries.view(word), background.view(word)
        return Changes(*_find(entries, background, *words, self.tokens, self.columns))


class EmbedChanges(torch.autograd.Function):
    """The sparse matrix times `weight`, `[entry of a patch, C]`: `[changed patch, C]`."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, changes: Changes) -> Tensor:
        ctx.changes, ctx.entries = changes, len(weight)
        rows, columns, values, tokens, _ = changes
        return torch.from_numpy(_multiply(rows, columns, values, _array(weight), len(tokens)))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        rows, columns, values, *_ = ctx.changes
        product = _multiply(columns, rows, values, _array(gradient), ctx.entries)
        return torch.from_numpy(product), None


class AttendChanges(torch.autograd.Function):
    """Correct the background's attention for each sample's changed patches.

    Takes the background's `scores` `[head, token]`, the `probes` `[head, C]` that gave them, and
    `shifts` `[changed patch, C]`: each normalised token less the background's at its place. Returns
    the attention `[head, batch, token]`, and its weighted sum of the shifts, `[head, batch, C]`.
    """

    @staticmethod
    def forward(
        ctx: Any, scores: Tensor, probes: Tensor, shifts: Tensor, changes: Changes
    ) -> tuple[Tensor, Tensor]:
        ctx.places = changes.tokens, changes.starts
        arrays = _attend(_array(scores), _array(probes), _array(shifts), *ctx.places)
        attention, pooled = map(torch.from_numpy, arrays)
        ctx.save_for_backward(attention, probes, shifts)
        return attention, pooled

    @staticmethod
    def backward(ctx: Any, d_attention: Tensor, d_pooled: Tensor) -> tuple[Tensor | None, ...]:
        arrays = map(_array, (d_attention, d_pooled, *ctx.saved_tensors))
        return *map(torch.from_numpy, _attend_backward(*arrays, *ctx.places)), None


def _array(tensor: Tensor) -> NDArray:
    return tensor.detach().contiguous().numpy()


@kernel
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
    most = differing * per_word + 1
    rows, columns = np.empty(most, np.uint32), np.empty(most, np.uint32)
    values = np.empty(most, np.float32)
    tokens, starts = np.empty(most, np.int64), np.zeros(batch + 1, np.int64)
    row_of = np.full(token_of.max() + 1, -1)
    count = patches = 0
    for b in range(batch):
        for w in range(words.shape[1]):
            if words[b, w] == background_words[w]:
                continue
            for i in range(w * per_word, (w + 1) * per_word):
                if entries[b, i] == background[i]:
                    continue
                token = token_of[i]
                if row_of[token] < starts[b]:
                    row_of[token], tokens[patches] = patches, token
                    patches += 1
                rows[count], columns[count] = row_of[token], column_of[i]
                values[count] = np.float32(entries[b, i]) - np.float32(background[i])
                count += 1
        starts[b + 1] = patches
    return rows[:count], columns[:count], values[:count], tokens[:patches], starts


@kernel
def _multiply(
    rows: NDArray, columns: NDArray, values: NDArray, dense: NDArray, height: int
) -> NDArray:
    product = np.zeros((height, dense.shape[1]), dense.dtype)
    for k in range(len(values)):
        row, column, value = rows[k], columns[k], values[k]
        for c in range(dense.shape[1]):
            product[row, c] += value * dense[column, c]
    return product


@kernel
def _attend(
    scores: NDArray, probes: NDArray, shifts: NDArray, tokens: NDArray, starts: NDArray
) -> tuple[NDArray, NDArray]:
    (heads, length), batch, width = scores.shape, len(starts) - 1, probes.shape[1]
    attention = np.empty((heads, batch, length), scores.dtype)
    pooled = np.zeros((heads, batch, width), scores.dtype)
    zero = scores.dtype.type(0)
    for b in range(batch):
        for h in range(heads):
            for t in range(length):
                attention[h, b, t] = scores[h, t]
            for m in range(starts[b], starts[b + 1]):
                rise = zero
                for c in range(width):
                    rise += probes[h, c] * shifts[m, c]
                attention[h, b, tokens[m]] += rise
            peak, total = attention[h, b, 0], zero
            for t in range(length):
                peak = max(peak, attention[h, b, t])
            for t in range(length):
                attention[h, b, t] = np.exp(attention[h, b, t] - peak)
                total += attention[h, b, t]
            for t in range(length):
                attention[h, b, t] /= total
            for m in range(starts[b], starts[b + 1]):
                weight = attention[h, b, tokens[m]]
                for c in range(width):
                    pooled[h, b, c] += weight * shifts[m, c]
    return attention, pooled


@kernel
def _attend_backward(
    d_attention: NDArray,
    d_pooled: NDArray,
    attention: NDArray,
    probes: NDArray,
    shifts: NDArray,
    tokens: NDArray,
    starts: NDArray,
) -> tuple[NDArray, NDArray, NDArray]:
    (heads, batch, length), width = attention.shape, probes.shape[1]
    d_scores = np.zeros((heads, length), attention.dtype)
    d_probes, d_shifts = np.zeros_like(probes), np.zeros_like(shifts)
    d = np.empty(length, attention.dtype)  # first by weight, then by score
    zero = attention.dtype.type(0)
    for b in range(batch):
        for h in range(heads):
            for t in range(length):
                d[t] = d_attention[h, b, t]
            for m in range(starts[b], starts[b + 1]):
                through_sum = zero
                for c in range(width):
                    through_sum += d_pooled[h, b, c] * shifts[m, c]
                d[tokens[m]] += through_sum
            mean = zero
            for t in range(length):
                mean += attention[h, b, t] * d[t]
            for t in range(length):
                d[t] = attention[h, b, t] * (d[t] - mean)
                d_scores[h, t] += d[t]
            for m in range(starts[b], starts[b + 1]):
                weight, d_score = attention[h, b, tokens[m]], d[tokens[m]]
                for c in range(width):
                    d_shifts[m, c] += weight * d_pooled[h, b, c] + d_score * probes[h, c]
                for c in range(width):
                    d_probes[h, c] += d_score * shifts[m, c]
    return d_scores, d_probes, d_shifts
