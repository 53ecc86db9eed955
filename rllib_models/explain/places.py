"""How the place of a centred agent changes where in its window it looks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rllib_models.explain.kinds import batched_heatmaps
from rllib_models.explain.skipping import NotApplicable
from rllib_models.networks.eda3 import EDA3
from rllib_models.play.team import Team

DISTRICTS = 5
"""Along each side of the map."""
MOST_CELLS = 40
"""Of a district. Where the agent has stood on more, the most visited are taken."""
RARE = 0.002
"""A district with a smaller share of an agent's steps is left blank."""


@dataclass(frozen=True)
class Places:
    agents: tuple[str, ...]
    shares: NDArray
    """`[agent, down, across]`: the share of its steps in training spent in each district."""
    positional: NDArray
    """`[agent, down, across, head, row, col]`: its mean positional attention there, or NaN."""

    def overall(self) -> NDArray:
        """`[agent, head, row, col]`"""
        weights = np.where(np.isnan(self.positional[..., 0, 0, 0]), 0, self.shares)
        summed = np.einsum("aij,aij...->a...", weights, np.nan_to_num(self.positional))
        return summed / weights.sum((1, 2))[:, None, None, None]


def is_centred(team: Team) -> bool:
    return all(policy.encoder.centring for policy in team.network.policies)


def places(team: Team, visits_of: Team | None = None) -> Places:
    """Cells count by how often `visits_of`, by default `team`, stood on them. Untrained, all do."""
    if not (team.blueprint.encoder_is(EDA3) and is_centred(team)):
        raise NotApplicable("Only a centred eDA3 knows its place apart from what it sees.")
    shares, maps = [], []
    for agent, policy in zip(team.agents, team.network.policies, strict=True):
        own, (rows, columns, _) = int(policy.encoder.centring.marker.argmax()), policy.shape
        counts = (visits_of or team).observation_counts.get(agent, np.zeros(policy.shape))[..., own]
        stood = counts / counts.sum() if counts.any() else np.full(counts.shape, 1 / counts.size)
        row, column = np.indices((rows, columns))
        district = row * DISTRICTS // rows * DISTRICTS + column * DISTRICTS // columns
        shares.append(np.bincount(district.ravel(), stood.ravel(), DISTRICTS**2))
        found = {}
        for number in np.flatnonzero(shares[-1] >= RARE).tolist():
            weights = (stood * (district == number)).ravel()
            cells = np.argsort(-weights)[: min(MOST_CELLS, np.count_nonzero(weights))]
            blanks = np.zeros((len(cells), *policy.shape), np.float32)
            blanks[np.arange(len(cells)), cells // columns, cells % columns, own] = 1
            heads = batched_heatmaps(policy, blanks)["positional"].weights
            found[number] = np.average(heads, 0, weights[cells])
        blank = np.full(heads.shape[1:], np.nan)
        maps.append([found.get(number, blank) for number in range(DISTRICTS**2)])
    lattice = len(team.agents), DISTRICTS, DISTRICTS
    return Places(team.agents, np.reshape(shares, lattice), np.reshape(maps, lattice + blank.shape))
