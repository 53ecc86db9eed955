"""Why this action and not that one: each token's signed part in the gap between two actions."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.explain.probe import ROUNDING, Probe

NOISE = 4e-6
"""As a share of a decision's largest preference. Float32 makes smaller changes by itself."""


class Contrast(NamedTuple):
    """What happens when each token alone is removed."""

    effects: NDArray
    """`[decision, token, action]`: how far the action's value or logit falls.

    For a continuous action, how far each entry of its mean does, in the game's units.
    """
    occlusion: NDArray
    """`[decision, token]`: how far p(a*) falls."""
    tested: NDArray
    """`[decision, token]`: where removing the token changes the observation. Elsewhere all is 0."""

    def between(self, action: int, other: int) -> NDArray:
        """`[decision, token]`: the token's part in Q(a) − Q(b), or in log p(a) − log p(b).

        It is positive where the token speaks for `action`, and negative where for `other`.
        """
        return self.effects[..., action] - self.effects[..., other]


@torch.no_grad()
def contrast(probe: Probe, background: NDArray | None = None) -> Contrast:
    """One pass for a token gives every action. `background` takes the place of the probe's own."""
    if background is None:
        background, tested = probe.background, probe.occupied
    else:
        tested = probe.by_token(probe.observations != background) > 0
    # Token -1 removes nothing. It stands for the real decision, made by the same kind of pass.
    decision, token = np.nonzero(np.pad(tested, ((0, 0), (1, 0)), constant_values=True))
    token, passes = token - 1, []
    for some in probe.batches(np.arange(len(token))):
        gone = np.equal.outer(token[some], probe.tokens.owner)
        edited = np.where(gone, background, probe.observations[decision[some]])
        passes.append(probe.preferences(decision[some], torch.from_numpy(edited)))
    preferences = torch.cat(passes)

    p = probe.support(decision, preferences).numpy()
    space, values = probe.team.blueprint.agents[probe.agent].actions, preferences.numpy()
    if space.shape is not None:
        values = space.to_game(values)

    def falls(after: NDArray) -> NDArray:
        found = np.zeros((len(tested), 1 + tested.shape[1], *after.shape[1:]), after.dtype)
        found[decision, 1 + token] = after[token < 0][decision] - after
        return found[:, 1:]

    effects = falls(values)
    floor = NOISE * np.abs(values[token < 0]).max(1)[:, None, None]
    return Contrast(effects * (np.abs(effects) > floor), falls(p).round(ROUNDING), tested)
