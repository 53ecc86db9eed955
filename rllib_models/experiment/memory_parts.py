"""What a trial holds in memory, part by part.

The networks and the games are measured. This file counts how many copies of them each algorithm
keeps. `python -m benchmarks.memory` sets the sums beside real trainings.
"""

import json
import math
import tracemalloc
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple

from ray.rllib.algorithms import AlgorithmConfig

from collectgame.registry import make_games
from collectgame.settings import UsageError
from rllib_models.experiment.stock import default_model_spaces
from rllib_models.learning import milestones
from rllib_models.learning.packing import Packer
from rllib_models.learning.settings import IQNSettings, PPOSettings
from rllib_models.networks.blueprint import Head
from rllib_models.networks.design import design_team
from rllib_models.networks.footprint import Footprint, footprint
from rllib_models.networks.metering import TooLarge, measure_cheaply, weight_bytes
from rllib_models.networks.size_settings import SizeSetting, is_size, size_settings, to_lower
from rllib_models.play.evaluation import AT_ONCE
from rllib_models.training.config import TeamConfig

PROCESS_BYTES = 700_000_000
"""Python with torch, RLlib and the compiled kernels."""
BACKWARD = 1.5
"""The peak of a backward pass, as a multiple of the activations that were kept for it."""
STEP_BYTES = 25
"""What one agent's step takes beside its observation, in a batch that was drawn from replay."""
EPISODE_STEP_BYTES = 1000
"""The same in RLlib's episodes, which hold Python objects."""
COMPRESSED_SHARE = 0.1
"""What a checkpoint's compression leaves of grids that are packed into bits."""


class Part(NamedTuple):
    bytes: int
    settings: Sequence[SizeSetting]
    """Those that it grows with. The first is the one to lower while all are at their defaults."""


class _Game(NamedTuple):
    agents: int
    entries: int
    """Of one agent's observation."""
    observation: int
    """The bytes of the whole team's."""
    packed: int
    """The same in a team algorithm's replay."""
    world: int
    """The bytes that each further copy of the game takes."""


def team_parts(config: TeamConfig) -> dict[str, Part]:
    """Of TeamDQN, TeamIQN or TeamPPO."""
    settings = config.settings
    defaults: Any = config.settings_class.parse({})
    with closing(config.make_games(1)) as built:
        blueprint = config.design(built)
    net, model = footprint(blueprint), size_settings(blueprint)
    game = _game(config.env, config.env_config)

    def named(*names: str) -> list[SizeSetting]:
        known = [name for name in names if hasattr(settings, name)]
        return [SizeSetting(n, getattr(settings, n), getattr(defaults, n)) for n in known]

    ppo, remote = isinstance(settings, PPOSettings), _remote_processes(config)
    rounds = named("num_envs_per_env_runner", "rollout_fragment_length", "num_env_runners")
    # The weights and their gradients, the teams of the history, and two copies while one is saved.
    copies = 2 + (not ppo) + milestones.MOST + 2 + 2 * remote
    # A checkpoint copies the optimizer's moments.
    moments = 2 * (2 if settings.optimizer == "adam" else 1)

    games = settings.num_envs_per_env_runner * max(1, settings.num_env_runners)
    if config.evaluation_interval and isinstance(config.evaluation_duration, int):
        games += min(AT_ONCE, config.evaluation_duration)
    acting = net.encoder + net.head + net.core + 2 * net.state
    parts = {
        "processes": _processes(config),
        "weights": Part(copies * net.weights, model),
        "optimizers": Part(moments * net.weights, model),
        "games": Part(games * (game.world + 2 * game.observation + acting), rounds + model),
    }
    if ppo:
        state = 4 * blueprint.head.state_size
        batches = named("train_batch_size", "minibatch_size")
        # A batch is never less than one round of the runners.
        larger = settings.train_batch_size > settings.round_size
        sizes = (batches + rounds if larger else rounds + batches) + model
        return parts | {"batches": Part(_ppo_batches(settings, net, game, state), sizes)}

    sizes = named("train_batch_size", "training_intensity", "num_target_quantiles") + rounds + model
    capacity, usual = (s.replay_buffer_config.capacity for s in (settings, defaults))
    saved = game.packed * (COMPRESSED_SHARE if game.packed < game.observation else 1)
    # Each step also has two links, and for each agent an action, a reward and three flags.
    beside = 16 + 15 * game.agents + 4 * blueprint.head.state_size + net.remembered
    replay = capacity * round(game.packed + saved + 2 * beside)
    return parts | {
        "batches": Part(_q_batches(settings, net, game), sizes),
        "replay": Part(replay, [SizeSetting("replay_buffer_config.capacity", capacity, usual)]),
    }


def _q_batches(settings: Any, net: Footprint, game: _Game) -> int:
    """Agents learn one after another, but the batches of a whole round are drawn at once."""
    head = net.head
    if isinstance(settings, IQNSettings):
        n, targets = settings.num_quantiles, settings.num_target_quantiles
        head = head * max(n, targets // 2) // n + 16 * n * targets
    # The head makes three passes: of the target, of the choice of action, and of the loss.
    sample = net.encoder + 3 * head + 4 * game.packed / game.agents
    if net.core:  # With memory, the whole team runs in one pass, and may unpack what it sends.
        sample += game.agents * net.encoder + BACKWARD * net.core + 2 * game.observation
    drawn = max(settings.training_intensity * settings.round_size, settings.train_batch_size)
    return (
        settings.train_batch_size * round(sample)
        + round(drawn) * (8 + STEP_BYTES * game.agents)
        + 2 * settings.round_size * game.packed
    )


def _ppo_batches(settings: PPOSettings, net: Footprint, game: _Game, state: int) -> int:
    """The whole team learns in one pass. Rollouts are held twice: as played, and joined."""
    steps = -(-settings.train_batch_size // settings.round_size) * settings.round_size
    shortest = settings.rollout_fragment_length if net.core else 1
    minibatch = max(shortest, steps // max(1, round(steps / settings.minibatch_size)))
    step = game.observation + state + 4 * STEP_BYTES * game.agents
    # Until a fragment ends, a runner keeps what each of its passes returned.
    playing = settings.round_size * (step + net.state + game.agents * net.head // 2)
    activations = game.agents * (net.encoder + net.head) + round(BACKWARD * net.core)
    backward = round((BACKWARD - 1) * (net.encoder + net.head))
    learning = steps * step + minibatch * (2 * step + activations + backward)
    return steps * step + max(playing, learning)


def stock_parts(params: Mapping[str, Any], config: AlgorithmConfig) -> dict[str, Part]:
    """Of RLlib's own PPO, DQN, SAC, APPO or IMPALA."""
    defaults, run = type(config)(), params["run"]

    def named(*names: str) -> list[SizeSetting]:
        values = ((n, getattr(config, n, None), getattr(defaults, n, None)) for n in names)
        return [SizeSetting(n, x, usual or 1) for n, x, usual in values if isinstance(x, int)]

    if config.is_multi_agent:
        env, env_config = params["env"], params.get("env_config", {})
        head = Head.parse({"kind": run.lower(), "hiddens": params.get("hiddens", (128,))})
        with closing(make_games(env, env_config, 1)) as built:
            blueprint = design_team(built, params.get("model", {}), head)
        net, game, model = footprint(blueprint), _game(env, env_config), size_settings(blueprint)
    else:
        net, game, model = _default_model(params, config)

    replay = getattr(config, "replay_buffer_config", None)
    targets = bool(replay) or run == "APPO"
    # The learner's weights and gradients, a copy in each runner, and two while they are saved.
    copies = 2 + targets + 1 + 2 + 2 * _remote_processes(config)
    games = config.num_envs_per_env_runner * max(1, config.num_env_runners)
    batch = config.total_train_batch_size
    at_once = batch if replay else min(batch, config.minibatch_size or batch)
    if isinstance(config.rollout_fragment_length, int):
        batch = max(batch, games * config.rollout_fragment_length)
    if run == "PPO":  # Its critic first values the whole batch, in a pass that keeps activations.
        at_once = batch
    step = game.observation + EPISODE_STEP_BYTES * game.agents
    sample = game.agents * round(BACKWARD * (net.encoder + net.head))
    batch_key = "train_batch_size" + ("" if "train_batch_size" in params else "_per_learner")
    sizes = named(batch_key, "minibatch_size", "rollout_fragment_length")
    runners = named("num_envs_per_env_runner", "num_env_runners")
    parts = {
        "processes": _processes(config),
        "weights": Part(copies * net.weights, model),
        "optimizers": Part(4 * net.weights, model),
        "games": Part(games * (game.world + 2 * step + sample), runners + model),
        "batches": Part(3 * batch * step + at_once * sample, sizes + runners + model),
    }
    if replay:
        capacity, usual = int(replay["capacity"]), int(defaults.replay_buffer_config["capacity"])
        setting = SizeSetting("replay_buffer_config.capacity", capacity, usual)
        # As measured, a team's buffer takes three times the bytes of its observations.
        held = step + 2 * game.observation * bool(config.is_multi_agent)
        parts["replay"] = Part(capacity * held, [setting])
    return parts


def _default_model(
    params: Mapping[str, Any], config: AlgorithmConfig
) -> tuple[Footprint, _Game, list[SizeSetting]]:
    """One of RLlib's default models on a Gymnasium game."""
    observations, actions, _ = default_model_spaces(params)
    given = {f"model.{key}": value for key, value in params.get("model", {}).items()}
    given |= {key: params[key] for key in ("hiddens", "num_atoms") if key in params}
    model = [SizeSetting(name, value, 256) for name, value in given.items() if is_size(value)]
    model = model or [SizeSetting("model.fcnet_hiddens", [256, 256], 256)]
    spec = config.get_rl_module_spec(spaces={"default_policy": (observations, actions)})
    try:
        module = measure_cheaply(lambda meter: spec.build())
    except TooLarge:
        remedy = " or ".join(to_lower(model))
        raise UsageError(f"The model is too large to measure. Lower {remedy}.") from None
    # Each algorithm calls its module in its own way, so no pass is made. A layer keeps its
    # outputs before and after the activation function.
    outputs = sum(len(weight) for weight in module.parameters() if weight.ndim > 1)
    entries, size = observations.low.size, observations.low.nbytes
    net = Footprint(weight_bytes(module), 4 * entries, 4 * outputs, 0, 0)
    return net, _Game(1, entries, size, size, world=EPISODE_STEP_BYTES * 10), model


def _remote_processes(config: AlgorithmConfig) -> int:
    evaluating = config.evaluation_num_env_runners if config.evaluation_interval else 0
    return config.num_env_runners + evaluating + config.num_learners


def _processes(config: AlgorithmConfig) -> Part:
    names = ("num_env_runners", "evaluation_num_env_runners", "num_learners")
    settings = [SizeSetting(name, count, 0.5) for name in names if (count := getattr(config, name))]
    return Part((1 + _remote_processes(config)) * PROCESS_BYTES, settings)


def _game(env: str, env_config: Mapping[str, Any]) -> _Game:
    return _measure_game(env, json.dumps(dict(env_config), sort_keys=True, default=str))


@lru_cache(maxsize=64)
def _measure_game(env: str, env_config: str) -> _Game:
    """A second copy's memory is traced. What a game holds outside Python and NumPy is missed."""
    settings, traced, was_tracing = json.loads(env_config), [], tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        for copies in (1, 2):
            before = tracemalloc.get_traced_memory()[0]
            with closing(make_games(env, settings, copies)) as game:
                traced.append((tracemalloc.get_traced_memory()[0] - before, game))
    finally:
        if not was_tracing:
            tracemalloc.stop()
    packer, agents = Packer(game), len(game.agents)
    entries = math.prod(packer.shape)
    itemsize = max(space.low.itemsize for space in game.observation_spaces.values())
    packed = entries * itemsize if packer.low is None else 8 * math.ceil(entries / 64)
    world = max(0, traced[1][0] - traced[0][0])
    return _Game(agents, entries, agents * entries * itemsize, agents * packed, world)
