"""The signed map, and the moment on which the page opens, on teams whose reasons are known."""

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch import nn

from rllib_models import Encoder, Encoding
from rllib_models.explain.analysis import analyse
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.contrast import contrast
from rllib_models.explain.decisions import sample
from rllib_models.explain.probe import Probe
from rllib_models.networks.heads import DQNHead
from rllib_models.report.replay import replay
from tests.explain.fields import field
from tests.explain.signalling import GAME

OBJECTS = -2
NAMES = ("up", "down", "right", "left")
UP, DOWN, RIGHT, LEFT = range(4)
ROW, COLUMN = np.indices((7, 7)).reshape(2, -1) - 3
PULLS = np.float32([ROW < 0, ROW > 0, COLUMN > 0, COLUMN < 0]).T * np.float32([1, 1.1, 1.2, 1.3])
"""`[cell, action]`: what an object adds to the value of each move towards it."""


class Compass(Encoder):
    width = 4

    def __init__(self, shape):
        super().__init__()

    def forward(self, observations):
        return Encoding(observations[..., OBJECTS].flatten(1).float() @ torch.tensor(PULLS), None)


def make_compasses(make_team, objects):
    config = {"view": "local", "map": field(4, 15), "max_cycles": 12, "num_objects": objects}
    team = make_team(env_config=config, model=f"{__name__}:Compass")
    for policy in team.network.policies:
        policy.head = DQNHead(4, 4, (), dueling=False)
        policy.head.advantage.out.weight.data.copy_(torch.eye(4))
        policy.head.advantage.out.bias.data.zero_()
    return team


def objects_in(story, agent):
    """`[decision, cell]`"""
    return story.observations[:, agent, ..., OBJECTS].reshape(-1, 49)


def test_an_object_speaks_for_the_moves_towards_it_and_against_the_others(make_team):
    team = make_compasses(make_team, 40)
    decisions = sample(team, 3, epsilon=1).decisions
    found = contrast(Probe(team, 1, decisions, layouts(team)[1], 1.0))
    objects, signed = objects_in(decisions, 1), found.between(UP, DOWN)
    assert (signed > 0).any() and (signed < 0).any()
    assert np.array_equal(np.sign(signed), objects * -np.sign(ROW))
    assert found.effects == pytest.approx(objects[..., None] * PULLS, abs=1e-5)


def test_the_page_draws_the_right_sign_against_the_action_that_is_picked(opened, make_team):
    found = analyse(make_compasses(make_team, 40), episodes=2, epsilon=1)
    story = found.sample.story
    row = objects_in(story, 1).sum(1).argmax()
    best, signs = story.preferences[1][row].argmax(), set()
    with opened(found, at=f"step={row + 1}&agent=agent_1&map=contrast") as page:
        for rival in set(range(4)) - {best}:
            page.locator("#rivals select").select_option(NAMES[rival])
            question = f"Why “{NAMES[best]}”, not “{NAMES[rival]}”?"
            expect(page.locator("#contrast strong")).to_have_text(question)
            expected = objects_in(story, 1)[row] * (PULLS[:, best] - PULLS[:, rival])
            drawn = page.locator("#contrast g").evaluate_all(
                "all => all.map(g => +(g.dataset.weight ?? 0))"
            )
            assert drawn == pytest.approx(expected, abs=1e-3)
            for token in np.flatnonzero(np.abs(expected) >= 1):
                fill = page.locator(f"#contrast [data-token='{token}'] rect").get_attribute("fill")
                red, _, blue = bytes.fromhex(fill[1:])
                assert (blue > red) == (expected[token] > 0)
                on_board = page.locator(f"#overlay [data-token='{token}']")
                assert on_board.get_attribute("stroke") == fill
                signs.add(blue > red)
    assert signs == {True, False}


def test_the_page_opens_where_something_is_in_sight(opened, make_team):
    found = analyse(make_compasses(make_team, 2), episodes=2, seed=2, epsilon=1)
    sees = np.array([objects_in(found.sample.story, agent).any(1) for agent in range(4)])
    assert 0 < sees.mean() < 0.4 and not sees[0, 0]
    with opened(found) as page:
        step = int(page.locator("#clock").text_content().split()[1])
        agent = int(page.locator("#agents [aria-pressed=true]").text_content()[-1])
    assert sees[agent, step - 1]
    preferred = found.sample.story.preferences[agent][step - 1].argmax()
    assert found.sample.actions[step - 1, 0, agent] == preferred


def test_a_continuous_action_rises_with_what_raises_it_in_the_games_units(make_team):
    team = make_team("tests.odd_games:HalfBounded", model="mlp", head="ppo", hiddens=[2])
    policy = team.network.policies[0]
    policy.head.actor = nn.Linear(2, 2, bias=False)
    policy.head.actor.weight.data.copy_(torch.tensor([[0.5, 0], [0, -2]]))
    policy.encoder.layers[0].weight.data.copy_(torch.eye(2))
    policy.encoder.layers[0].bias.data.zero_()
    probe = Probe(team, 0, sample(team, 2).decisions, layouts(team)[0], 1.0)
    # The first entry of the action runs from 0 to 10, so a change of 0.5 in the head is 2.5.
    expected = (probe.observations - probe.background)[..., None] * np.diag([2.5, -2])
    assert expected.any() and contrast(probe).effects == pytest.approx(expected)


@pytest.mark.parametrize("alone", [True, False])
def test_occlusion_is_what_deleting_one_token_does(make_team, alone):
    config = {"max_cycles": 4, "num_objects": 120}
    team = make_team("collect_v0", config, "tarmac", "ppo", encoder_config={"centred": True})
    probe = Probe(team, 1, sample(team, 2).decisions, layouts(team)[1], 1e-3)
    probe.alone = alone
    each = np.eye(1 + len(probe.tokens), len(probe.tokens), k=-1, dtype=bool)
    p = probe.p_without(np.broadcast_to(each, (len(probe.rows), *each.shape)))
    assert np.abs(p[:, :1] - p[:, 1:]).max() > 1e-3
    assert contrast(probe).occlusion == pytest.approx(p[:, :1] - p[:, 1:], abs=2e-5)


def test_an_entry_that_holds_still_through_an_episode_is_tested_all_the_same(make_team):
    found = analyse(make_team(GAME, {"names": ["speaker", "listener"]}, "mlp"), episodes=8, seed=1)
    assert len({story.observations[0, 0, 0] for story in found.sample.stories}) == 2
    maps = [replay(found, number)[0]["agents"][0]["occlusion"] for number in range(3)]
    assert any(own[0][0] for own in maps)
