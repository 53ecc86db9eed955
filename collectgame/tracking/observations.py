"""MATE's observations and global state, before rescaling. `features` names the entries.

Kernels fill a zeroed array, so a hidden slot is simply passed over.
"""

import math

import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.tracking.geometry import sight_range
from collectgame.tracking.rules import speed
from collectgame.tracking.sight import camera_sees_camera, camera_sees_obstacle, target_sees
from collectgame.tracking.world import (
    NOWHERE,
    WAREHOUSE_HALF_WIDTH,
    WAREHOUSES,
    Record,
    Rules,
    World,
)

Row = NDArray[np.float32]
Origin = tuple[float, float]
WORLD_ORIGIN = (0.0, 0.0)


@kernel
def observe_cameras(world: World, rules: Rules, relative: bool, out: NDArray, first: int) -> None:
    """Fill `out[env, first + camera]`."""
    for env in range(len(out)):
        cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
        for i in range(len(cameras)):
            own, row = cameras[i], out[env, first + i]
            origin = (own.x, own.y) if relative else WORLD_ORIGIN
            at = _header(row, (len(cameras), len(targets), len(obstacles), i), origin)
            at = _private_camera(row, at, rules, own)
            for j in range(len(targets)):
                if world.sees[env, i, j]:
                    row[_target(row, at, rules, targets[j], origin)] = 1
                at += 5
            for k in range(len(obstacles)):
                if camera_sees_obstacle(rules, own, obstacles[k]):
                    row[_obstacle(row, at, obstacles[k], origin)] = 1
                at += 4
            for other in range(len(cameras)):
                if other == i or camera_sees_camera(rules, obstacles, own, cameras[other]):
                    row[_camera(row, at, rules, cameras[other], origin)] = 1
                at += 7


@kernel
def observe_targets(world: World, rules: Rules, relative: bool, out: NDArray, first: int) -> None:
    """Fill `out[env, first + target]`."""
    for env in range(len(out)):
        cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
        for j in range(len(targets)):
            own, row = targets[j], out[env, first + j]
            origin = (own.x, own.y) if relative else WORLD_ORIGIN
            at = _header(row, (len(cameras), len(targets), len(obstacles), j), origin)
            at = _private_target(row, at, rules, own)
            for i in range(len(cameras)):
                if target_sees(rules, own, cameras[i].x, cameras[i].y, cameras[i].radius):
                    row[_camera(row, at, rules, cameras[i], origin)] = 1
                at += 7
            for k in range(len(obstacles)):
                if target_sees(rules, own, obstacles[k].x, obstacles[k].y, obstacles[k].radius):
                    row[_obstacle(row, at, obstacles[k], origin)] = 1
                at += 4
            for other in range(len(targets)):
                if target_sees(rules, own, targets[other].x, targets[other].y, 0.0):
                    row[_target(row, at, rules, targets[other], origin)] = 1
                at += 5


@kernel
def observe_state(world: World, rules: Rules, out: NDArray) -> None:
    """Fill `out[env]`."""
    for env in range(len(out)):
        cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
        row = out[env]
        at = _header(row, (len(cameras), len(targets), len(obstacles), 0), WORLD_ORIGIN)
        for i in range(len(cameras)):
            at = _private_camera(row, at, rules, cameras[i])
        for j in range(len(targets)):
            at = _private_target(row, at, rules, targets[j])
        for k in range(len(obstacles)):
            at = _obstacle(row, at, obstacles[k], WORLD_ORIGIN)
        for j in range(len(targets)):
            row[at + j], row[at + len(targets) + j] = targets[j].freight, targets[j].bounty
        for route in range(16):
            row[at + 2 * len(targets) + route] = world.stock[env, route // 4, route % 4]


@kernel
def put(row: Row, at: int, values: tuple[float, ...]) -> int:
    """Write from index `at` on. Like every writer below, it returns the next free index."""
    for offset in range(len(values)):
        row[at + offset] = values[offset]
    return at + len(values)


@kernel
def _header(row: Row, counts_and_index: tuple[int, ...], origin: Origin) -> int:
    at = put(row, 0, counts_and_index)
    for index in range(4):
        at = put(row, at, (WAREHOUSES[index, 0] - origin[0], WAREHOUSES[index, 1] - origin[1]))
    row[at] = WAREHOUSE_HALF_WIDTH
    return at + 1


@kernel
def _obstacle(row: Row, at: int, obstacle: Record, origin: Origin) -> int:
    return put(row, at, (obstacle.x - origin[0], obstacle.y - origin[1], obstacle.radius))


@kernel
def _camera(row: Row, at: int, rules: Rules, camera: Record, origin: Origin) -> int:
    reach, heading = sight_range(rules, camera.viewing_angle), math.radians(camera.heading)
    at = put(row, at, (camera.x - origin[0], camera.y - origin[1], camera.radius))
    sight_x, sight_y = reach * math.cos(heading), reach * math.sin(heading)
    return put(row, at, (sight_x, sight_y, camera.viewing_angle))


@kernel
def _target(row: Row, at: int, rules: Rules, target: Record, origin: Origin) -> int:
    at = put(row, at, (target.x - origin[0], target.y - origin[1]))
    return put(row, at, (rules.target_sight, 0.0 if target.goal == NOWHERE else 1.0))


@kernel
def _private_camera(row: Row, at: int, rules: Rules, camera: Record) -> int:
    at = _camera(row, at, rules, camera, WORLD_ORIGIN)
    return put(row, at, (rules.max_sight_range, rules.rotation_step, rules.zooming_step))


@kernel
def _private_target(row: Row, at: int, rules: Rules, target: Record) -> int:
    at = _target(row, at, rules, target, WORLD_ORIGIN)
    at = put(row, at, (speed(rules, target), float(target.capacity)))
    for warehouse in range(4):
        row[at + warehouse] = target.load if warehouse == target.goal else 0
        row[at + 4 + warehouse] = target.seen_empty[warehouse]
    return at + 8
