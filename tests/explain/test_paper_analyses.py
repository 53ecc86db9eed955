import numpy as np
import pytest
import torch

import rllib_models
from collectgame.settings import UsageError
from rllib_models import evaluate, saved
from rllib_models.explain import positional
from rllib_models.explain.decisions import sample
from rllib_models.explain.kinds import class_attention
from rllib_models.explain.situations import PAPER_CASES, Situation, read_situation, stage
from rllib_models.explain.skipping import NotApplicable
from rllib_models.runs.layout import HISTORY
from rllib_models.storage import Location

LOCAL = {"view": "local", "max_cycles": 25}
CLEAN = "title: Mine\ndrawing: |\n  . * .\n  C @ ?\n"


@pytest.fixture(scope="module")
def team(make_team):
    return make_team(env_config=LOCAL)


def things(staged):
    cells = np.argwhere(staged.observation > 0).tolist()
    return {(row, column): staged.kinds[channel] for row, column, channel in cells}


def written(tmp_path, content):
    (tmp_path / "case.yaml").write_bytes(content.encode())
    return read_situation(tmp_path / "case.yaml")


def test_the_papers_cases_show_what_is_drawn_and_nobody_else(team):
    cases = [stage(team, read_situation(file)) for file in PAPER_CASES]
    common = {(3, 3): "self", (3, 1): "object", (6, 3): "object"}
    assert [things(case) for case in cases] == [
        common,
        common | {(2, 1): "coworker"},
        common | {(2, 1): "roamer"},
    ]
    assert all(not case.observation[..., -1].any() for case in cases)
    assert (
        cases[0].heatmaps["positional"].weights == cases[1].heatmaps["positional"].weights
    ).all()
    for weights, on_saliency in cases[1].heatmaps.values():
        assert weights.sum((1, 2)) + on_saliency == pytest.approx(1, abs=1e-5)
    assert cases[1].action == team.act({"agent_0": cases[1].observation})["agent_0"]


def test_a_situation_may_name_its_observer_place_and_coworker(make_team):
    situation = Situation.parse({"drawing": "0.\n.@\n", "observer": "agent_2", "at": [20, 3]})
    staged = stage(make_team(), situation)
    assert np.argwhere(staged.observation > 0).tolist() == [[19, 2, 0], [20, 3, 2]]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        CLEAN.replace(". * .", ".*.  \n").replace("C @ ?", "C\t@\xa0?"),
        CLEAN.replace("C", "c"),
    ],
)
def test_a_situation_reads_the_same_however_it_was_saved(tmp_path, content):
    assert written(tmp_path, content) == written(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("*", "x"), "'x' means nothing"),
        (CLEAN.replace("@", "."), "0 observers"),
        (CLEAN.replace("?", "? ."), r"\[3, 4\] cells"),
        (CLEAN.replace("|", ""), "lines run together"),
        (CLEAN.replace("|", ">"), "lines run together"),
        (CLEAN + "observer: agent0", "Did you mean 'agent_0'"),
        (CLEAN + "at: [1, 1]", "Cannot put"),
        (CLEAN.replace(". * .", "? ? ."), "draws more of '.' than the game can supply"),
        (CLEAN.replace("title", "titel"), "Did you mean 'title'"),
    ],
)
def test_a_wrong_situation_is_refused_with_its_cause(team, tmp_path, content, message):
    with pytest.raises(UsageError, match=message):
        stage(team, written(tmp_path, content))


@torch.no_grad()
def noticing(make_team, channels):
    """A team whose every head is drawn to the given channels, and blind to the others."""
    team = make_team(env_config=LOCAL)
    for policy, own in zip(team.network.policies, channels, strict=True):
        encoder = policy.encoder
        encoder.embedder.weight.zero_()
        encoder.positions[0] = 0  # so that standard and class attention ask the same query
        block = encoder.blocks[0]
        probe = block.query(block.norm(encoder.saliency))[0] @ block.key.weight / 16
        encoder.embedder.weight[own] = 100 * probe
    return team


@pytest.mark.parametrize(
    ("channels", "headline"),
    [
        ([[0, 1, 2, 3]] * 4, "Coworkers get more attention than roamers"),
        ([[4, 5]] * 4, "Roamers get more attention than coworkers"),
        ([[0, 1, 2, 3]] * 3 + [[4, 5]], "The agents differ over coworkers and roamers"),
        ([[0, 1, 2, 3, 4, 5]] * 4, "Coworkers and roamers are not told apart"),
    ],
)
def test_class_attention_says_who_is_favoured(make_team, channels, headline):
    team = noticing(make_team, channels)
    found = class_attention(team, sample(team, 12, 20, epsilon=1).decisions)
    assert found.verdict.headline == headline
    if channels[0] == [4, 5]:
        assert found.by_kind["roamer"].low > found.by_kind["coworker"].high
        assert found.standard.swaps[0].high < 0 and found.standard.by_kind != found.by_kind


def test_patches_that_mix_kinds_are_not_scored(make_team):
    team = make_team(env_config={"max_cycles": 2})
    with pytest.raises(NotApplicable, match="local view"):
        class_attention(team, sample(team, 2).decisions)


def test_territories_count_every_step_and_object_where_it_happened(make_team):
    team = make_team(env_config={"max_cycles": 60})
    found = positional.territories(team, 30, seed=2, epsilon=0.9)
    assert (found.visits.sum((1, 2)) == 30 * 60).all()
    objects = evaluate(team, 30, 2, 0.9).figures["objects_collected"].sum()
    assert found.collected.sum() == objects > 0
    assert not found.collected[~team.make_games(1).board.regions].any()
    assert not found.visits[:, found.walls].any()


def test_training_counts_and_checkpoints_come_from_the_teams_files(make_team):
    first, last = (make_team(env_config=LOCAL, seed=seed) for seed in (1, 2))
    for analysis in (positional.experience, positional.development):
        with pytest.raises(NotApplicable):
            analysis(last)
    description, weights, _ = saved.read(last.path)
    counts = {agent: np.full((7, 7, 8), number) for number, agent in enumerate(last.agents)}
    trained = description.model_copy(update={"steps_trained": 500})
    Location.at(last.path).write_bytes(saved.encode(trained, weights, counts))
    Location.at(last.path.parent / HISTORY / "0.safetensors").write_bytes(first.path.read_bytes())
    last = rllib_models.load(last.path)

    seen, grown = positional.experience(last), positional.development(last)
    assert (seen.counts[2] == 2).all() and seen.channels[-2:] == ("objects", "walls")
    assert grown.steps == [0, 500]
    observation = {"agent_3": last.make_games(1).reset(0)[0, 3]}
    for heads, then in zip(grown.positional[3], (first, last), strict=True):
        assert heads == pytest.approx(then.explain(observation)["agent_3"].positional)
