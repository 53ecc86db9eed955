"""Exact geometry: sectors, shadows, and sliding round discs."""

import math

from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.tracking.world import NOWHERE, WAREHOUSE_HALF_WIDTH, WAREHOUSES, Record, Rules

RIM = 1e-6
"""A collision ends on a disc's rim. Within this depth, rounding does not put it inside."""


@kernel
def clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@kernel
def wrap(angle: float) -> float:
    """The same direction, in [-180, 180)."""
    return angle - 360.0 * math.floor((angle + 180.0) / 360.0)


@kernel
def norm(dx: float, dy: float) -> float:
    # Several times faster than math.hypot.
    return math.sqrt(dx * dx + dy * dy)


@kernel
def bearing(dx: float, dy: float, heading: float) -> float:
    """The turn that would take `heading` to the direction `(dx, dy)`."""
    return wrap(math.degrees(math.atan2(dy, dx)) - heading)


@kernel
def shortened(dx: float, dy: float, limit: float) -> tuple[float, float]:
    if dx * dx + dy * dy <= limit * limit:
        return dx, dy
    factor = limit / math.hypot(dx, dy)  # An action may be large enough to overflow `norm`.
    return dx * factor, dy * factor


@kernel
def sight_range(rules: Rules, viewing_angle: float) -> float:
    """Zooming keeps the sector's area constant."""
    return rules.max_sight_range * math.sqrt(rules.min_viewing_angle / viewing_angle)


@kernel
def in_sector(rules: Rules, camera: Record, x: float, y: float) -> bool:
    dx, dy = x - camera.x, y - camera.y
    return (
        norm(dx, dy) <= sight_range(rules, camera.viewing_angle)
        and abs(bearing(dx, dy, camera.heading)) <= camera.viewing_angle / 2
    )


@kernel
def in_shadow(obstacles: NDArray, camera: Record, x: float, y: float) -> bool:
    """Whether the segment from the camera to the point enters an obstacle."""
    dx, dy = x - camera.x, y - camera.y
    squared_length = max(dx * dx + dy * dy, RIM * RIM)
    for k in range(len(obstacles)):
        cx, cy = obstacles[k].x - camera.x, obstacles[k].y - camera.y
        nearest = clamp((cx * dx + cy * dy) / squared_length, 0.0, 1.0)
        if norm(cx - nearest * dx, cy - nearest * dy) < obstacles[k].radius - RIM:
            return True
    return False


@kernel
def deflected(dx: float, dy: float, cx: float, cy: float, radius: float) -> tuple[float, float]:
    """A move from the origin, once it has met the disc at `(cx, cy)` and slid along the tangent."""
    distance, length = norm(cx, cy), norm(dx, dy)
    if distance < radius - RIM:
        return -dx, -dy
    if length == 0 or distance >= radius + length:
        return dx, dy
    ux, uy = dx / length, dy / length
    along = cx * ux + cy * uy
    squared_half_chord = radius**2 - distance**2 + along**2
    if along < 0 or squared_half_chord <= 0 or radius == 0:
        return dx, dy
    half_chord = math.sqrt(squared_half_chord)
    free = max(0.0, along - half_chord)
    # Cancel the part of the remaining move that points into the disc.
    push = max(0.0, length - free) * half_chord / radius**2
    return dx + (free * ux - cx) * push, dy + (free * uy - cy) * push


@kernel
def warehouse_at(x: float, y: float) -> int:
    for index in range(4):
        if (
            max(abs(x - WAREHOUSES[index, 0]), abs(y - WAREHOUSES[index, 1]))
            <= WAREHOUSE_HALF_WIDTH
        ):
            return index
    return NOWHERE
