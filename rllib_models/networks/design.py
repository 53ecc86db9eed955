"""From a game and a user's `model` settings to a blueprint, refusing what cannot work."""

import inspect
from typing import Any

import torch
from gymnasium.spaces import Box
from pydantic import model_validator

from collectgame.batched import BatchedGame
from collectgame.registry import import_object
from collectgame.settings import Settings, UsageError, suggest
from rllib_models.networks.blueprint import ENCODERS, Actions, Agent, Blueprint, Head
from rllib_models.networks.encoder import Encoding
from rllib_models.networks.relay import RelaySettings
from rllib_models.networks.tarmac import TarMACSettings

CORES = ("tarmac", "relay")
WHERE = "model.custom_model_config"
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
    config, where, core = settings.custom_model_config, WHERE, {}
    if name == "tarmac":
        talking = TalkingSettings.parse(config, WHERE)
        encoder = _name(game, talking.encoder, f"{WHERE}.encoder", tuple(ENCODERS))
        config, where = talking.encoder_config, f"{WHERE}.encoder_config"
        core = {"tarmac": talking.model_dump(exclude={"encoder", "encoder_config"})}
        if talking.range is not None and game.positions() is None:
            raise UsageError(f"{WHERE}.range: {game.name} has no positions. Leave range unset.")
    elif name == "relay":
        encoder, core = None, {"relay": RelaySettings.parse(config, WHERE).model_dump()}
        if len(game.agents) > 1:
            raise UsageError(
                f"model.custom_model: relay is for one agent, and {game.name} has "
                f"{len(game.agents)}. Use tarmac."
            )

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
                encoder_config=_encoder_config(game, agent, encoder, config, where),
            )
        )
    blueprint = Blueprint.parse({"agents": agents, "encoder": encoder, "head": head, **core})
    _try_out(blueprint)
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
    game: BatchedGame, agent: str, encoder: str | None, config: dict[str, Any], where: str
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
    suggested = game.layout(agent).model_dump(include=wanted)
    return settings.parse(suggested | config, where).model_dump(mode="json")


def _try_out(blueprint: Blueprint) -> None:
    """Encode two observations, so that a wrong pairing shows now and not inside a trial."""
    for agent in {agent.shape: agent for agent in blueprint.owners}.values():
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            try:
                encoder = blueprint.build_encoder(agent)
            except UsageError as error:
                raise UsageError(f"model.custom_model: {error}") from None
            # Inputs that want gradients take the plain path, so nothing is compiled for this.
            encoding = encoder(torch.zeros(2, *agent.shape, requires_grad=True))
        width = getattr(encoder, "width", None)
        if not isinstance(encoding, Encoding) or encoding.features.shape != (2, width):
            raise UsageError(
                f"{blueprint.encoder} must set self.width, and return "
                "rllib_models.Encoding(features) with features of shape [batch, width]."
            )
        attention, tokens = encoding.attention, encoder.tokens
        if attention is not None and (tokens is None or attention.shape[2:] != (1 + len(tokens),)):
            raise UsageError(
                f"{blueprint.encoder} returns attention of shape {tuple(attention.shape)}. Set "
                "self.tokens, and return [batch, head, 1 + len(tokens)]."
            )
