"""The centred encoding: things as bearings and distances from the observer, all within [-1, 1].

A camera's best action depends on the angle between its heading and a target. From MATE's vector a
network must work that out as a product of its inputs; here it is an input. Targets move along the
world's axes, so their heading counts as 0. `features` names the entries.
"""

import math

from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.tracking.geometry import bearing, norm, sight_range
from collectgame.tracking.observations import Row, put
from collectgame.tracking.sight import camera_sees_camera, camera_sees_obstacle, target_sees
from collectgame.tracking.world import NOWHERE, TERRAIN, WAREHOUSES, Record, Rules, World

Pose = tuple[float, float, float, float, float]
"""The observer's x, y and heading, and the heading's cosine and sine."""

TARGET_SLOT, OBSTACLE_SLOT, CAMERA_SLOT = 9, 6, 10
DIAGONAL = 2 * math.sqrt(2) * TERRAIN


@kernel
def observe_cameras(world: World, rules: Rules, largest: float, out: NDArray, first: int) -> None:
    """Fill `out[env, first + camera]`. `largest` is the largest radius an obstacle can have."""
    for env in range(len(out)):
        cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
        for i in range(len(cameras)):
            own, row = cameras[i], out[env, first + i]
            heading, reach = math.radians(own.heading), sight_range(rules, own.viewing_angle)
            pose = (own.x, own.y, own.heading, math.cos(heading), math.sin(heading))
            centre_sin, centre_cos, _ = _polar(pose, 0.0, 0.0)
            at = _optics(row, 0, own)
            at = put(row, at, (reach / rules.max_sight_range, centre_sin, centre_cos))
            for j in range(len(targets)):
                if world.sees[env, i, j]:
                    _target(row, at, pose, targets[j], reach, own.viewing_angle)
                at += TARGET_SLOT
            for k in range(len(obstacles)):
                if camera_sees_obstacle(rules, own, obstacles[k]):
                    _obstacle(row, at, pose, obstacles[k], rules.max_sight_range, largest)
                at += OBSTACLE_SLOT
            for other in range(len(cameras)):
                if other != i:
                    if camera_sees_camera(rules, obstacles, own, cameras[other]):
                        _camera(row, at, pose, cameras[other], reach)
                    at += CAMERA_SLOT


@kernel
def observe_targets(world: World, rules: Rules, largest: float, out: NDArray, first: int) -> None:
    """Fill `out[env, first + target]`."""
    for env in range(len(out)):
        cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
        for j in range(len(targets)):
            own, row = targets[j], out[env, first + j]
            pose, reach = (own.x, own.y, 0.0, 1.0, 0.0), rules.target_sight
            at = put(row, 0, (own.x / TERRAIN, own.y / TERRAIN, 2.0 * own.capacity - 3))
            if own.goal != NOWHERE:
                sin, cos, distance = _polar(pose, WAREHOUSES[own.goal, 0], WAREHOUSES[own.goal, 1])
                put(row, at, (sin, cos, distance / DIAGONAL, 1.0))
            for warehouse in range(4):
                row[at + 4 + warehouse] = own.seen_empty[warehouse]
            at += 8
            for i in range(len(cameras)):
                if target_sees(rules, own, cameras[i].x, cameras[i].y, cameras[i].radius):
                    _camera(row, at, pose, cameras[i], reach + cameras[i].radius)
                at += CAMERA_SLOT
            for k in range(len(obstacles)):
                if target_sees(rules, own, obstacles[k].x, obstacles[k].y, obstacles[k].radius):
                    _obstacle(row, at, pose, obstacles[k], reach, largest)
                at += OBSTACLE_SLOT
            for other in range(len(targets)):
                if other != j:
                    if target_sees(rules, own, targets[other].x, targets[other].y, 0.0):
                        _target(row, at, pose, targets[other], reach, 360.0)
                    at += TARGET_SLOT


@kernel
def _polar(pose: Pose, x: float, y: float) -> tuple[float, float, float]:
    """The sine and cosine of a point's bearing from the heading, and its distance."""
    dx, dy, cos, sin = x - pose[0], y - pose[1], pose[3], pose[4]
    distance = norm(dx, dy)
    inverse = 1 / max(distance, 1e-9)
    return (dy * cos - dx * sin) * inverse, (dx * cos + dy * sin) * inverse, distance


@kernel
def _direction(row: Row, at: int, pose: Pose, x: float, y: float, reach: float) -> float:
    """Write the four entries that open every slot. Returns the bearing."""
    sin, cos, distance = _polar(pose, x, y)
    angle = bearing(x - pose[0], y - pose[1], pose[2])
    put(row, at, (sin, cos, angle / 180, distance / reach))
    return angle


@kernel
def _optics(row: Row, at: int, camera: Record) -> int:
    heading = math.radians(camera.heading)
    at = put(row, at, (camera.x / TERRAIN, camera.y / TERRAIN))
    return put(row, at, (math.cos(heading), math.sin(heading), camera.viewing_angle / 90 - 1))


@kernel
def _camera(row: Row, at: int, pose: Pose, camera: Record, reach: float) -> None:
    _direction(row, at, pose, camera.x, camera.y, reach)
    row[_optics(row, at + 4, camera)] = 1


@kernel
def _target(row: Row, at: int, pose: Pose, target: Record, reach: float, view: float) -> None:
    angle = _direction(row, at, pose, target.x, target.y, reach)
    at = put(row, at + 4, (target.x / TERRAIN, target.y / TERRAIN, angle / (view / 2)))
    put(row, at, (0.0 if target.goal == NOWHERE else 1.0, 1.0))


@kernel
def _obstacle(row: Row, at: int, pose: Pose, disc: Record, reach: float, largest: float) -> None:
    _direction(row, at, pose, disc.x, disc.y, reach + disc.radius)
    put(row, at + 4, (disc.radius / largest, 1.0))
