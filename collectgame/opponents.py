"""Noticing that a game which declares no sides may have opponents."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.random_play import RandomPlay

_RIVALS = re.compile(
    r"adversar|enem|opponent|rival|predator|prey|evader|attacker|defender|hider|seeker|thie[fv]"
    r"|(?<![a-z])(red|blue|black|white|home|away|eve|team)(?![a-z])"
)
_SEATS = ("player", "p")
OPPOSED = -0.5
"""Rewards are opposed where their correlation is below this."""
ALLIED = 0.9
"""Rewards rise and fall together where their correlation is above this."""
FEWEST_EPISODES = 5


class Guess(NamedTuple):
    sides: dict[str, tuple[str, ...]]
    reason: str
    likely: bool
    """Whether it is sure enough to report returns by. Otherwise it is only a reason to ask."""

    def line(self) -> str:
        """As it would stand in an experiment's file."""
        everyone = [agent for own in self.sides.values() for agent in own]
        lists = (f"{side}: [{_written(own, everyone)}]" for side, own in self.sides.items())
        return f"sides: {{{', '.join(lists)}}}"


def guess_sides(play: RandomPlay) -> Guess | None:
    """None where the agents look like one team."""
    agents, rewards, varies = play.agents, play.rewards, np.ptp(play.rewards, axis=0) > 0
    if len(agents) < 2 or (varies.any() and not np.ptp(rewards, axis=1).any()):
        return None
    by_name: dict[str, list[int]] = {}
    for index, agent in enumerate(agents):
        by_name.setdefault(_stem(agent), []).append(index)
    kinds, alone = list(by_name.values()), [[index] for index in range(len(agents))]

    if len(kinds) > 1 and any(_RIVALS.search(stem.lower()) for stem in by_name):
        return Guess(_named(_allied(kinds, rewards), agents), "their names say so", True)
    # Where every agent has the same name but for its number, only the rewards can group them.
    groups = _allied(kinds if len(kinds) > 1 else alone, rewards)
    if len(groups) > 1 and _opposed(groups, play):
        reason = "in random play, one gains where another loses"
        # Teammates who share out a fixed amount of work look the same, but nobody is ever charged.
        cancel = np.ptp(rewards.sum(1)) < 0.25 * np.ptp(rewards, axis=0).max()
        return Guess(
            _named(groups, agents), reason, bool(cancel and rewards.min() < 0 < rewards.max())
        )
    numbered = all(_stem(agent) != agent for agent in agents)
    if len(kinds) > 1 and len(groups) > 1 and numbered and max(map(len, kinds)) > 1:
        return Guess(_named(groups, agents), "they are of several kinds, paid apart", False)
    if len(groups) > 1 and all(stem.lower() in _SEATS for stem in by_name):
        return Guess(_named(groups, agents), "they are players, not shown to be paid alike", False)
    return None


def _stem(agent: str) -> str:
    """Such as "red" for "red_3", and "team_1" for "team_1_agent_3"."""
    if team := re.match(r"team[\W_]?\d+", agent, re.I):
        return team[0]
    return re.sub(r"[\W_]*\d+$", "", agent) or "agent"


def _correlation(first: NDArray, second: NDArray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _allied(groups: list[list[int]], rewards: NDArray) -> list[list[int]]:
    """Join the groups whose rewards rise and fall together."""
    joined: list[list[int]] = []
    for group in groups:
        own = rewards[:, group].mean(1)
        allies = (side for side in joined if _correlation(own, rewards[:, side].mean(1)) > ALLIED)
        if (ally := next(allies, None)) is None:
            joined.append(list(group))
        else:
            ally += group
    return joined


def _opposed(groups: list[list[int]], play: RandomPlay) -> bool:
    steps, episodes = (
        np.stack([x[:, group].mean(1) for group in groups], 1) for x in (play.rewards, play.returns)
    )
    pairs = ((steps[:, i], steps[:, j]) for i in range(len(groups)) for j in range(i))
    if any(_correlation(*pair) < OPPOSED for pair in pairs) or _constant_sum(play.rewards):
        return True
    return len(episodes) >= FEWEST_EPISODES and _constant_sum(play.returns)


def _constant_sum(values: NDArray) -> bool:
    return bool(np.ptp(values.sum(1)) < 1e-4 * np.ptp(values, axis=0).max())


def _named(groups: list[list[int]], agents: Sequence[str]) -> dict[str, tuple[str, ...]]:
    names = [_stem(agents[group[0]]) for group in groups]
    if len(set(names)) < len(names):
        names = [agents[group[0]] for group in groups]
    if len(set(names)) < len(names) or not all(map(str.isidentifier, names)) or "episode" in names:
        names = [f"side_{number}" for number in range(len(groups))]
    pairs = zip(names, groups, strict=True)
    return {name: tuple(agents[index] for index in sorted(group)) for name, group in pairs}


def _written(own: Sequence[str], everyone: Sequence[str]) -> str:
    patterns = []
    for agent in own:
        start = agent.rstrip("0123456789")
        alike = [other for other in everyone if other.startswith(start)]
        whole = start.isidentifier() and len(alike) > 1 and set(alike) <= set(own)
        patterns.append(f"{start}*" if whole else agent)
    plain = re.compile(r"[A-Za-z]\w*_\w*\*?").fullmatch  # YAML reads "no" or "1" as no text.
    return ", ".join(x if plain(x) else json.dumps(x) for x in dict.fromkeys(patterns))
