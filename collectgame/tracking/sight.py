"""Who sees what."""

from numpy.typing import NDArray

from collectgame.kernels import kernel
from collectgame.streams import uniform
from collectgame.tracking.geometry import in_sector, in_shadow, norm
from collectgame.tracking.world import Record, Rules, World


@kernel
def draw_transmittance(world: World, rules: Rules, env: int) -> None:
    # Every pair draws, needed or not, so the stream does not depend on where the cameras point.
    for i in range(world.cameras.shape[1]):
        for j in range(world.targets.shape[1]):
            world.pierces[env, i, j] = uniform(world.streams, env) < rules.transmittance


@kernel
def look(world: World, rules: Rules, env: int) -> None:
    """Work out which camera sees which target."""
    obstacles = world.obstacles[env]
    for i in range(world.cameras.shape[1]):
        for j in range(world.targets.shape[1]):
            camera, target = world.cameras[env, i], world.targets[env, j]
            world.sees[env, i, j] = in_sector(rules, camera, target.x, target.y) and (
                world.pierces[env, i, j] or not in_shadow(obstacles, camera, target.x, target.y)
            )


@kernel
def camera_sees_camera(rules: Rules, obstacles: NDArray, camera: Record, other: Record) -> bool:
    return in_sector(rules, camera, other.x, other.y) and (
        rules.transmittance == 1 or not in_shadow(obstacles, camera, other.x, other.y)
    )


@kernel
def camera_sees_obstacle(rules: Rules, camera: Record, obstacle: Record) -> bool:
    distance = norm(obstacle.x - camera.x, obstacle.y - camera.y)
    return distance < rules.max_sight_range + obstacle.radius


@kernel
def target_sees(rules: Rules, target: Record, x: float, y: float, radius: float) -> bool:
    return norm(x - target.x, y - target.y) <= rules.target_sight + radius
