"""An exported or traced team is the team."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import rllib_models
from rllib_models import Encoder, Encoding
from rllib_models.play.evaluation import batches

LOCAL = {"view": "local", "max_cycles": 12}
TRACKING = {"scenario": "2v2-0", "max_cycles": 12}
TYPES = {"tensor(float)": np.float32, "tensor(bool)": bool, "tensor(int64)": np.int64}


@pytest.fixture
def export(rllib):
    def export(team):
        imports = [f"--import={module}" for module in team.imports]
        status, out, err = rllib("export", team.path, "--out=onnx", "--json", *imports)
        assert status == 0, err
        files = list(map(Path, json.loads(out)["files"]))
        assert not any(sys.prefix.encode() in file.read_bytes() for file in files)
        return {file.stem: onnxruntime.InferenceSession(file) for file in files}

    return export


def decisions(team):
    """Through two whole episodes side by side, which is not the batch that was exported."""
    return (turn.decision for batch in batches(team, 2) for turn in batch)


def assert_chosen_alike(decision, index, preferences, action):
    np.testing.assert_allclose(preferences, decision.preferences[index], atol=2e-4)
    np.testing.assert_allclose(action, decision.actions[:, index], atol=1e-3)


@pytest.mark.parametrize(
    "arguments",
    [
        "collect-relative",
        ("collect_v0", LOCAL, "cnn", "dqn"),
        ("tests.toy_games:Aim", {}, "mlp", "ppo"),
    ],
)
def test_each_agent_chooses_the_same_actions_under_onnxruntime(export, make_team, arguments):
    team = rllib_models.load(arguments) if isinstance(arguments, str) else make_team(*arguments)
    sessions = export(team)
    assert tuple(sessions) == team.agents
    for decision in decisions(team):
        for index, session in enumerate(sessions.values()):
            seen = decision.forward.steps.observations[0, :, index].float().numpy()
            assert_chosen_alike(decision, index, *session.run(None, {"observation": seen}))


@pytest.mark.parametrize(
    ("arguments", "channel", "drawn"),
    [
        ("tracking-4v2", {}, []),
        (
            ("tracking_v0", TRACKING | {"actions": "continuous"}, "tarmac", "ppo"),
            {"delay": 2, "rounds": 2, "noise": 0.3, "dropout": 0.3},
            ["links", "message_noise", "observation_noise"],
        ),
        (("tests.toy_games:Dropout", {}, "tarmac", "ppo"), {}, []),
        (("CartPole-v1", {}, "relay", "ppo"), {}, []),
    ],
)
def test_a_team_that_talks_or_remembers_does_too(export, make_team, arguments, channel, drawn):
    pretrained = isinstance(arguments, str)
    team = rllib_models.load(arguments) if pretrained else make_team(*arguments, **channel)
    session = export(team)["team"]
    inputs = {each.name: each for each in session.get_inputs()}
    state = {
        name: np.zeros((2, *each.shape[1:]), TYPES[each.type])
        for name, each in inputs.items()
        if name.startswith("state.")
    }
    assert list(inputs) == ["observation", "alive", *state, *drawn]
    for decision in decisions(team):
        steps = decision.forward.steps
        for value in state.values():  # as the docs say to do for a new episode
            value[steps.episode_step[0].numpy() == 0] = 0
        given = {"observation": steps.observations[0].float(), "alive": steps.alive[0]}
        given |= {name: steps.draws[name][0] for name in drawn}
        values = session.run(None, {name: x.numpy() for name, x in given.items()} | state)
        outputs = dict(zip((each.name for each in session.get_outputs()), values, strict=True))
        state = {name: outputs[f"next_{name}"] for name in state}
        for index, agent in enumerate(team.agents):
            own = (outputs[f"{kind}.{agent}"] for kind in ("preferences", "action"))
            assert_chosen_alike(decision, index, *own)


@pytest.mark.parametrize("model", ["eda3", "cnn"])
def test_tracing_and_torch_export_give_the_policy(make_team, model):
    team = make_team("collect_v0", LOCAL, model, "iqn")
    policy, seen = team.policy("agent_0"), team.make_games(7).reset(0)[:, 0]
    first, others = torch.from_numpy(seen).float().split([3, 4])
    exported = torch.export.export(policy, (first,), dynamic_shapes=({0: torch.export.Dim.AUTO},))
    for copy in (torch.jit.trace(policy, first), exported.module()):
        torch.testing.assert_close(copy(others), policy(others))


class Counting(Encoder):
    width = 2

    def __init__(self, shape):
        super().__init__()

    def forward(self, observations):
        return Encoding(observations.reshape(len(observations), 2))


def test_what_cannot_be_exported_is_refused_with_the_remedy(rllib, make_team, monkeypatch):
    team = make_team("tests.toy_games:Mirror", {}, "tests.test_export:Counting")
    command = ("export", team.path, "--out=onnx", "--import=tests.test_export")
    status, _, err = rllib(*command)
    assert status == 2 and "x.shape[0] in the place of len(x)" in err
    assert not list(Path("onnx").iterdir())
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    assert 'pip install ".[onnx]"' in rllib(*command)[2]


@pytest.mark.parametrize(("model", "head"), [("mlp", "dqn"), ("mlp", "ppo"), ("tarmac", "ppo")])
def test_masks_and_actions_of_several_parts_are_exported(export, make_team, model, head):
    team = make_team("tests.odd_games:Levers", {}, model, head)
    game, session = team.make_games(2), next(iter(export(team).values()))
    seen, alive = 30 * game.reset(0), game.alive()  # Far enough to be squashed.
    for forbidden in range(2, 5):
        legal, actor = game.legal() | (np.arange(5) == 2), team.make_actor(2)
        legal[:, 0, forbidden] = False
        decision = actor.decide(actor.steps(seen, alive, None, legal))
        given = {"observation": seen[:, 0], "action_mask": legal[:, 0]}
        if model == "tarmac":
            inputs = session.get_inputs()
            given = {x.name: np.zeros((2, *x.shape[1:]), TYPES[x.type]) for x in inputs}
            given |= {"observation": seen, "action_mask": legal, "alive": alive}
        names = [name + ".a" * (model == "tarmac") for name in ("preferences", "action")]
        assert_chosen_alike(decision, 0, *session.run(names, given))
        assert (decision.actions[:, 0, 1] != forbidden - 2).all()
