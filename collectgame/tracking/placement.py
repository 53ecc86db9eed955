"""The start of an episode: placing everyone, and filling the warehouses."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.settings import UsageError
from collectgame.streams import Streams, below, shuffle, uniform
from collectgame.tracking.geometry import clamp, norm, sight_range, warehouse_at, wrap
from collectgame.tracking.players import forget
from collectgame.tracking.rules import load, pick_positive, unload
from collectgame.tracking.scenario import Scenario
from collectgame.tracking.sight import draw_transmittance, look
from collectgame.tracking.world import (
    MAX_VIEWING_ANGLE,
    NOWHERE,
    TERRAIN,
    WAREHOUSES,
    Rules,
    World,
    empty_world,
)

ATTEMPTS = 500
WAREHOUSE_CLEARANCE = 56.25
TRIAL_EPISODES = 32


class Plan(NamedTuple):
    """The numbers of a scenario that only a reset needs."""

    sites: NDArray[np.float64]
    """`[member, 6]`: the low and high x, y and radius of each camera, obstacle, then target."""
    shuffled: bool
    heavy_targets: int
    cargo: int
    start_loaded: bool


def plan_for(scenario: Scenario) -> Plan:
    """The scenario's plan, or a `UsageError` if its members never all find room."""
    groups = {
        "camera": (scenario.camera.boxes, (scenario.camera.radius,) * 2),
        "obstacle": (scenario.obstacle.boxes, scenario.obstacle.radii),
        "target": (scenario.target.boxes, (0.0, 0.0)),
    }
    plan = Plan(
        sites=np.array([box + radii for boxes, radii in groups.values() for box in boxes], float),
        shuffled=scenario.shuffle_entities,
        heavy_targets=math.floor(scenario.counts["target"] * scenario.high_capacity_target_split),
        cargo=scenario.cargo,
        start_loaded=scenario.targets_start_with_cargoes,
    )
    trial = empty_world(1, *scenario.counts.values())
    for _ in range(TRIAL_EPISODES):
        crowded = start_episodes(trial, scenario.rules, plan, np.ones(1, bool))
        if crowded < 0:
            return plan
    kind = [kind for kind, (boxes, _) in groups.items() for _ in boxes][crowded]
    x_low, x_high, y_low, y_high = plan.sites[crowded, :4]
    raise UsageError(
        f"scenario: there is no room for the {kind} at x {x_low:g} to {x_high:g}, y {y_low:g} to "
        f"{y_high:g}. It overlaps a camera, an obstacle or a warehouse, or leaves no gap for a "
        "target to pass. Move it, or use smaller radii."
    )


@kernel
def start_episodes(world: World, rules: Rules, plan: Plan, which: NDArray) -> int:
    """Reset the marked environments. Returns a site that found no room, or -1."""
    crowded = -1
    for env in range(len(which)):
        if which[env]:
            crowded = max(crowded, _place(world, rules, plan, env))
            draw_transmittance(world, rules, env)
            look(world, rules, env)
            _fill_warehouses(world, plan, env)
            _equip_targets(world, rules, plan, env)
            forget(world, rules, env)
            progress = world.progress[env]
            progress.frames = progress.decisions = progress.delivered = progress.sparse_total = 0
    return crowded


@kernel
def _place(world: World, rules: Rules, plan: Plan, env: int) -> int:
    streams, members = world.streams, len(plan.sites)
    cameras = world.cameras.shape[1]
    solids = cameras + world.obstacles.shape[1]
    order = np.arange(members)
    if plan.shuffled:
        for start, stop in ((0, cameras), (cameras, solids), (solids, members)):
            shuffle(streams, env, order[start:stop])

    crowded = -1
    placed = np.empty((members, 4))  # x, y, radius, and a camera's sight range
    for member in range(members):
        site, disc = plan.sites[order[member]], placed[member]
        fits, viewing_angle = False, MAX_VIEWING_ANGLE
        for _ in range(ATTEMPTS):
            disc[2] = _between(streams, env, site[4], site[5])
            limit = TERRAIN - 1.2 * disc[2]
            disc[0] = clamp(_between(streams, env, site[0], site[1]), -limit, limit)
            disc[1] = clamp(_between(streams, env, site[2], site[3]), -limit, limit)
            viewing_angle = _between(streams, env, rules.min_viewing_angle, MAX_VIEWING_ANGLE)
            disc[3] = sight_range(rules, viewing_angle) if member < cameras else 0.0
            fits = _fits(placed, member, rules.step_size if member < solids else 0.0)
            if fits:
                break
        if not fits:
            crowded = order[member]

        if member < cameras:
            camera = world.cameras[env, member]
            camera.x, camera.y, camera.radius = disc[0], disc[1], disc[2]
            steps = below(streams, env, int(360 / rules.rotation_step))
            camera.heading, camera.viewing_angle = wrap(steps * rules.rotation_step), viewing_angle
            camera.turn = camera.zoom = 0.0
        elif member < solids:
            obstacle = world.obstacles[env, member - cameras]
            obstacle.x, obstacle.y, obstacle.radius = disc[0], disc[1], disc[2] if fits else 0.0
            disc[2] = obstacle.radius
        else:
            target = world.targets[env, member - solids]
            target.x, target.y, target.dx, target.dy = disc[0], disc[1], 0.0, 0.0
    return crowded


@kernel
def _fits(placed: NDArray, member: int, gap: float) -> bool:
    """Whether a member keeps clear of the warehouses and of those placed before it."""
    x, y, radius, sight = placed[member, 0], placed[member, 1], placed[member, 2], placed[member, 3]
    for index in range(4):
        distance = norm(WAREHOUSES[index, 0] - x, WAREHOUSES[index, 1] - y)
        if distance < radius + WAREHOUSE_CLEARANCE + gap:
            return False
    for other in range(member):
        needed = max(radius + placed[other, 2] + gap, min(sight, placed[other, 3]) / 10)
        if norm(placed[other, 0] - x, placed[other, 1] - y) < needed:
            return False
    return True


@kernel
def _fill_warehouses(world: World, plan: Plan, env: int) -> None:
    """Add whole batches of cargo until every warehouse has some to send."""
    stock, awaiting = world.stock[env], world.awaiting[env]
    stock.fill(0)
    awaiting.fill(0)
    while min(stock[0].sum(), stock[1].sum(), stock[2].sum(), stock[3].sum()) == 0:
        for _ in range(plan.cargo):
            source = below(world.streams, env, 4)
            destination = (source + 1 + below(world.streams, env, 3)) % 4
            stock[source, destination] += 1
            awaiting[destination] += 1


@kernel
def _equip_targets(world: World, rules: Rules, plan: Plan, env: int) -> None:
    targets, stock = world.targets[env], world.stock[env]
    ranks = np.arange(len(targets))
    if plan.shuffled:
        shuffle(world.streams, env, ranks)
    for j in range(len(targets)):
        target = targets[j]
        target.capacity = 2 if ranks[j] < plan.heavy_targets else 1
        for warehouse in range(4):
            target.seen_empty[warehouse] = 0
        unload(target)
        here = warehouse_at(target.x, target.y)
        if here != NOWHERE:
            load(world.streams, env, rules, target, stock[here])
    totals = np.empty(4, np.int64)
    for j in range(len(targets)):
        if plan.start_loaded and targets[j].goal == NOWHERE:
            for warehouse in range(4):
                totals[warehouse] = stock[warehouse].sum()
            source = pick_positive(world.streams, env, totals)
            load(world.streams, env, rules, targets[j], stock[source])


@kernel
def _between(streams: Streams, env: int, low: float, high: float) -> float:
    return low + (high - low) * uniform(streams, env)
