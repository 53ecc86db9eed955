"""A team as ONNX files. docs/teams.md describes their inputs and outputs."""

from importlib.util import find_spec
from pathlib import Path
from urllib.parse import quote

import numpy as np
import torch
from torch import Tensor, nn

from collectgame.padding import common_shape
from collectgame.settings import UsageError
from rllib_models.networks.blueprint import Actions, Head
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.heads import masked
from rllib_models.networks.policy import Policy
from rllib_models.play.team import Team
from rllib_models.storage import Location, prepare_folder

_EXAMPLES = 3
"""The size of the example batch. Torch would take 0 or 1 for a constant."""


def export(team: Team, folder: Path) -> list[Path]:
    """Write a file for each agent, or one for a team with memory or messages."""
    if not all(map(find_spec, ("onnx", "onnxscript"))):
        raise UsageError('Exporting needs an extra. In a clone: pip install ".[onnx]"')
    folder = prepare_folder(folder)
    if team.blueprint.channel:
        whole = _WholeTeam(team)
        return [_write(whole, whole.examples, whole.outputs, folder / "team.onnx")]
    files = []
    for agent in team.blueprint.agents:
        examples = {"observation": torch.zeros(_EXAMPLES, *agent.shape)}
        if _is_masked(team):
            examples["action_mask"] = torch.ones(_EXAMPLES, agent.actions.size, dtype=torch.bool)
        module = _OneAgent(team.policy(agent.name), team.blueprint.head, agent.actions)
        file = folder / f"{quote(agent.name, safe=' ')}.onnx"  # A name may hold a slash.
        files.append(_write(module, examples, ["preferences", "action"], file))
    return files


def _is_masked(team: Team) -> bool:
    return team.description.forms is not None and team.description.forms.masked


class _OneAgent(nn.Module):
    def __init__(self, policy: Policy, head: Head, actions: Actions) -> None:
        super().__init__()
        self.policy, self.head, self.actions = policy, head, actions

    def forward(self, *given: Tensor) -> tuple[Tensor, Tensor]:
        legal = self.head.legal_outputs(self.actions, given[1]) if given[1:] else None
        preferences = masked(self.policy(given[0]), legal)
        return preferences, _best_action(preferences, self.head, self.actions)


class _WholeTeam(nn.Module):
    """One decision of all agents. What chance and distance do to messages is an input."""

    def __init__(self, team: Team) -> None:
        super().__init__()
        # A network of its own holds no stacks from earlier play.
        self.network, self.agents = team.under({}).network, team.blueprint.agents
        channel, count = team.blueprint.channel, len(self.agents)
        places = np.zeros((_EXAMPLES, count, 2))
        draws = self.network.draw(_EXAMPLES, np.random.default_rng(0), places)
        lossy = channel and (channel.conditions.dropout or channel.conditions.range is not None)
        varying = {name for name in draws if lossy or name != "links"}
        self.fixed = {name: draw[:1] for name, draw in draws.items() if name not in varying}
        self.drawn = sorted(varying)
        memory = self.network.initial_memory(_EXAMPLES)
        self.remembered = list(memory)

        shape = common_shape(agent.shape for agent in self.agents)
        state = {"episode_step": torch.zeros(_EXAMPLES, dtype=torch.int64)} | memory
        self.examples: Tensors = {
            "observation": torch.zeros(_EXAMPLES, count, *shape),
            "alive": torch.ones(_EXAMPLES, count, dtype=torch.bool),
            **{f"state.{name}": value for name, value in state.items()},
            **{name: draws[name] for name in self.drawn},
        }
        self.head, self.masked = team.blueprint.head, _is_masked(team)
        if self.masked:
            widest = max(agent.actions.size for agent in self.agents)
            self.examples["action_mask"] = torch.ones(_EXAMPLES, count, widest, dtype=torch.bool)
        self.outputs = [
            f"{kind}.{a.name}" for kind in ("preferences", "action") for a in self.agents
        ]
        self.outputs += [f"next_state.{name}" for name in state]

    def forward(self, *given: Tensor) -> tuple[Tensor, ...]:
        observation, alive, episode_step, *rest = given
        masks = {"legal": rest.pop()[None]} if self.masked else {}
        memory = dict(zip(self.remembered, rest, strict=False))
        draws = self.fixed | dict(zip(self.drawn, rest[len(memory) :], strict=True))
        timed = {name: draw[None] for name, draw in draws.items()}
        result = self.network(
            Steps(observation[None], episode_step[None], alive[None], timed, masks), memory
        )
        preferences = result.preferences
        actions = [
            _best_action(p, self.head, a.actions)
            for p, a in zip(preferences, self.agents, strict=True)
        ]
        return (
            *preferences,
            *actions,
            episode_step + 1,
            *(result.next_memory[name] for name in self.remembered),
        )


def _best_action(preferences: Tensor, head: Head, actions: Actions) -> Tensor:
    if actions.parts and head.is_policy:
        return torch.stack([part.argmax(-1) for part in preferences.split(actions.parts, -1)], -1)
    if actions.parts:
        return torch.tensor(actions.combinations())[preferences.argmax(-1)]
    if actions.shape is None:
        return preferences.argmax(-1)
    scale, shift, low, high = (torch.tensor(x, dtype=torch.float32) for x in actions.scaling())
    return (preferences * scale + shift).clamp(low, high).reshape(-1, *actions.shape)


def _write(module: nn.Module, examples: Tensors, outputs: list[str], file: Path) -> Path:
    batch = torch.export.Dim("batch")
    try:
        program = torch.onnx.export(
            module.eval(),
            tuple(examples.values()),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=(tuple({0: batch} for _ in examples),),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UsageError(f"Torch cannot export this team's networks: {cause}") from None
    assert program
    model = program.model_proto
    if not all(given.type.tensor_type.shape.dim[0].dim_param for given in model.graph.input):
        raise UsageError(
            "This team's encoder fixes the size of the batch as it is exported. In its `forward`, "
            "write x.shape[0] in the place of len(x)."
        )
    for node in model.graph.node:
        del node.metadata_props[:]  # They hold stack traces, with this machine's paths.
    Location.at(file).write_bytes(model.SerializeToString())
    return file
