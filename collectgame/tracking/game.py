"""The tracking game behind the batched interface."""

from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import ArrayLike, NDArray

from collectgame.batched import Intervention, Mask, Outcome
from collectgame.kernel_game import KernelGame
from collectgame.layout import Layout
from collectgame.padding import common_shape
from collectgame.settings import UsageError, suggest
from collectgame.tracking import centred, drawing, observations
from collectgame.tracking.decisions import HELD, SCRIPTS, TOTALS, action_grid, play_decision
from collectgame.tracking.features import Vector, observation_vector, state_vector
from collectgame.tracking.placement import plan_for, start_episodes
from collectgame.tracking.presets import PRESETS
from collectgame.tracking.scenario import MAX_MEMBERS, Scenario, load_scenario, team_of
from collectgame.tracking.settings import Encoding, Player, TrackingSettings
from collectgame.tracking.sight import look
from collectgame.tracking.world import (
    MAX_VIEWING_ANGLE,
    NOWHERE,
    TERRAIN,
    WAREHOUSES,
    World,
    empty_world,
)

USUAL_FRAMES = 1400
"""Of an episode."""
_TEAMS = {"cameras": ("camera",), "targets": ("target",), "both": ("camera", "target")}
_MATE = {"camera": observations.observe_cameras, "target": observations.observe_targets}
_CENTRED = {"camera": centred.observe_cameras, "target": centred.observe_targets}


class TrackingGame(KernelGame):
    """Cameras try to keep cargo-carrying targets in view. See `TrackingSettings`."""

    name = "tracking_v0"
    world: World
    render_fps = 20
    measures = (
        "raw_reward",
        "normalized_reward",
        "coverage_rate",
        "real_coverage_rate",
        "mean_transport_rate",
        "frames",
        "delivered",
        # Sums, from which `summarize` gets exact rates however long each decision was.
        "coverage_sum",
        "real_coverage_sum",
        "transport_sum",
    )

    def __init__(self, num_envs: int, config: TrackingSettings) -> None:
        super().__init__(num_envs)
        self.config = config
        self.scenario = scenario = load_scenario(config.scenario)
        learners = config.learners or ("cameras" if scenario.counts["camera"] else "targets")
        if learners != "targets" and not scenario.counts["camera"]:
            raise UsageError(f"learners={learners!r}, but there is no camera. Use 'targets'.")
        if config.reward != "raw" and not scenario.counts["camera"]:
            raise UsageError(
                f"reward={config.reward!r} is always 0 where there is no camera. Use 'raw'."
            )
        is_preset = isinstance(config.scenario, str) and config.scenario in PRESETS
        self.settings = config.model_dump(exclude={"scenario"}) | {
            "scenario": config.scenario if is_preset else scenario.model_dump(mode="json"),
            "learners": learners,
        }
        self.max_cycles = config.max_cycles
        self.rules, self._plan = scenario.rules, _plan_for(scenario)
        self.world = empty_world(self.num_envs, *scenario.counts.values())

        self.agents = ()
        self._members: dict[str, slice] = {}
        for team in _TEAMS[learners]:
            self._members[team] = slice(len(self.agents), len(self.agents) + scenario.counts[team])
            self.agents += tuple(scenario.names(team))
        # The game is zero-sum, and is scored from the targets' side.
        self._signs = np.array([1.0 if team_of(a) == "target" else -1.0 for a in self.agents])
        self._vectors = _observation_vectors(scenario, config.observation, self.agents)
        self.observation_spaces = {agent: vector.space() for agent, vector in self._vectors.items()}
        self._shape = common_shape(space.shape for space in self.observation_spaces.values())
        self._state = state_vector(scenario)
        self.state_space = Box(-1, 1, self._state.high.shape, np.float32)
        self._steps = {
            "camera": np.array([self.rules.rotation_step, self.rules.zooming_step]),
            "target": np.full(2, self.rules.step_size),
        }
        self._grids = dict(zip(self._steps, action_grid(config.levels), strict=True))
        self.action_spaces = {agent: self._action_space(agent) for agent in self.agents}
        self.sides = {f"{team}s": self.agents[own] for team, own in self._members.items()}
        self.usual_length = 1 + USUAL_FRAMES // config.frame_skip

    def restart(self, which: Mask) -> None:
        marked = np.broadcast_to(np.asarray(which, bool), self.num_envs).copy()
        start_episodes(self.world, self.rules, self._plan, marked)

    def advance_scripted(self, player: Player = "greedy") -> Outcome:
        """Like `advance`, with a script in the learners' place. It acts on every frame."""
        if player not in SCRIPTS:
            raise UsageError(f"There is no player {player!r}. {suggest(player, SCRIPTS)}")
        self._require_start()
        self.last_outcome = self._play(SCRIPTS[player])
        return self.last_outcome

    def observe(self) -> NDArray[np.float32]:
        self._require_start()
        encoding = self.config.observation
        out = np.zeros((self.num_envs, len(self.agents), *self._shape), np.float32)
        for team, members in self._members.items():
            if encoding == "centred":
                largest = self.scenario.obstacle.radii[1] or 1.0
                _CENTRED[team](self.world, self.rules, largest, out, members.start)
            else:
                _MATE[team](self.world, self.rules, encoding == "relative", out, members.start)
            if encoding == "relative":
                vector = self._vectors[self.agents[members.start]]
                vector.rescale(out[:, members, : len(vector.names)])
        return out

    def state(self, scaling: Literal["unit", "mate", "raw"] = "unit") -> NDArray[np.float32]:
        """MATE's global state, `[env, entry]`.

        MATE's own rescaling leaves freights and bounties in the hundreds, which would swamp a
        critic. So by default each entry is divided by its bound.
        """
        if scaling not in ("unit", "mate", "raw"):
            raise UsageError(f"scaling={scaling!r} is not allowed. Use 'unit', 'mate' or 'raw'.")
        self._require_start()
        out = np.zeros((self.num_envs, len(self._state.names)), np.float32)
        observations.observe_state(self.world, self.rules, out)
        if scaling == "mate":
            self._state.rescale(out)
        # Extra batches of cargo have no bound.
        return np.minimum(out / self._state.high, 1) if scaling == "unit" else out

    def positions(self) -> NDArray[np.float64]:
        return np.concatenate([self._positions(team) for team in self._members], axis=1)

    def layout(self, agent: str) -> Layout:
        vector, team = self._vector(agent), team_of(agent)
        names = ("turn", "zoom") if team == "camera" else ("x", "y")
        form = "turn {:+.1f}, zoom {:+.1f}" if team == "camera" else "move {:+.1f}, {:+.1f}"
        discrete = tuple(form.format(*move) for move in self._grids[team])
        actions = discrete if self.config.actions == "discrete" else names
        return _layout_of(vector).model_copy(update={"actions": actions})

    def interventions(self, agent: str) -> Iterator[Intervention]:
        """Each target, sent to a corner where the agent cannot see it."""
        own, before = self.agents.index(agent), self.snapshot()
        seen = self.observe()[0, own]
        flags = {entity.name: entity.visible for entity in self.layout(agent).entities}
        for index, name in enumerate(self.scenario.names("target")):
            for corner in WAREHOUSES if name != agent else ():
                flag, targets = flags[name], before["targets"].copy()
                targets["x"][0, index], targets["y"][0, index] = corner
                self.restore(before | {"targets": targets})
                hidden = self.observe()[0, own, flag] <= 0
                self.restore(before)
                if hidden:
                    yield Intervention(flag if seen[flag] > 0 else None, {"targets": targets[0]})
                    break

    def features(self, agent: str) -> tuple[str, ...]:
        """The name of each entry of `agent`'s observation, such as "target_0.x"."""
        return self._vector(agent).names

    def locate(self, agent: str, env: int = 0) -> dict[str, NDArray[np.float64]]:
        """The true `(x, y)` of each entity in `agent`'s layout, seen or not, in the same order."""
        names = [block.name for block in self._vector(agent).blocks]
        everything = {
            name: position
            for kind in self.scenario.counts
            for name, position in zip(
                self.scenario.names(kind), self._positions(kind)[env], strict=True
            )
        }
        return {name: everything[agent if name == "self" else name] for name in names}

    def frame(self, env: int = 0) -> NDArray[np.uint8]:
        self._require_start()
        return drawing.draw(self.world, self.rules, env)

    def text(self, env: int = 0) -> str:
        self._require_start()
        return drawing.describe(self.world, env)

    def to_pixels(self, points: ArrayLike) -> NDArray[np.float64]:
        """World `[..., (x, y)]` as `[..., (column, row)]` in a `frame`."""
        return drawing.to_pixels(points)

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        """Return to a snapshot. It may have been edited: who sees whom is worked out again."""
        super().restore(snapshot)
        for env in range(self.num_envs):
            look(self.world, self.rules, env)

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        # Teammates share every figure, and cameras come first when both teams learn.
        total = {name: values[:, 0] for name, values in totals.items()}
        sides = self._members.items() if len(self._members) > 1 else ()
        return {
            "episode_return": total["raw_reward"],
            **{f"{team}s_return": totals["raw_reward"][:, own.start] for team, own in sides},
            "coverage_rate": total["coverage_sum"] / total["frames"],
            "real_coverage_rate": total["real_coverage_sum"] / total["frames"],
            "mean_transport_rate": total["transport_sum"] / np.maximum(total["delivered"], 1),
            "delivered": total["delivered"],
            "frames": total["frames"],
        }

    def play(self, actions: NDArray) -> Outcome:
        discrete = self.config.actions == "discrete"
        for team, members in self._members.items():
            moves = actions[:, members]
            if discrete:
                moves = self._grids[team][moves] * self._steps[team]
            if team == "camera":
                cameras = self.world.cameras
                cameras["turn"], cameras["zoom"] = moves[..., 0], moves[..., 1]
            else:
                targets = self.world.targets
                slowness = targets["capacity"] if discrete else 1
                targets["dx"], targets["dy"] = moves[..., 0] / slowness, moves[..., 1] / slowness
        return self._play(HELD)

    def _play(self, learners: int) -> Outcome:
        opponent = SCRIPTS[self.config.opponent]
        players = [learners if team in self._members else opponent for team in _TEAMS["both"]]
        envs, cameras, targets = self.world.sees.shape
        shares = np.zeros((envs * (self.config.reward == "share"), cameras + targets))
        totals, terminated, truncated = play_decision(
            self.world, self.rules, self.config.frame_skip, *players, shares
        )
        if self.max_cycles is not None:
            truncated |= self.world.progress["decisions"] >= self.max_cycles
        measures = self._measure(dict(zip(TOTALS, totals, strict=True)))
        if self.config.reward == "raw":
            rewards = measures["raw_reward"]
        elif self.config.reward == "coverage":
            rewards = -self._signs * measures["coverage_rate"]
        else:
            first = 0 if "camera" in self._members else cameras
            own = shares[:, first : first + len(self.agents)]
            rewards = -self._signs * own / measures["frames"]
        return Outcome(
            rewards=rewards.astype(np.float32),
            terminated=self._for_each_agent(terminated),
            truncated=self._for_each_agent(truncated & ~terminated),
            finished=terminated | truncated,
            measures=measures,
        )

    def _measure(self, total: Mapping[str, NDArray]) -> dict[str, NDArray]:
        progress, unit_pay = self.world.progress, self.rules.unit_freight + self.rules.unit_bounty
        transport = progress["sparse_total"] / (unit_pay * np.maximum(progress["delivered"], 1))
        shared = {
            "coverage_rate": total["coverage"] / total["frames"],
            "real_coverage_rate": total["real_coverage"] / total["frames"],
            "mean_transport_rate": transport,
            "frames": total["frames"],
            "delivered": total["delivered"],
            "coverage_sum": total["coverage"],
            "real_coverage_sum": total["real_coverage"],
            "transport_sum": total["sparse"] / unit_pay,
        }
        raw = total[self.scenario.reward_type][:, None] * self._signs + 0.0  # Not -0.0.
        return {
            "raw_reward": raw,
            "normalized_reward": raw / (unit_pay * self._plan.cargo),
            **{name: self._for_each_agent(values) for name, values in shared.items()},
        }

    def _check(self, snapshot: Mapping[str, NDArray]) -> None:
        anywhere = {"x": (-TERRAIN, TERRAIN), "y": (-TERRAIN, TERRAIN)}
        angles = (self.rules.min_viewing_angle, MAX_VIEWING_ANGLE)
        limits: dict[str, dict[str, tuple[float, float]]] = {
            "cameras": anywhere | {"heading": (-360, 360), "viewing_angle": angles},
            "targets": anywhere | {"goal": (NOWHERE, 3), "capacity": (1, 2), "load": (0, 2)},
            "obstacles": anywhere | {"radius": (0, TERRAIN)},
            "errands": {"destination": (NOWHERE, 3)},
        }
        for name, fields in limits.items():
            for field, (low, high) in fields.items():
                values = snapshot[name][field]
                if (wrong := values[~((values >= low) & (values <= high))]).size:
                    raise UsageError(
                        f"The snapshot's {name}[{field!r}] holds {wrong[0]}. "
                        f"Keep it between {low:g} and {high:g}."
                    )

    def _action_space(self, agent: str) -> Discrete | Box:
        if self.config.actions == "discrete":
            return Discrete(self.config.levels**2)
        steps = self._steps[team_of(agent)].astype(np.float32)
        return Box(-steps, steps)

    def _vector(self, agent: str) -> Vector:
        if agent not in self._vectors:
            raise UsageError(f"There is no agent {agent!r}. {suggest(agent, self.agents)}")
        return self._vectors[agent]

    def _positions(self, kind: str) -> NDArray[np.float64]:
        bodies = getattr(self.world, f"{kind}s")
        return np.stack([bodies["x"], bodies["y"]], axis=-1)

    def _for_each_agent(self, values: NDArray) -> NDArray:
        return values[:, None].repeat(len(self.agents), axis=1)


# One trial builds its game many times, and each of these takes long for a large scenario.
_plan_for = lru_cache(maxsize=8)(plan_for)
_layout_of = lru_cache(maxsize=2 * MAX_MEMBERS)(Vector.layout)


@lru_cache(maxsize=4)
def _observation_vectors(
    scenario: Scenario, encoding: Encoding, agents: tuple[str, ...]
) -> dict[str, Vector]:
    """Teammates share one vector, unless it is centred: then each leaves out its own slot."""
    vector_of = cache(lambda agent: observation_vector(scenario, encoding, agent))
    if encoding == "centred":
        return {agent: vector_of(agent) for agent in agents}
    return {agent: vector_of(scenario.names(team_of(agent))[0]) for agent in agents}
