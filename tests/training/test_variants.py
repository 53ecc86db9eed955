"""The model that is read is the one that runs, however it has been changed."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rllib_models
from collectgame.settings import UsageError
from rllib_models.explain.analysis import analyse
from rllib_models.networks import heads, policy
from rllib_models.networks.eda3 import Block
from rllib_models.networks.embedders import PatchEmbedder
from tests import variants

SHORT = {"num_envs_per_env_runner": 8, "train_batch_size": 32, "lr": 3e-3}
EARLY = SHORT | {"num_steps_sampled_before_learning_starts": 0}
EDITS = [
    "relu",
    "dropout",
    "key",
    "value",
    "query",
    "norm",
    "embedder",
    "input",
    "attention",
    "hook",
]
BRIEF = {"view": "local", "max_cycles": 10}


def model(name, **settings):
    path = f"tests.variants:{name}" if name[0].isupper() else name
    return {"custom_model": path, "custom_model_config": settings}


@pytest.fixture
def trained(trainer):
    def trained(name, run="TeamDQN", **settings):
        terms = SHORT if run == "TeamPPO" else EARLY
        return trainer(run, "collect_v0", model=model(name, **settings), **terms).train(64)

    return trained


def observed(count=16, view="relative"):
    game = rllib_models.load(f"collect-{view}").make_games(count)
    return torch.from_numpy(game.reset(seed=0))


def assert_team_is_its_policies(network, view="relative"):
    """Stacked and on a table, against each agent's own module on plain float64."""
    seen = observed(view=view)
    with torch.no_grad():
        (cohort,) = network.eval().cohorts(len(seen))
        for agent, together in enumerate(cohort(seen.transpose(0, 1))):
            alone = copy.deepcopy(network.policies[agent]).double()
            features = alone.encoder(seen[:, agent].double()).features
            assert_close(together, alone.head(features).float(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("parent", "child", "run"),
    [
        ("eda3", "Same", "TeamDQN"),
        ("cnn", "SameCNN", "TeamIQN"),
        ("tarmac", "SameTarMAC", "TeamPPO"),
    ],
)
def test_an_empty_subclass_trains_to_its_parents_weights(trained, parent, child, run):
    assert torch.equal(trained(parent, run).weights(), trained(child, run).weights())


def test_an_empty_subclass_of_a_learner_does_too(trained):
    assert torch.equal(trained("eda3").weights(), trained("eda3", variants.SameDQN).weights())


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_any_part_of_eda3_counts(trained, edit):
    plain, edited = trained("eda3"), trained("Edited", edit=edit)
    heads_of = [team.learner.policies["agent_2"].head.state_dict() for team in (plain, edited)]
    assert not torch.equal(*(own["value.out.weight"] for own in heads_of))
    assert_team_is_its_policies(edited.learner.network)


@pytest.mark.parametrize("given", [model("eda3"), model("Same"), model("Edited", edit="dropout")])
def test_what_is_unchanged_keeps_its_shortcuts(trainer, monkeypatch, given):
    team = trainer("TeamDQN", "collect_v0", model=given, **EARLY)
    monkeypatch.delattr(Block, "_attend")
    monkeypatch.delattr(PatchEmbedder, "_cut")
    (cohort,) = team.train(32).learner.network.cohorts(32)
    assert cohort.is_live and isinstance(cohort.encoder, rllib_models.EDA3)


@pytest.mark.parametrize("name", ["EditedCNN", "EditedMLP"])
@pytest.mark.parametrize("edit", ["shared", "slope", "in place", "kept", "noise", "names"])
def test_every_weight_of_an_edited_baseline_learns(trainer, monkeypatch, name, edit):
    monkeypatch.setattr(variants, "shared", {})
    team = trainer("TeamDQN", "collect_v0", BRIEF, model(name, edit=edit), **EARLY)
    network = team.learner.network
    before = [x.clone() for x in network.parameters()]
    team.train(32)
    assert not any(map(torch.equal, before, network.parameters()))
    if edit not in ("kept", "noise"):
        assert_team_is_its_policies(network, "local")


def test_the_cnn_is_stacked_only_while_unedited(trainer):
    for given, stacked in [(model("cnn"), True), (model("EditedCNN", edit="noise"), False)]:
        team = trainer("TeamDQN", "collect_v0", BRIEF, given, **EARLY)
        (cohort,) = team.learner.network.cohorts(32)
        assert cohort.is_live and isinstance(cohort.encoder, rllib_models.CNN) == stacked


def test_a_forward_replaced_on_its_class_counts_after_a_first_run(trained, monkeypatch):
    """As happens in a notebook, where one process runs the model and then an ablation of it."""
    plain, forward = trained("eda3"), heads.Stream.forward
    monkeypatch.setattr(heads.Stream, "forward", lambda self, x: forward(self, 2 * x))
    assert not torch.equal(trained("eda3").weights(), plain.weights())
    assert_team_is_its_policies(plain.learner.network)


def test_a_hook_made_within_a_loss_is_called(trainer):
    hooking, plain = (
        trainer(run, "collect_v0", BRIEF, **EARLY) for run in (variants.Hooking, "TeamDQN")
    )
    start = plain.weights()
    difference = hooking.train(64).weights() - plain.train(64).weights()
    assert hooking.learner.calls[:4] == [0, 8, 0, 8]
    assert difference.norm() < 0.01 * (plain.weights() - start).norm()


@pytest.mark.parametrize("optimizer", ["adam", "rmsprop"])
def test_weights_in_another_memory_order_resume_exactly(trainer, optimizer):
    given = model("EditedCNN", edit="channels last")
    straight, resumed = (
        trainer("TeamDQN", "collect_v0", BRIEF, given, optimizer=optimizer, **EARLY).train(32)
        for _ in range(2)
    )
    resumed.learner.set_state(resumed.learner.get_state())
    assert torch.equal(straight.train(64).weights(), resumed.train(64).weights())


def test_an_overridden_forward_gets_plain_tensors_and_counts(trained):
    doubled = trained("Doubled")
    assert not torch.equal(doubled.weights(), trained("eda3").weights())
    assert_team_is_its_policies(doubled.learner.network)


@pytest.mark.parametrize("name", ["eda3", "cnn", "mlp"])
def test_the_activation_is_a_setting(trained, name):
    assert not torch.equal(trained(name).weights(), trained(name, activation="silu").weights())


def test_the_setting_and_the_edit_give_one_model(trained):
    edited, set_ = trained("Edited", edit="relu"), trained("eda3", activation="relu")
    assert torch.equal(edited.weights(), set_.weights())


def test_a_head_with_tanh_trains_as_the_network_that_acts(trainer, monkeypatch):
    layers = heads.dense_layers
    monkeypatch.setattr(heads, "dense_layers", lambda *widths: layers(*widths, activation="tanh"))
    learner = trainer("TeamDQN", "collect_v0", grad_clip=None, **EARLY).train(64).learner
    own, target = (copy.deepcopy(n.policies[1]) for n in (learner.network, learner.target))
    assert isinstance(own.head.value.hidden[1], nn.Tanh)
    sample = learner.replay.sample(32, 3, 0.9, np.random.default_rng(0))
    o_t, o_tpn = (
        learner.packer.unpack(learner.replay.observations[rows, 1], "cpu").float()
        for rows in (sample.rows, sample.next_rows[1])
    )
    r_t, discount, a_t = (
        torch.tensor(x[1]) for x in (sample.returns, sample.discounts, sample.actions)
    )
    goal = r_t + discount * target(o_tpn)[range(32), own(o_tpn).argmax(-1)]
    own.zero_grad()
    nn.functional.huber_loss(own(o_t)[range(32), a_t], goal).backward()

    learner.update(sample, 64)
    for ours, theirs in zip(
        learner.network.policies[1].parameters(), own.parameters(), strict=True
    ):
        assert_close(ours.grad, theirs.grad, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("run", ["TeamIQN", "TeamPPO"])
@pytest.mark.parametrize("shared", [False, True])
def test_how_many_agents_are_computed_together_changes_only_rounding(
    trainer, monkeypatch, run, shared
):
    def moved(rows):
        monkeypatch.setattr(policy, "ROWS_AT_ONCE", rows)
        settings = EARLY if run == "TeamIQN" else SHORT | {"model": model("tarmac")}
        team = trainer(run, "collect_v0", {"view": "local"}, share_weights=shared, **settings)
        before = team.weights()
        return team.train(32).weights() - before

    together, alone = moved(10**6), moved(1)
    assert (together - alone).norm() < 0.01 * together.norm()


@pytest.mark.parametrize(("edit", "side_by_side"), [("relu", True), ("dropout", False)])
def test_more_cpus_give_the_same_weights(trainer, monkeypatch, edit, side_by_side):
    monkeypatch.setattr(policy, "ROWS_AT_ONCE", 32)
    one, two = (
        trainer("TeamIQN", "collect_v0", model=model("Edited", edit=edit), cpus=n, **EARLY).train(
            64
        )
        for n in (1, 2)
    )
    assert bool(two.learner._pool) == side_by_side
    assert torch.equal(one.weights(), two.weights())


def test_a_subclass_inherits_the_games_defaults_and_every_analysis(make_team):
    narrow = make_team(model="tests.variants:Narrow").policy("agent_0").encoder
    assert (len(narrow.tokens), narrow.width) == (25, 16)
    parent, *children = (
        analyse(make_team(env_config=BRIEF, model=name), episodes=2)
        for name in ("eda3", "tests.variants:Same", "tests.variants:Doubled")
    )
    assert children[0].summary() == parent.summary()
    assert children[1].skipped == parent.skipped and children[1].class_attention


@pytest.mark.parametrize("edit", ["layer", "hook", "weights", "data", "head"])
def test_an_edit_to_a_loaded_policy_counts_in_play(make_team, edit):
    team = make_team(env_config=BRIEF)
    own, seen = team.policy("agent_2"), team.make_env().reset(seed=0)[0]
    wanted = (team.act(seen)["agent_2"] + 1) % 4
    favour = 100 * torch.eye(4)[wanted]
    match edit:
        case "layer":
            own.head.advantage.out = nn.Linear(128, 4)
            own.head.advantage.out.bias.data += favour
        case "hook":
            own.head.advantage.out.register_forward_hook(lambda module, x, y: y + favour)
        case "weights":
            own.head.advantage.out.bias.data += favour
        case "data":
            own.head.advantage.out.bias.data = favour
        case "head":
            own.head.forward = lambda features: favour.expand(len(features), 4)
    assert team.act(seen)["agent_2"] == wanted


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (model("BrokenPromise"), "stackable = False"),
        (model("Same", widht=3), "Did you mean 'width'"),
        (model("Same", width=0), "width"),
        (model("Narrow", depth=2), "unexpected keyword argument 'depth'"),
        (model("SameTarMAC", nois=1), "Did you mean 'noise'"),
        (model("CommNet", message="obs"), "unexpected keyword argument 'message'"),
        (model("Eavesdropper", sends=True), "has not arrived"),
        (model("Eavesdropper", sends=False), "has not arrived"),
        (model("Scaled", fault="bypass"), "has not arrived"),
        (model("Scaled", fault="buffer"), "changes a buffer"),
        (model("Scaled", fault="attribute"), "changes last"),
        (model("tarmac", encoder="tests.variants:CommNet"), "is a Channel"),
        (model("SameDQN"), "not a subclass of rllib_models.Encoder or Channel"),
    ],
)
def test_a_variant_that_cannot_work_is_refused_at_once(trainer, given, message):
    with pytest.raises(UsageError, match=message):
        trainer("TeamPPO", "collect_v0", BRIEF, given)


def test_the_default_eda3_learns_to_collect(trainer):
    game = {"view": "local", "num_objects": 150, "max_cycles": 50}
    settings = {"epsilon": [[0, 1], [10_000, 0.05]], "target_network_update_freq": 800}
    team = trainer("TeamDQN", "collect_v0", game, **settings).train(25_000)
    assert team.score(epsilon=1) < 0 and team.score() > 50


def test_an_overridden_train_is_called(trainer, monkeypatch):
    def train(self, mode=True):
        nn.Module.train(self, mode)
        self.blocks.eval()

    monkeypatch.setattr(variants.Edited, "train", train, raising=False)
    given = model("Edited", edit="dropout"), model("eda3")
    still, plain = (trainer("TeamDQN", "collect_v0", model=own, **EARLY) for own in given)
    start = plain.weights()
    difference = still.train(32).weights() - plain.train(32).weights()
    assert difference.norm() < 0.01 * (plain.weights() - start).norm()


def test_an_attribute_counts_for_its_own_agent_and_survives_explaining(make_team):
    def preferences():
        actor, seen = team.make_actor(16), observed().numpy()
        return np.array(actor.decide(actor.steps(seen, np.ones((16, 4), bool), None)).preferences)

    team = make_team()
    team.policy("agent_1").encoder.beta = 0.5
    before = preferences()
    team.policy("agent_1").encoder.beta = 0
    team.explain(team.make_env().reset(seed=0)[0])
    assert team.policy("agent_1").encoder.beta == 0
    assert (abs(preferences() - before).max((1, 2)) > 1e-4).tolist() == [False, True, False, False]


def test_a_default_that_a_subclass_declares_beats_the_games(make_team):
    assert len(make_team(model="tests.variants:Finer").policy("agent_0").encoder.tokens) == 81


def test_a_subclass_saved_without_the_games_defaults_is_told_from_one_with_them(make_team):
    today = make_team(model="tests.variants:Same").blueprint
    bare = tuple(agent.model_copy(update={"encoder_defaults": {}}) for agent in today.agents)
    released = today.model_copy(update={"agents": bare})
    written_out = make_team(model="tests.variants:Same", patch_size=1, background=None).blueprint
    assert today.differences(released) == ["agents"] and not written_out.differences(released)
