"""MATE's scenarios, written with the keys of a scenario file."""

from typing import Any


def _quadrants(near: int, far: int) -> list[list[int]]:
    spans = ([near, far], [-far, -near])
    return [x + y for x in spans for y in spans]


def _half_axes(near: int, far: int, across: int) -> list[list[int]]:
    spans, side = ([near, far], [-far, -near]), [-across, across]
    return [along + side for along in spans] + [side + along for along in spans]


_CENTRE = [[-200, 200, -200, 200]]
_OUTSKIRTS = _quadrants(200, 800) + _half_axes(900, 900, 500)
_OPTICS = {"min_viewing_angle": 30, "max_sight_range": 1500}
_CAMERAS: dict[int, dict[str, Any]] = {
    1: {"location": [[0, 0]]},
    2: {"location": [[-300, -300], [300, 300]]},
    4: {"location_random_range": _quadrants(500, 800)},
    8: {
        "location_random_range": _quadrants(700, 850) + _half_axes(500, 600, 100),
        "max_sight_range": 1000,
    },
}


def _preset(cameras: int, targets: int, obstacles: list[list[int]]) -> dict[str, Any]:
    return {
        "name": f"{cameras}v{targets}-{len(obstacles)}",
        "num_cargoes_per_target": 8,
        "camera": _OPTICS | _CAMERAS.get(cameras, {}),
        "target": {"location_random_range": _CENTRE * targets, "step_size": 20},
        "obstacle": {
            "location_random_range": obstacles,
            "radius_random_range": [25, 100],
            "transmittance": 0.1,
        },
    }


PRESETS = {
    preset["name"]: preset
    for preset in (
        *(
            _preset(cameras, targets, obstacles)
            for cameras, targets in ((1, 1), (1, 2), (2, 2), (2, 4), (4, 2), (4, 4), (4, 8), (8, 8))
            for obstacles in ([], _OUTSKIRTS + _CENTRE)
        ),
        _preset(0, 8, _OUTSKIRTS * 2 + _CENTRE * 8 + [[-900, 900, -900, 900]] * 8)
        | {"name": "Navigation", "targets_start_with_cargoes": False, "reward_type": "sparse"},
    )
}
