"""Names for the two multi-particle games in which agents talk. mpe2 gives them only in its docs."""

from gymnasium.spaces import flatdim

from collectgame.adapters.spaces import Spaces
from collectgame.layout import Layout


def _entries(things: str, parts: str) -> tuple[str, ...]:
    return tuple(f"{thing}.{part}" for thing in things.split() for part in parts.split())


_GOAL = _entries("goal", "red green blue")
_SCENE = _entries("velocity landmark_0 landmark_1 landmark_2", "x y")
_REFERENCE = Layout(entries=_SCENE + _GOAL + _entries("speech", "0 1 2 3 4 5 6 7 8 9"))
_GAMES = {
    "simple_speaker_listener_v4": {
        "speaker_0": Layout(entries=_GOAL, actions=("say 0", "say 1", "say 2")),
        "listener_0": Layout(
            entries=_SCENE + _entries("speech", "0 1 2"),
            actions=("stay", "left", "right", "down", "up"),
        ),
    },
    "simple_reference_v3": {"agent_0": _REFERENCE, "agent_1": _REFERENCE},
}


def mpe_layout(game: str, spaces: Spaces, agent: str) -> Layout | None:
    """`game` is the name in its metadata. None for any other game, or one that is reshaped."""
    layouts = _GAMES.get(game, {})
    shapes = {name: (len(layout.entries),) for name, layout in layouts.items()}
    if shapes != {name: space.shape for name, space in spaces.observations.items()}:
        return None
    # Their state is every agent's observation in turn.
    state = tuple(f"{name}'s {entry}" for name, own in layouts.items() for entry in own.entries)
    own, moves = layouts[agent], spaces.actions[agent]
    actions = own.actions if len(own.actions) == flatdim(moves) else ()
    return Layout(entries=own.entries, actions=actions, state=Layout(entries=state))
