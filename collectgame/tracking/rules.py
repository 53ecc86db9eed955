"""One frame of the game: cameras turn, targets move, bounties are charged, cargo changes hands."""

from typing import NamedTuple

from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.streams import Streams, below
from collectgame.tracking.geometry import clamp, deflected, shortened, warehouse_at, wrap
from collectgame.tracking.sight import draw_transmittance, look
from collectgame.tracking.world import MAX_VIEWING_ANGLE, NOWHERE, TERRAIN, Record, Rules, World


class Score(NamedTuple):
    """What a frame brought. The rewards are the targets'."""

    dense: float
    sparse: float
    delivered: float
    coverage: float
    real_coverage: float
    """The tracked share of the targets that still have a bounty to lose."""


@kernel
def play_frame(world: World, rules: Rules, env: int) -> Score:
    """Apply the actions that the cameras and targets hold."""
    cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
    for i in range(len(cameras)):
        _turn(rules, cameras[i])
    for j in range(len(targets)):
        _move(rules, targets[j], obstacles, cameras)
    draw_transmittance(world, rules, env)
    look(world, rules, env)

    dense = sparse = delivered = tracked = with_bounty = tracked_with_bounty = 0
    for j in range(len(targets)):
        target, seen = targets[j], False
        for i in range(len(cameras)):
            seen |= world.sees[env, i, j]
        if seen and target.bounty > 0:
            target.bounty -= 1
            dense -= 1
        here = warehouse_at(target.x, target.y)
        if here != NOWHERE:
            if here == target.goal:
                pay = target.freight + target.bounty
                dense += pay
                sparse += pay - (rules.unit_bounty * target.load - target.bounty)
                delivered += target.load
                world.awaiting[env, here] -= target.load
                unload(target)
            if target.goal == NOWHERE:
                load(world.streams, env, rules, target, world.stock[env, here])
            target.seen_empty[here] = world.stock[env, here].sum() == 0
        tracked += seen
        with_bounty += target.bounty > 0
        tracked_with_bounty += seen and target.bounty > 0

    progress = world.progress[env]
    progress.frames += 1
    progress.delivered += delivered
    progress.sparse_total += sparse
    coverage, real_coverage = tracked / len(targets), tracked_with_bounty / max(with_bounty, 1)
    return Score(float(dense), float(sparse), float(delivered), coverage, real_coverage)


@kernel
def speed(rules: Rules, target: Record) -> float:
    return rules.step_size / target.capacity


@kernel
def load(streams: Streams, env: int, rules: Rules, target: Record, shelf: NDArray) -> None:
    """Pick up what fits from a warehouse's stock, `[destination]`, for a random destination."""
    goal = pick_positive(streams, env, shelf)
    if goal != NOWHERE:
        target.goal, target.load = goal, min(target.capacity, shelf[goal])
        target.freight = rules.unit_freight * target.load
        target.bounty = rules.unit_bounty * target.load
        shelf[goal] -= target.load


@kernel
def unload(target: Record) -> None:
    target.goal, target.load, target.freight, target.bounty = NOWHERE, 0, 0, 0


@kernel
def pick_positive(streams: Streams, env: int, amounts: NDArray) -> int:
    """One of the warehouses with a positive amount, all equally likely, or else NOWHERE."""
    picked, candidates = NOWHERE, 0
    for index in range(len(amounts)):
        if amounts[index] > 0:
            candidates += 1
            if below(streams, env, candidates) == 0:
                picked = index
    return picked


@kernel
def _turn(rules: Rules, camera: Record) -> None:
    camera.turn = clamp(camera.turn, -rules.rotation_step, rules.rotation_step)
    camera.zoom = clamp(camera.zoom, -rules.zooming_step, rules.zooming_step)
    camera.heading = wrap(camera.heading + camera.turn)
    camera.viewing_angle = clamp(
        camera.viewing_angle + camera.zoom, rules.min_viewing_angle, MAX_VIEWING_ANGLE
    )


@kernel
def _move(rules: Rules, target: Record, obstacles: NDArray, cameras: NDArray) -> None:
    x, y = target.x, target.y
    dx, dy = shortened(target.dx, target.dy, speed(rules, target))
    for k in range(len(obstacles)):
        dx, dy = deflected(dx, dy, obstacles[k].x - x, obstacles[k].y - y, obstacles[k].radius)
    for i in range(len(cameras)):
        dx, dy = deflected(dx, dy, cameras[i].x - x, cameras[i].y - y, cameras[i].radius)
    target.x, target.y = clamp(x + dx, -TERRAIN, TERRAIN), clamp(y + dy, -TERRAIN, TERRAIN)
