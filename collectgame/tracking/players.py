"""MATE's scripted players. Each sets the actions of a whole team for one frame.

They read only what their observations and their teammates' messages would tell them.
"""

import math

import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.streams import Streams, below, uniform
from collectgame.tracking.geometry import bearing, clamp, norm, shortened
from collectgame.tracking.rules import pick_positive, speed
from collectgame.tracking.world import MAX_VIEWING_ANGLE, NOWHERE, WAREHOUSES, Record, Rules, World

HOLD = 20
"""The frames for which a random player keeps an action."""
MEMORY = 25
"""The frames for which a greedy camera believes in a sighting."""
REACH = 1.1
"""A greedy camera cares for targets within this many times its longest sight range."""


@kernel
def forget(world: World, rules: Rules, env: int) -> None:
    """Give the scripts their memory for the start of an episode."""
    world.camera_streams[env] = below(world.streams, env, 2**53)
    for i in range(world.cameras.shape[1]):
        for j in range(world.targets.shape[1]):
            _record(world.sightings[env, i, j], 0.0, 0.0, 0)
        for teammate in range(world.cameras.shape[1]):
            world.cooldowns[env, i, teammate] = 0
    for j in range(world.targets.shape[1]):
        target, errand = world.targets[env, j], world.errands[env, j]
        errand.destination, errand.last_x, errand.last_y = NOWHERE, target.x, target.y
        errand.noise_x, errand.noise_y = _uniform_move(world.streams, env, speed(rules, target) / 2)


@kernel
def random_cameras(world: World, rules: Rules, env: int) -> None:
    if world.progress[env].frames % HOLD == 0:
        for i in range(world.cameras.shape[1]):
            _turn_at_random(world.camera_streams, env, rules, world.cameras[env, i])


@kernel
def random_targets(world: World, rules: Rules, env: int) -> None:
    if world.progress[env].frames % HOLD == 0:
        for j in range(world.targets.shape[1]):
            target = world.targets[env, j]
            target.dx, target.dy = _uniform_move(world.streams, env, speed(rules, target))


@kernel
def greedy_targets(world: World, rules: Rules, env: int) -> None:
    """Head for the goal, or for a warehouse that may have stock, with a wobble."""
    targets = world.targets[env]
    for j in range(len(targets)):
        target, errand = targets[j], world.errands[env, j]
        limit = speed(rules, target)
        if target.goal != NOWHERE:
            errand.destination = target.goal
        elif errand.destination == NOWHERE or _known_empty(targets, errand.destination):
            errand.destination = _pick_stocked(world.streams, env, targets)
        dx = dy = 0.0
        if errand.destination != NOWHERE:
            x, y = WAREHOUSES[errand.destination, 0], WAREHOUSES[errand.destination, 1]
            dx, dy = shortened(x - target.x, y - target.y, limit)
        stuck = norm(target.x - errand.last_x, target.y - errand.last_y) <= 0.2 * limit
        if uniform(world.streams, env) < (0.75 if stuck else 0.05):
            errand.noise_x, errand.noise_y = _uniform_move(world.streams, env, limit / 2)
        errand.last_x, errand.last_y = target.x, target.y
        target.dx = clamp(dx + errand.noise_x, -limit, limit)
        target.dy = clamp(dy + errand.noise_y, -limit, limit)


@kernel
def greedy_cameras(world: World, rules: Rules, env: int) -> None:
    """Follow the nearest target that was lately seen or reported, and search when there is none."""
    cameras, targets, sightings = world.cameras[env], world.targets[env], world.sightings[env]
    for i in range(len(cameras)):
        for j in range(len(targets)):
            sightings[i, j].timer = max(sightings[i, j].timer - 1, 0)
            if world.sees[env, i, j]:
                _record(sightings[i, j], targets[j].x, targets[j].y, MEMORY)
    _report_sightings(world, rules, env)
    for i in range(len(cameras)):
        camera, nearest, distance = cameras[i], -1, REACH * rules.max_sight_range
        for j in range(len(targets)):
            away = norm(sightings[i, j].x - camera.x, sightings[i, j].y - camera.y)
            if sightings[i, j].timer > 0 and away < distance:
                nearest, distance = j, away
        if nearest >= 0:
            chosen = sightings[i, nearest]
            camera.turn = bearing(chosen.x - camera.x, chosen.y - camera.y, camera.heading)
            camera.zoom = _best_viewing_angle(rules, distance) - camera.viewing_angle
        elif uniform(world.camera_streams, env) < 0.1:
            _turn_at_random(world.camera_streams, env, rules, camera)


@kernel
def _report_sightings(world: World, rules: Rules, env: int) -> None:
    cameras, targets, cooldowns = world.cameras[env], world.targets[env], world.cooldowns[env]
    # The first frame's messages only tell teammates where the sender stands.
    introducing = world.progress[env].frames == 0
    for sender in range(len(cameras)):
        for receiver in range(len(cameras)):
            cooldowns[sender, receiver] = max(cooldowns[sender, receiver] - 1, 0)
            if sender == receiver or cooldowns[sender, receiver] > 0:
                continue
            sent = introducing
            for j in range(len(targets)):
                x, y = targets[j].x, targets[j].y
                away = norm(x - cameras[receiver].x, y - cameras[receiver].y)
                useful = world.sees[env, sender, j] and away < REACH * rules.max_sight_range
                if useful and not introducing:
                    _record(world.sightings[env, receiver, j], x, y, MEMORY)
                    sent = True
            if sent:
                cooldowns[sender, receiver] = 6 + below(world.camera_streams, env, 44)


@kernel
def _best_viewing_angle(rules: Rules, distance: float) -> float:
    """The angle that leaves a target as far from the sector's arc as from its sides."""
    narrowest = rules.min_viewing_angle
    area = narrowest * rules.max_sight_range**2
    if distance * (1 + math.sin(math.radians(narrowest / 2))) >= rules.max_sight_range:
        return narrowest
    if distance <= math.sqrt(area / MAX_VIEWING_ANGLE) / 2:
        return MAX_VIEWING_ANGLE
    angle = MAX_VIEWING_ANGLE
    for _ in range(20):
        angle = area / (distance * (1 + math.sin(math.radians(min(angle / 2, 90.0))))) ** 2
    return clamp(angle, narrowest, MAX_VIEWING_ANGLE)


@kernel
def _known_empty(targets: NDArray, warehouse: int) -> bool:
    # Targets broadcast every empty warehouse they find, and none refills, so all know the same.
    reports = 0
    for j in range(len(targets)):
        reports += targets[j].seen_empty[warehouse]
    return reports > 0


@kernel
def _pick_stocked(streams: Streams, env: int, targets: NDArray) -> int:
    stocked = np.empty(4, np.int64)
    for warehouse in range(4):
        stocked[warehouse] = not _known_empty(targets, warehouse)
    return pick_positive(streams, env, stocked)


@kernel
def _record(sighting: Record, x: float, y: float, timer: int) -> None:
    sighting.x, sighting.y, sighting.timer = x, y, timer


@kernel
def _uniform_move(streams: Streams, env: int, limit: float) -> tuple[float, float]:
    return (2 * uniform(streams, env) - 1) * limit, (2 * uniform(streams, env) - 1) * limit


@kernel
def _turn_at_random(streams: Streams, env: int, rules: Rules, camera: Record) -> None:
    turn, zoom = _uniform_move(streams, env, 1.0)
    camera.turn, camera.zoom = turn * rules.rotation_step, zoom * rules.zooming_step
