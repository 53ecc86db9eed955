"""From a game and a user's `model` settings to a blueprint, refusing what cannot work."""

import inspect
from functools import cache
from typing import Any

from gymnasium.spaces import Box
from pydantic import model_validator

from collectgame.batched import BatchedGame
from collectgame.layout import Layout
from collectgame.registry import import_object
from collectgame.settings import Settings, UsageError, suggest
from rllib_models.networks.blueprint import ENCODERS, Actions, Agent, Blueprint, Head
from rllib_models.networks.footprint import check_weights_fit
from rllib_models.networks.relay import RelaySettings
from rllib_models.networks.size_settings import MODEL_CONFIG
from rllib_models.networks.tarmac import TarMACSettings

CORES = ("tarmac", "relay")
WITH_LAYOUT = ("eda3", "cnn")
"""The encoders that take defaults from the game's layout."""
REPLACEMENTS = {
    "fcnet_hiddens": "custom_model: mlp with custom_model_config: {hiddens: [...]}",
    "conv_filters": "custom_model: cnn with custom_model_config: {channels: [...]}",
    "use_lstm": "custom_model: tarmac with custom_model_config: {message: none}, under TeamPPO",
    "max_seq_len": "rollout_fragment_length, under TeamPPO",
}


class ModelSettings(Settings):
    custom_model: str | None = None
    """If omitted, eda3 for grids and mlp for anything else."""
    custom_model_config: dict[str, Any] = {}

    @model_validator(mode="before")
    @classmethod
    def _refuse_default_model_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if replacement := REPLACEMENTS.get(key):
                raise ValueError(f"{key} is for RLlib's default models. Use {replacement}.")
        return values


class TalkingSettings(TarMACSettings):
    encoder: str | None = None
    encoder_config: dict[str, Any] = {}


def design_team(
    game: BatchedGame, model: object, head: Head, share_weights: bool = False
) -> Blueprint:
    """Every default is written out, so a saved team does not change when a default does."""
    settings = ModelSettings.parse(model, "model")
    name = _name(game, settings.custom_model, "model.custom_model", (*ENCODERS, *CORES))
    if name in CORES and head.kind != "ppo":
        raise UsageError(f"model.custom_model: {name} is recurrent. Train it with run: TeamPPO.")
    if head.kind != "ppo" and any(isinstance(s, Box) for s in game.action_spaces.values()):
        raise UsageError(
            f"{game.name} has continuous actions here, which Q-learning cannot choose. "
            "Use discrete actions, or run: TeamPPO."
        )

    encoder: str | None = name
    config, where, core = settings.custom_model_config, MODEL_CONFIG, {}
    if name == "tarmac":
        talking = TalkingSettings.parse(config, MODEL_CONFIG)
        encoder = _name(game, talking.encoder, f"{MODEL_CONFIG}.encoder", tuple(ENCODERS))
        config, where = talking.encoder_config, f"{MODEL_CONFIG}.encoder_config"
        core = {"tarmac": talking.model_dump(exclude={"encoder", "encoder_config"})}
        if talking.range is not None and game.positions() is None:
            raise UsageError(
                f"{MODEL_CONFIG}.range: {game.name} has no positions. Leave range unset."
            )
    elif name == "relay":
        encoder, core = None, {"relay": RelaySettings.parse(config, MODEL_CONFIG).model_dump()}
        if len(game.agents) > 1:
            raise UsageError(
                f"model.custom_model: relay is for one agent, and {game.name} has "
                f"{len(game.agents)}. Use tarmac."
            )

    config_for = cache(lambda layout: _encoder_config(layout, encoder, config, where))
    agents: list[Agent] = []
    for agent, team in zip(game.agents, game.teams, strict=True):
        shape, actions = game.observation_spaces[agent].shape, Actions.of(game.action_spaces[agent])
        alike = (a.name for a in agents if (a.team, a.shape, a.actions) == (team, shape, actions))
        agents.append(
            Agent(
                name=agent,
                team=team,
                policy=next(alike, agent) if share_weights else agent,
                shape=shape,
                actions=actions,
                encoder_config=config_for(game.layout(agent) if encoder in WITH_LAYOUT else None),
            )
        )
    blueprint = Blueprint.parse({"agents": agents, "encoder": encoder, "head": head, **core})
    # This also runs the networks once, so that a wrong pairing shows now and not inside a trial.
    check_weights_fit(blueprint)
    return blueprint


def _name(game: BatchedGame, name: str | None, where: str, choices: tuple[str, ...]) -> str:
    if name is None:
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


def _encoder_config(
    layout: Layout | None, encoder: str | None, config: dict[str, Any], where: str
) -> dict[str, Any]:
    if encoder is None:
        return {}
    if encoder not in ENCODERS:
        signature = inspect.signature(import_object(encoder))
        try:
            signature.bind((), **config)
        except TypeError as error:
            raise UsageError(f"{where}: {encoder}{signature} {error}.") from None
        return config
    settings = ENCODERS[encoder].settings_class
    wanted = {"patch_size", "background", "entities"} & set(settings.model_fields)
    suggested = {name: getattr(layout, name) for name in wanted} if layout else {}
    return settings.parse(suggested | config, where).model_dump(mode="json")
