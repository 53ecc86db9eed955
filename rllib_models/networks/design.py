"""From a game and a user's `model` settings to a blueprint, refusing what cannot work."""

import inspect
import math
from collections.abc import Mapping
from functools import cache
from typing import Any

from gymnasium.spaces import Box
from pydantic import model_validator

from collectgame.batched import BatchedGame
from collectgame.layout import Layout
from collectgame.settings import Settings, UsageError, located, suggest
from collectgame.sides import matching, side_numbers
from rllib_models.networks.baselines import MLP
from rllib_models.networks.blueprint import (
    CHANNELS,
    ENCODERS,
    MODELS,
    Actions,
    Agent,
    Blueprint,
    ChannelSpec,
    Head,
    model_class,
    setting_fields,
)
from rllib_models.networks.channel import Channel, Conditions
from rllib_models.networks.footprint import check_weights_fit
from rllib_models.networks.pixels import is_picture
from rllib_models.networks.promises import users_classes
from rllib_models.networks.relay import Relay
from rllib_models.networks.scaler import needs_scaler
from rllib_models.networks.size_settings import MODEL_CONFIG

FROM_LAYOUT = {"patch_size", "background", "entities"}
"""The settings whose defaults come from the game."""
MOST_COMBINATIONS = 512
"""Of the parts of an action under Q-learning, which has a value for each."""
PATCHES_ACROSS = 12
"""Along the longer side of a picture, for eDA3."""
REPLACEMENTS = {
    "fcnet_hiddens": "custom_model: mlp with custom_model_config: {hiddens: [...]}",
    "conv_filters": "custom_model: cnn with custom_model_config: {channels: [...]}",
    "use_lstm": "custom_model: tarmac with custom_model_config: {message: none}, under TeamDQN, "
    "TeamIQN or TeamPPO",
    "max_seq_len": "rollout_fragment_length under TeamPPO, or replay_sequence_length under TeamDQN "
    "and TeamIQN",
}


class ModelSettings(Settings):
    custom_model: str | None = None
    """If omitted, pixels for pictures, eda3 for other grids, and mlp for anything else."""
    custom_model_config: dict[str, Any] = {}
    scale_observations: bool | None = None
    """If omitted, for our encoders and their subclasses, unless the game's layout is `scaled`."""

    @model_validator(mode="before")
    @classmethod
    def _refuse_default_model_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if replacement := REPLACEMENTS.get(key):
                raise ValueError(f"{key} is for RLlib's default models. Use {replacement}.")
        return values


class TalkingSettings(Settings):
    encoder: str | None = None
    encoder_config: dict[str, Any] = {}


def design_team(
    game: BatchedGame, model: object, head: Head, share_weights: bool = False
) -> Blueprint:
    """Every default is written out, so a saved team does not change when a default does."""
    settings = ModelSettings.parse(model, "model")
    name = _name(game, settings.custom_model, "model.custom_model", tuple(MODELS))
    if not head.is_policy:
        _check_choices(game)

    channel, encoder, config, where = _model_parts(game, name, settings.custom_model_config)
    fields, entities = setting_fields(encoder), _entities_by_agent(game, config, where)

    @cache
    def config_for(layout: Layout | None, named: str | None) -> tuple[dict, dict]:
        own = config if entities is None else _among(config, config.keys() - {"entities"})
        own = own | ({"entities": config["entities"][named]} if named is not None else {})
        return _config(encoder, own, where, layout) if encoder else ({}, {})

    ours = encoder is not None and issubclass(model_class(encoder), tuple(ENCODERS.values()))
    agents: list[Agent] = []
    for name, team in zip(game.agents, side_numbers(game.sides, game.agents), strict=True):
        space, layout = game.observation_spaces[name], _layout(game, name)
        suggested = layout if FROM_LAYOUT & set(fields) else None
        given, inherited = config_for(suggested, (entities or {}).get(name))
        scaled = settings.scale_observations
        agent = Agent(
            name=name,
            team=team,
            policy=name,
            shape=space.shape,
            actions=Actions.of(game.action_spaces[name]),
            encoder_config=given,
            encoder_defaults=inherited,
            scaled=(ours and not layout.scaled if scaled is None else scaled)
            and needs_scaler(space),
        )
        alike = (a.name for a in agents if share_weights and (a.team, a.kind) == (team, agent.kind))
        agents.append(agent.model_copy(update={"policy": next(alike, name)}))
    _check_shared_centring(agents)
    blueprint = Blueprint(agents=tuple(agents), encoder=encoder, head=head, channel=channel)
    # This also runs the networks once, so that a wrong pairing shows now and not inside a trial.
    check_weights_fit(blueprint)
    return blueprint


def is_channel(name: str) -> bool:
    if ":" not in name:
        return name.lower() in CHANNELS
    with located("model.custom_model"):
        return issubclass(model_class(name), Channel)


def _model_parts(
    game: BatchedGame, name: str, config: dict[str, Any]
) -> tuple[ChannelSpec | None, str | None, dict[str, Any], str]:
    """The channel, the encoder's name, its settings, and the path under which they are written."""
    if not is_channel(name):
        return None, name, config, MODEL_CONFIG
    if issubclass(model_class(name), Relay):
        channel = _channel(game, name, config, ())
        if len(game.agents) > 1:
            raise UsageError(
                f"model.custom_model: {name} is for one agent, and {game.name} has "
                f"{len(game.agents)}. Use tarmac."
            )
        return channel, None, config, MODEL_CONFIG
    channel = _channel(game, name, config, tuple(TalkingSettings.model_fields))
    talking = TalkingSettings.parse(_among(config, TalkingSettings.model_fields), MODEL_CONFIG)
    encoder = _name(game, talking.encoder, f"{MODEL_CONFIG}.encoder", tuple(ENCODERS))
    if is_channel(encoder):
        raise UsageError(f"{MODEL_CONFIG}.encoder: {encoder} is a Channel. Name an Encoder.")
    return channel, encoder, talking.encoder_config, f"{MODEL_CONFIG}.encoder_config"


def _check_shared_centring(agents: list[Agent]) -> None:
    marks = {a.name: (a.encoder_defaults | a.encoder_config).get("own_channel") for a in agents}
    for agent in agents:
        if marks[agent.name] != marks[agent.policy]:
            raise UsageError(
                "share_weights: a centred policy finds its agent in one channel, and "
                f"{agent.policy} and {agent.name} have different ones. Remove one of the two "
                "settings."
            )


def _name(game: BatchedGame, name: str | None, where: str, choices: tuple[str, ...]) -> str:
    if name is None:
        if all(_shows_picture(game, agent) for agent in game.agents):
            return "pixels"
        grids = all(len(space.shape) == 3 for space in game.observation_spaces.values())
        return "eda3" if grids else "mlp"
    if ":" in name:
        return name
    if name.lower() not in choices:
        raise UsageError(
            f"{where}: unknown model {name!r}. {suggest(name, choices)} "
            "Name your own as package.module:Encoder."
        )
    return name.lower()


def _check_choices(game: BatchedGame) -> None:
    for agent, space in game.action_spaces.items():
        if isinstance(space, Box):
            raise UsageError(
                f"{game.name} has continuous actions here, which Q-learning cannot choose. "
                "Use discrete actions, or run: TeamPPO."
            )
        if (count := math.prod(Actions.of(space).parts)) > MOST_COMBINATIONS:
            raise UsageError(
                f"The parts of the action of {agent} have {count:,} combinations, and Q-learning "
                f"takes up to {MOST_COMBINATIONS}. Use run: TeamPPO, which chooses each by itself."
            )


def _shows_picture(game: BatchedGame, agent: str) -> bool:
    """A game that says how to read its grid has no picture."""
    layout = game.layout(agent)
    described = layout.channels or layout.background or layout.patch_size > 1
    return not described and is_picture(game.observation_spaces[agent])


def _layout(game: BatchedGame, agent: str) -> Layout:
    """The game's own, held to its spaces. A picture gets patches of a sensible size."""
    layout, shape = game.layout(agent), game.observation_spaces[agent].shape
    channels = shape[2] if len(shape) == 3 else 0
    counts = {
        "actions": Actions.of(game.action_spaces[agent]).size,
        "entries": math.prod(shape),
        "channels": channels,
        "channel_kinds": channels,
    }
    for field, count in counts.items():
        if (names := getattr(layout, field)) and len(names) != count:
            raise UsageError(
                f"The layout of {agent} in {game.name} has {len(names)} {field}. By its spaces it "
                f"needs {count}."
            )
    if channels and _shows_picture(game, agent):
        return layout.model_copy(update={"patch_size": math.ceil(max(shape) / PATCHES_ACROSS)})
    return layout


def _entities_by_agent(game: BatchedGame, config: dict[str, Any], where: str) -> dict | None:
    """Where `entities` holds a list for each agent or pattern, each agent's key in it."""
    if not isinstance(given := config.get("entities"), Mapping):
        return None
    keys: dict[str, Any] = {}
    for key in given:
        for agent in matching([str(key)], game.agents, f"{where}.entities"):
            if keys.setdefault(agent, key) != key:
                raise UsageError(f"{where}.entities: both {keys[agent]} and {key} name {agent}.")
    return keys


def _channel(
    game: BatchedGame, name: str, config: dict[str, Any], others: tuple[str, ...]
) -> ChannelSpec:
    """`others` are the keys of `config` that are for neither the channel nor its conditions."""
    known = model_class(name).conditions
    conditions = Conditions().changed(_among(config, known), game.agents, MODEL_CONFIG)
    if conditions.range is not None:
        game.reset(0)  # Many games have no agents to place until then.
        if game.positions() is None:
            raise UsageError(
                f"{MODEL_CONFIG}.range: {game.name} has no positions. Leave range unset."
            )
    own = _among(config, config.keys() - {*known, *others})
    given, inherited = _config(name, own, MODEL_CONFIG, beside=(*known, *others))
    return ChannelSpec(name=name, config=given, defaults=inherited, conditions=conditions)


def _config(
    name: str,
    config: dict[str, Any],
    where: str,
    layout: Layout | None = None,
    beside: tuple[str, ...] = (),
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The arguments of a model's class, and the defaults that it inherits from one of ours."""
    cls = model_class(name)
    signature, sizes = inspect.signature(cls), [0] * (2 if issubclass(cls, Channel) else 1)
    fields = setting_fields(name)
    parents = [
        inspect.getfullargspec(c.__init__) for c in cls.__mro__ if fields and "__init__" in vars(c)
    ]
    arguments = [n for p in parents for n in (*p.args[1 + len(sizes) :], *p.kwonlyargs)]
    named = [*arguments, *fields, *beside]
    for key in sorted(config.keys() - set(named)) if fields else ():
        raise UsageError(f"{where}: unknown setting {key!r} of {name}. {suggest(key, named)}")
    try:
        signature.bind(*sizes, **config)
    except TypeError as error:
        raise UsageError(f"{where}: {name}{signature} {error}.") from None
    if not fields:
        return config, {}
    own_defaults = {
        key for c in users_classes(cls.settings_class) for key in inspect.get_annotations(c)
    }
    centred = config.get("centred", "centred" in fields and fields["centred"].default) is True
    # A `centred: false` that is written out is one point of a sweep, and no oversight.
    if name in ENCODERS and "centred" not in config:
        for key in ("window", "own_channel", *(["background"] if cls is MLP else [])):
            if config.get(key) is not None:
                raise UsageError(f"{where}.{key} has no effect alone. Set centred: true too.")
    suggested = {}
    if layout and "centred" in fields:
        suggested = _among(_suggestions(layout, centred, cls), fields.keys() - own_defaults)
        # A view that follows the agent is centred already, and does not tell it where it stands.
        config = config | {"centred": False} if centred and layout.follows_agent else config
    elif layout:
        suggested = _among(dict(layout), FROM_LAYOUT - own_defaults)
    # What a subclass takes by name is its own to pass on.
    given = _among(suggested, fields) | _among(config, fields.keys() - set(arguments))
    written_out = cls.settings_class.parse(given, where).model_dump(mode="json")
    return (written_out, {}) if name in MODELS else (config, written_out)


def _suggestions(layout: Layout, centred: bool, cls: type) -> dict[str, Any]:
    if not centred or layout.follows_agent:
        return {} if issubclass(cls, MLP) else _among(dict(layout), FROM_LAYOUT)
    kinds = layout.channel_kinds
    own = kinds.index("self") if "self" in kinds else None
    return {"background": layout.background, "window": layout.window, "own_channel": own}


def _among(values: dict[str, Any], keys: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key in keys}
