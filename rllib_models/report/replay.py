"""What the page's player needs to show an episode, as JSON values."""

import gzip
import json
import math
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.layout import Layout
from collectgame.padding import own_part
from collectgame.settings import UsageError
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.backgrounds import background, default_tokens, layouts
from rllib_models.explain.budgets import probed_within
from rllib_models.explain.contrast import contrast
from rllib_models.explain.costs import WORK
from rllib_models.explain.decisions import STORY_SHARES, Decisions
from rllib_models.explain.probe import Probe
from rllib_models.report.agent_replay import agent_replay, cells_shown, rounded
from rllib_models.report.film import film

MOST_BYTES = 6_000_000
"""Of all the episodes when packed. Only the pictures give way to it."""
MOST_NUMBERS, MOST_PICTURES = 2_500_000, 450
"""Over all the episodes. Beyond either, fewer decisions are shown. A grid's tiles do not count."""
OCCLUSION_WORK = 10 * WORK
"""As `probed_within` counts it: occlusion is about a tenth of a whole probing."""


def replay(
    explanation: Explanation,
    episode: int = 0,
    on_progress: Callable[[float], None] = lambda share: None,
    most_bytes: float = MOST_BYTES,
) -> tuple[dict[str, Any], dict[str, str]]:
    """One episode's data, whose lists over time follow "steps", and what it must go without."""
    team, played, structures = explanation.team, explanation.sample, layouts(explanation.team)
    strides = _strides(explanation, structures)
    counts = [math.ceil(len(s.episode) / n) for s, n in zip(played.stories, strides, strict=True)]
    story = played.stories[episode]
    story = story.take(np.arange(0, len(story.episode), strides[episode]))

    agents, interest = [], []
    temperature = explanation.faithfulness.temperature
    taken = played.actions[story.episode_step, episode]
    for index, layout in enumerate(structures):
        probe = Probe(team, index, story, layout, temperature)
        removals = contrast(probe, _usual(probe, played.decisions))
        agents.append(agent_replay(probe, removals, taken[:, index]))
        actions = agents[-1]["actions"]
        meant = np.equal(actions["best"], actions["taken"]).all(1) if actions["part"] else True
        interest.append(meant * _interest(story.attention[index], removals.occlusion))
    heard = story.traces.get("listening")
    data = {
        "steps": story.episode_step.tolist(),
        "length": int(played.figures["episode_len"][episode]),
        "return": float(played.figures["episode_return"][episode]),
        "opening": _opening(story, np.array(interest).T),
        "agents": agents,
        "listening": None if heard is None or len(agents) < 2 else rounded(heard.mean(1), 4),
    }
    room = most_bytes * counts[episode] / sum(counts)
    room = max(room - len(packed(data)), room / 4)
    try:
        return data | {"board": film(explanation, story, room, on_progress)}, {}
    except UsageError as reason:
        return data | {"board": None}, {"Pictures of the game": str(reason)}


def packed(data: Any) -> bytes:
    text = json.dumps(data, separators=(",", ":"), allow_nan=False)
    return gzip.compress(text.encode(), 4, mtime=0)


def _strides(explanation: Explanation, structures: list[Layout]) -> list[int]:
    """For each story, n where the page has room and time for every nth of its decisions."""
    team, played = explanation.team, explanation.sample
    lengths, agents = [len(story.episode) for story in played.stories], len(team.agents)
    numbers = agents**2 if "listening" in played.story.traces else 0
    for index, (policy, layout) in enumerate(zip(team.network.policies, structures, strict=True)):
        tokens = len(policy.encoder.tokens or default_tokens(policy.shape, layout))
        attention, preferences = played.story.attention[index], played.story.preferences[index]
        heads = 0 if attention is None else attention.shape[1]
        numbers += (3 * heads + 1) * tokens + (1 + tokens) * preferences.shape[1]
        numbers += cells_shown(policy.shape, layout)
    # Occlusion probes every agent in every decision that is shown.
    affordable = probed_within(team, played.story, sum(lengths) * agents, OCCLUSION_WORK) / agents
    with closing(team.make_games(1)) as game:
        room = min(MOST_NUMBERS / numbers, affordable, math.inf if game.grid else MOST_PICTURES)

    # One episode without gaps is worth more than three with them.
    first, *rest = lengths
    stride = 1 if first <= 0.9 * room else math.ceil(first / (STORY_SHARES[0] * room))
    left = max(room - math.ceil(first / stride), 1)
    return [stride, *[math.ceil(sum(rest) / left)] * len(rest)]


def _usual(probe: Probe, sampled: Decisions) -> NDArray | None:
    """For a vector, the background of all episodes, and not of the one that is shown.

    Within one episode, an entry that holds still, such as a goal, would be replaced by itself.
    """
    acted = sampled.alive[:, probe.agent]
    if len(probe.policy.shape) == 3 or not acted.any():
        return None
    seen = own_part(sampled.observations[acted, probe.agent], probe.policy.shape)
    return background(seen, probe.layout)


def _interest(attention: NDArray | None, occlusion: NDArray) -> NDArray:
    """`[decision]`: high where several tokens both draw attention and matter."""
    weights = 1 if attention is None else attention.mean(1)[:, 1:]
    # The root favours several tokens over one that takes everything.
    return ((weights * np.abs(occlusion)) ** 0.25).sum(1)


def _opening(story: Decisions, interest: NDArray) -> dict[str, int]:
    """The most interesting of the moments `[decision, agent]` that have the most to show."""
    fit, steps = story.alive, story.episode_step[:, None]
    wishes = [interest > 0, steps >= steps[-1] // 10]  # By then the agents have left their starts.
    if (heard := story.traces.get("listening")) is not None:
        wishes.insert(1, heard.any((1, 3)))
    for wish in wishes:
        fit = fit & wish if (fit & wish).any() else fit
    row, agent = np.unravel_index(np.where(fit, interest, -1).argmax(), interest.shape)
    return {"row": int(row), "index": int(agent)}
