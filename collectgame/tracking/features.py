"""The name, bounds and scaling of every entry that the observation kernels write."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from collectgame.layout import Entity, Layout
from collectgame.tracking.scenario import Scenario, team_of
from collectgame.tracking.settings import Encoding
from collectgame.tracking.world import MAX_VIEWING_ANGLE, TERRAIN, WAREHOUSE_HALF_WIDTH


class Feature(NamedTuple):
    name: str
    high: float = 1.0
    signed: bool = False
    """Whether the lowest value is `-high`, and not 0."""
    scale: float = 1.0
    """MATE's rescaling is `value * scale + shift`."""
    shift: float = 0.0


class Block(NamedTuple):
    """The entries that describe one thing."""

    name: str
    kind: str
    features: list[Feature]


class Vector:
    """An observation or a state: blocks laid end to end."""

    def __init__(
        self, blocks: list[Block], rescaled: bool, view_of: Scenario | None = None
    ) -> None:
        """An observation is a `view_of` a scenario, whose state its layout also names."""
        self.blocks, self.view_of = blocks, view_of
        features = [feature for block in blocks for feature in block.features]
        self.names = tuple(f"{b.name}.{feature.name}" for b in blocks for feature in b.features)
        self.high = np.array([feature.high for feature in features], np.float32)
        self.low = np.where([feature.signed for feature in features], -self.high, np.float32(0))
        self.scale = np.array([f.scale if rescaled else 1 for f in features], np.float32)
        self.shift = np.array([f.shift if rescaled else 0 for f in features], np.float32)

    def space(self) -> Box:
        return Box(self.low * self.scale + self.shift, self.high * self.scale + self.shift)

    def rescale(self, values: NDArray[np.float32]) -> None:
        """Rescale `[..., entry]` in place."""
        values *= self.scale
        values += self.shift

    def layout(self) -> Layout:
        entities, start = [], 0
        for name, kind, features in self.blocks:
            stop = start + len(features)
            slot = {"visible": stop - 1, "hidden": self.shift[start:stop].tolist()}
            span = {"name": name, "kind": kind, "start": start, "stop": stop}
            entities.append(Entity.parse(span | (slot if features[-1] == VISIBLE else {})))
            start = stop
        state = _state_layout(self.view_of) if self.view_of else None
        return Layout(entities=tuple(entities), entries=self.names, scaled=True, state=state)


@lru_cache(maxsize=4)
def _state_layout(scenario: Scenario) -> Layout:
    return Layout(entries=state_vector(scenario).names)


def _plain(names: str, high: float = 1.0) -> list[Feature]:
    return [Feature(name, max(high, 1.0)) for name in names.split()]


def _signed(names: str) -> list[Feature]:
    return [Feature(name, signed=True) for name in names.split()]


def _coordinates(names: str, high: float) -> list[Feature]:
    return [Feature(name, high, True, 1 / 2000) for name in names.split()]


def _size(name: str, high: float, middle: float) -> Feature:
    return Feature(name, max(high, 1.0), False, 1 / middle, -1.0)


def _each_warehouse(*patterns: str) -> str:
    return " ".join(pattern.format(index) for index in range(4) for pattern in patterns)


VISIBLE = Feature("visible")
_SEEN_EMPTY = _plain(_each_warehouse("seen_empty_{}"))
_DIRECTION = _signed("bearing_sin bearing_cos bearing") + _plain("distance")
_OPTICS = _signed("heading_cos heading_sin viewing_angle")
_CENTRED_PUBLIC = {
    "camera": _DIRECTION + _signed("x y") + _OPTICS,
    "target": _DIRECTION + _signed("x y view_offset") + _plain("loaded"),
    "obstacle": _DIRECTION + _plain("radius"),
}
_CENTRED_OWN = {
    "camera": _signed("x y") + _OPTICS + _plain("sight_range") + _signed("centre_sin centre_cos"),
    "target": _signed("x y capacity goal_sin goal_cos")
    + _plain("goal_distance loaded")
    + _SEEN_EMPTY,
}
_SLOT_ORDER = {
    "camera": ("target", "obstacle", "camera"),
    "target": ("camera", "obstacle", "target"),
}


def observation_vector(scenario: Scenario, encoding: Encoding, agent: str) -> Vector:
    team = team_of(agent)
    if encoding == "centred":
        own, public = _CENTRED_OWN[team], _CENTRED_PUBLIC
    else:
        extent = 2 * TERRAIN if encoding == "relative" else TERRAIN
        own = _header(scenario, extent) + _private(scenario)[team]
        public = _public(scenario, extent)
    slots = [
        Block(name, kind, [*public[kind], VISIBLE])
        for kind in _SLOT_ORDER[team]
        for name in scenario.names(kind)
        if not (encoding == "centred" and name == agent)
    ]
    return Vector([Block("self", "self", own), *slots], encoding == "relative", scenario)


def state_vector(scenario: Scenario) -> Vector:
    rules, targets = scenario.rules, scenario.names("target")
    bodies = _private(scenario) | {"obstacle": _public(scenario, TERRAIN)["obstacle"]}
    routes = " ".join(f"{source}_to_{goal}" for source in range(4) for goal in range(4))
    blocks = [
        Block("header", "header", _header(scenario, TERRAIN)),
        *(Block(name, kind, bodies[kind]) for kind in bodies for name in scenario.names(kind)),
        *(Block(name, "freight", _plain("freight", 2 * rules.unit_freight)) for name in targets),
        *(Block(name, "bounty", _plain("bounty", 2 * rules.unit_bounty)) for name in targets),
        Block("stock", "stock", _plain(routes, scenario.cargo)),
    ]
    return Vector(blocks, rescaled=True)


def _header(scenario: Scenario, extent: float) -> list[Feature]:
    return [
        *_plain("cameras targets obstacles index", max(scenario.counts.values())),
        *_coordinates(_each_warehouse("warehouse_{}_x", "warehouse_{}_y"), extent),
        _size("warehouse_half_width", WAREHOUSE_HALF_WIDTH, 500),
    ]


def _public(scenario: Scenario, extent: float) -> dict[str, list[Feature]]:
    position = _coordinates("x y", extent)
    return {
        "camera": [
            *position,
            _size("radius", scenario.camera.radius, 500),
            *_coordinates("sight_x sight_y", scenario.camera.max_sight_range),
            _size("viewing_angle", MAX_VIEWING_ANGLE, 90),
        ],
        "target": [
            *position,
            _size("sight_range", scenario.target.sight_range, 1000),
            Feature("loaded"),
        ],
        "obstacle": [*position, _size("radius", scenario.obstacle.radii[1], 500)],
    }


def _private(scenario: Scenario) -> dict[str, list[Feature]]:
    public = _public(scenario, TERRAIN)
    return {
        "camera": [
            *public["camera"],
            _size("max_sight_range", scenario.camera.max_sight_range, 1000),
            _size("rotation_step", scenario.camera.rotation_step, 90),
            _size("zooming_step", scenario.camera.zooming_step, 90),
        ],
        "target": [
            *public["target"],
            _size("speed", scenario.target.step_size, 1000),
            Feature("capacity", 2.0, scale=2.0, shift=-3.0),
            *_plain(_each_warehouse("load_for_{}"), 2),
            *_SEEN_EMPTY,
        ],
    }
