"""A user's own channel trains, stays each agent's own, and is explained."""

import pytest
import torch
from torch.testing import assert_close

import rllib_models
from collectgame.settings import UsageError
from rllib_models.explain.analysis import analyse
from tests.training.test_learning import LONG
from tests.training.test_variants import BRIEF, SHORT, model


def test_the_docs_commnet_learns_what_needs_talking(trainer):
    given = model("CommNet", size=32, rounds=1, encoder_config={"hiddens": [32]})
    settings = LONG | {"hiddens": [32], "lr": [[0, 4e-3], [9000, 0]], "model": given}
    assert trainer("TeamPPO", "Secret", **settings).train(9000).score(500) >= 6


def test_a_users_channel_is_explained_and_drawn(make_team, tmp_path):
    from rllib_models.report.page import write_page

    team = make_team("collect_v0", BRIEF, "tests.variants:CommNet", "ppo", size=8, delay=1)
    with pytest.raises(UsageError, match=r"--import tests\.variants"):
        rllib_models.load(team.path)
    found = analyse(team, episodes=3)
    assert found.listening.scores["attention"][0] == pytest.approx(1 / 3)
    assert found.listening.scores["change"][0] > 0 and "Gates" in found.skipped
    assert set(found.usefulness.returns) == {"intact", "muted", "shuffled", "noised"}
    write_page(found, tmp_path / "report.html")
    assert "tests.variants:CommNet" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize("shared", [False, True])
def test_a_channels_own_parameters_are_each_agents_own(trainer, shared):
    team = trainer("TeamPPO", "Secret", model=model("Scaled"), share_weights=shared, **SHORT)
    network, rollout = team.train(32).learner.network, team.sampler.collect().experience
    before = network(rollout.steps, rollout.memory).preferences
    network.policies[1].core.sharpness.data += 5
    after = network(rollout.steps, rollout.memory).preferences
    assert list(map(torch.equal, before, after)) == [not shared, False]
    assert (network.policies[0].core.shift != 1).any()


def test_a_hook_on_a_channel_is_refused_and_not_passed_over(make_team):
    team = make_team("collect_v0", BRIEF, "tarmac", "ppo")
    team.policy("agent_1").core.register_forward_hook(lambda *given: None)
    with pytest.raises(UsageError, match="Hook or change its layers"):
        rllib_models.evaluate(team, 1)


def test_tarmac_takes_encoders_of_unequal_widths(trainer):
    given = model("tarmac", encoder="tests.variants:AsWideAsItsInput", message="none")
    network = (
        (team := trainer("TeamPPO", "Dropout", model=given, **SHORT)).train(32).learner.network
    )
    steps = team.sampler.collect().experience.steps
    together = network(steps, network.initial_memory(8)).preferences
    for agent, own in enumerate(network.policies):
        features = steps.observations[0, :, agent, : own.shape[0]]
        assert_close(
            together[agent][:8], own.head(own.core.respond(features, torch.zeros(8, 64), None))
        )


def test_an_encoder_that_draws_random_numbers_is_not_taken_for_a_leak(trainer):
    given = model("tarmac", encoder="tests.variants:Noisy")
    assert trainer("TeamPPO", "Secret", model=given, **SHORT).train(32).learner.trained
