"""The game's constants and state. Angles are in degrees, anticlockwise from +x."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.streams import Streams

Record = Any
"""One element of a record array. Kernels read and write its fields as attributes."""

TERRAIN = 1000.0
"""The terrain is [-TERRAIN, TERRAIN]²."""
WAREHOUSES = np.array([(925.0, 925.0), (-925.0, 925.0), (-925.0, -925.0), (925.0, -925.0)])
WAREHOUSE_HALF_WIDTH = 75.0
NOWHERE = -1
"""In place of a warehouse's index."""
MAX_VIEWING_ANGLE = 180.0


def _record(reals: str = "", integers: str = "", *others: tuple) -> np.dtype:
    fields = [(name, "f8") for name in reals.split()] + [(name, "i8") for name in integers.split()]
    return np.dtype([*fields, *others])


OBSTACLE = _record("x y radius")
# `turn, zoom` and `dx, dy` are the action in force, which is held through skipped frames.
CAMERA = _record("x y radius heading viewing_angle turn zoom")
TARGET = _record("x y dx dy", "capacity goal load freight bounty", ("seen_empty", "i8", (4,)))
PROGRESS = _record(integers="frames decisions delivered sparse_total")
SIGHTING = _record("x y", "timer")
ERRAND = _record("last_x last_y noise_x noise_y", "destination")


class World(NamedTuple):
    """Everything that differs between environments or changes in time."""

    streams: Streams
    cameras: NDArray
    """`[env, camera]`"""
    targets: NDArray
    """`[env, target]`"""
    obstacles: NDArray
    """`[env, obstacle]`"""
    stock: NDArray
    """`[env, warehouse, destination]`: units waiting to be picked up."""
    awaiting: NDArray
    """`[env, destination]`: undelivered units, those in transit included."""
    progress: NDArray
    """`[env]`"""
    pierces: NDArray
    """`[env, camera, target]`: this frame's draws of whether sight passes through obstacles."""
    sees: NDArray
    """`[env, camera, target]`. It follows from the positions and `pierces`."""
    camera_streams: Streams
    """Scripted cameras draw from these, so that targets take the same paths whoever watches."""
    sightings: NDArray
    """`[env, camera, target]`: where greedy cameras last knew each target to be."""
    cooldowns: NDArray
    """`[env, sender, receiver]`: frames until a greedy camera may send its next message."""
    errands: NDArray
    """`[env, target]`: what greedy targets remember."""


class Rules(NamedTuple):
    """The numbers of a scenario that every frame needs."""

    min_viewing_angle: float
    max_sight_range: float
    rotation_step: float
    zooming_step: float
    step_size: float
    target_sight: float
    transmittance: float
    unit_freight: int
    unit_bounty: int
    max_episode_steps: int


def empty_world(envs: int, cameras: int, targets: int, obstacles: int) -> World:
    return World(
        streams=np.zeros(envs, np.uint64),
        cameras=np.zeros((envs, cameras), CAMERA),
        targets=np.zeros((envs, targets), TARGET),
        obstacles=np.zeros((envs, obstacles), OBSTACLE),
        stock=np.zeros((envs, 4, 4), np.int64),
        awaiting=np.zeros((envs, 4), np.int64),
        progress=np.zeros(envs, PROGRESS),
        pierces=np.zeros((envs, cameras, targets), bool),
        sees=np.zeros((envs, cameras, targets), bool),
        camera_streams=np.zeros(envs, np.uint64),
        sightings=np.zeros((envs, cameras, targets), SIGHTING),
        cooldowns=np.zeros((envs, cameras, cameras), np.int64),
        errands=np.zeros((envs, targets), ERRAND),
    )
