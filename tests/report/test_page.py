"""The page of `rllib explain`, in a real browser."""

import base64
import csv
import io
from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image
from playwright.sync_api import expect
from scipy.spatial.distance import cdist, pdist

from collectgame.tracking import drawing
from rllib_models.explain.analysis import analyse
from rllib_models.explain.situations import Situation, stage
from rllib_models.networks.heads import DQNHead
from rllib_models.report import replay
from rllib_models.report.page import format_number
from rllib_models.report.situation_figure import situation_figure
from tests.explain.signalling import make_signallers

# The one cell where an object can lie is (2, 7): one row above the collector and two to its right.
LOPSIDED = """
    ############
    #..........#
    #......g...#
    #....G.....#
    #..........#
    #..........#
    #g.........#
    ############
"""


def weights(page, kind):
    return page.locator(f"#{kind} g").evaluate_all("all => all.map(g => +g.dataset.weight)")


def test_the_attention_shown_is_that_of_the_pass_that_chose_the_action(opened, collectors):
    team, played = collectors.team, collectors.sample
    game = team.make_games(1)
    game.reset(0)
    for actions in played.actions[:9, 0]:
        game.advance(actions[None])
    actor = team.make_actor(1)
    forward = actor.forward(actor.steps(game.observe(), game.alive(), None))
    with opened(collectors) as page:
        page.locator("#scrub").fill("9")
        page.locator("#agents").get_by_role("button", name="agent_2").click()
        page.locator("#heads").get_by_role("button", name="3").click()
        expected = forward.attention[2][0, 3, 1:].numpy()
        assert weights(page, "standard") == pytest.approx(expected, abs=6e-4)
        values = page.locator("#actions .action span:last-child").all_text_contents()
        values = [value.replace("−", "-") for value in values]
        assert np.float32(values) == pytest.approx(forward.preferences[2][0].numpy(), abs=6e-3)
        best = game.action_names[forward.preferences[2][0].argmax()]
        expect(page.locator("#actions .preferred span").first).to_have_text(best)
        for row, action in enumerate(played.actions[:, 0, 2]):
            page.locator("#scrub").fill(str(row))
            by_chance = action != played.story.preferences[2][row].argmax()
            note = f"Takes “{game.action_names[action]}”, by chance"
            assert (note in page.locator("#actions p").text_content()) == by_chance


@pytest.mark.parametrize(("view", "cell", "token"), [("local", 19, 19), ("relative", 31, 1)])
def test_frame_observation_and_heatmaps_agree_on_a_cell(opened, make_team, view, cell, token):
    config = {"view": view, "map": LOPSIDED, "num_objects": 1, "max_cycles": 2}
    team = make_team(env_config=config)
    game = team.make_games(1)
    seed = next(
        s for s in range(20) if game.reset(s) is not None and game.object_cells() == [(2, 7)]
    )
    with opened(analyse(team, episodes=2, seed=seed), at="step=1") as page:
        picture = base64.b64decode(page.locator("#frame").get_attribute("src").partition(",")[2])
        red, green, blue = np.array(Image.open(io.BytesIO(picture)), int).transpose(2, 0, 1)[:3]
        y, x = np.argwhere((red > 220) & (green > 160) & (blue < 110)).mean(0)
        assert (y // 24, x // 24) == (2, 7)
        star = page.locator("#observation [data-kind=object]")
        assert star.get_attribute("data-cell") == str(cell)

        frame = page.locator("#frame").bounding_box()
        zoom = frame["width"] / red.shape[1]
        on_board = page.locator(f"#overlay [data-token='{token}']")
        assert holds(on_board, frame["x"] + x * zoom, frame["y"] + y * zoom)
        # Both panels start at the top left of the observation, and count in cells or patches.
        patch = 1 if view == "local" else 5
        drawn = page.locator(f"#standard [data-token='{token}'] rect")
        for axis in "xy":
            assert float(star.get_attribute(axis)) // patch == float(drawn.get_attribute(axis))
        assert weights(page, "occlusion")[token] > 0
        assert weights(page, "class").count(weights(page, "class")[token]) <= 2

        # The agent stands on (3, 5) and sees three cells each way. In the relative view, (1, 9)
        # is out of sight in the very patch that holds the object.
        def brightness(row, column):
            x, y = (frame[axis] + 24 * zoom * (n + 0.5) for axis, n in (("x", column), ("y", row)))
            shot = page.screenshot(clip={"x": x, "y": y, "width": 2, "height": 2})
            return np.array(Image.open(io.BytesIO(shot)).convert("L")).mean()

        assert min(brightness(1, 8), brightness(5, 3)) > 2 * brightness(1, 9)
        key = page.locator("#key li").all_text_contents()
        assert {"object", "agent", "dark: a wall, or out of agent_0's sight"} <= set(key)
        assert "wall, or out of sight" in page.locator("#observation").text_content()

    staged = stage(team, Situation.parse({"drawing": "..*\n@..\n", "at": [3, 5]}))
    seen, standard, *_ = situation_figure([staged]).figure.axes
    ((column, row),) = next(m for m in seen.lines if m.get_label() == "object").get_xydata()
    assert row * staged.observation.shape[1] + column == cell and seen.yaxis_inverted()
    outlines = {outline.get_xy() for outline in standard.patches}
    assert (column // patch - 0.5, row // patch - 0.5) in outlines and standard.yaxis_inverted()


def holds(locator, x, y):
    box = locator.bounding_box()
    return 0 < x - box["x"] < box["width"] and 0 < y - box["y"] < box["height"]


@pytest.mark.parametrize("team", ["collectors", "cameras"])
def test_every_control_changes_what_is_drawn(opened, request, team):
    with opened(request.getfixturevalue(team), at="step=1") as page:
        for key, part in [
            ("ArrowRight", "#board"),
            ("a", "#panels"),
            ("h", "#panels"),
            ("m", "#board"),
            ("c", "#rivals"),
        ]:
            before = page.locator(part).screenshot()
            page.keyboard.press(key)
            assert page.locator(part).screenshot() != before, key
        expect(page.locator("#clock")).to_contain_text("step 2 of")
        pressed = page.locator(".choice [aria-pressed=true]").all_text_contents()
        assert pressed[2:] == ["Class", "0"]
        for name, step in [("Step forward", 3), ("Step back", 2)]:
            page.get_by_role("button", name=name).click()
            expect(page.locator("#clock")).to_contain_text(f"step {step} of")
        page.get_by_role("button", name="Nothing").click()
        expect(page.locator("#overlay [data-token]")).to_have_count(0)
        page.keyboard.press("Space")
        expect(page.locator("#clock")).not_to_contain_text("step 2 of")
        page.get_by_role("button", name="Pause").click()
        expect(page.get_by_role("button", name="Play")).to_be_visible()


def test_attention_and_messages_are_drawn_on_the_arena(opened, cameras):
    story, game = cameras.sample.story, cameras.team.make_games(1)
    game.restore({name: array[[5]] for name, array in story.snapshot.items()})
    places = game.to_pixels(list(game.locate("camera_0").values()))
    in_sight = np.flatnonzero(story.attention[0][5, 0, 1:])
    with opened(cameras, at="step=1&agent=camera_0") as page:
        expect(page.locator("#overlay .message")).to_have_count(0)  # nothing has been sent yet
        page.locator("#scrub").fill("5")
        expect(page.locator("#overlay .message")).to_have_count(3)
        heard = np.float64(page.locator("#messages .rows span:last-child").all_text_contents())
        # Each is rounded up or down to a hundredth, whichever keeps their sum.
        assert heard == pytest.approx(story.traces["listening"][5, 0, 0], abs=0.01)
        assert heard.sum() == pytest.approx(1)
        expect(page.locator("#messages .rows span").first).to_have_text("its own")
        expect(page.locator(".hidden-entity")).to_have_count(len(places) - len(in_sight))
        rings = page.locator("#overlay [data-token]")
        drawn = rings.evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
        assert len(in_sight) > 1 and np.array(drawn) == pytest.approx(places[in_sight], abs=0.1)


def test_a_users_game_gets_occlusion_and_its_names_stay_text(opened, make_team):
    names = ["<img src=x onerror=alert(1)>", "</script><b>{{ 1 + 1 }}", r"=SUM(A1) $\frac{$"]
    found = analyse(make_signallers(make_team, names=names), episodes=4)
    with opened(found, title="</title><i>run") as page:
        page.locator("#agents button").nth(1).click()
        page.reload()
        expect(page.locator("#agents [aria-pressed=true]")).to_have_text(names[1])
        page.evaluate("name => location.hash = `agent=${name}!`", names[0])
        expect(page.locator("#notice")).to_have_text(f"This page has no agent={names[0]}!.")
        with page.expect_download() as saving:
            page.locator("#listening").get_by_role("button", name="CSV").last.click()
        with saving.value.path().open(encoding="utf-8-sig") as file:
            assert {row[0] for row in csv.reader(file)} == {"Receiver", *names[:2], f"'{names[2]}"}
        assert page.title() == "</title><i>run, explained"
        assert page.locator("h1").text_content() == "</title><i>run"
        assert page.locator("#agents button").all_text_contents() == names
        assert set(page.locator("#listening tbody th").all_text_contents()) == set(names)
        expect(page.locator("b, h1 i, img[src=x]")).to_have_count(0)
        assert page.locator("#tokens thead th").all_text_contents() == ["Contrast", "Occlusion"]
        expect(page.locator("#board")).to_be_hidden()
        skipped = page.locator("#skipped dt").all_text_contents()
        assert skipped == [*found.skipped, "Pictures of the game"]


def test_a_name_is_not_read_as_mathematics_in_a_figure(collectors, tmp_path):
    situation = Situation.parse({"title": r"$\frac{$", "drawing": "@*\n..\n"})
    png, *_ = situation_figure([stage(collectors.team, situation)]).save(tmp_path / "case")
    assert Image.open(png).width > 1000


def test_a_team_with_a_gate_and_no_senders_has_a_page(opened, make_team):
    found = analyse(make_team("CartPole-v1", {}, "relay", "ppo"), episodes=2)
    assert found.gates and set(found.usefulness.curves) == {"noise"}
    with opened(found) as page:
        expect(page.locator("#messages p")).to_contain_text("Gate σ")


def test_a_long_episode_is_thinned_and_says_so(opened, make_team):
    config = {"map": LOPSIDED, "num_objects": 1, "max_cycles": 450}
    with opened(
        analyse(make_team(env_config=config, model="mlp"), episodes=2), at="step=4"
    ) as page:
        expect(page.locator("#about")).to_contain_text("one step in 2")
        expect(page.locator("#clock")).to_have_text("step 3 of 450")
        expect(page.locator("#notice")).to_have_text(
            "This page has no step=4. It shows the nearest step."
        )


def test_pictures_keep_within_their_bytes_and_the_first_episode_comes_first(cameras, monkeypatch):
    monkeypatch.setattr(replay, "MOST_PICTURES", 20)
    episodes = [replay.replay(cameras, number, most_bytes=120_000)[0] for number in range(3)]
    assert [len(episode["steps"]) for episode in episodes] == [12, 4, 4]
    assert 90_000 < len(replay.packed(episodes)) < 1.1 * 120_000


def test_an_address_restores_its_moment(opened, collectors):
    with opened(collectors) as page:
        page.locator("#episodes").get_by_role("button", name="2").click()
        page.locator("#scrub").fill("6")
        for group, name in [("agents", "agent_2"), ("heads", "1"), ("maps", "Contrast")]:
            page.locator(f"#{group}").get_by_role("button", name=name).click()
        page.locator("#action-3").click()
        page.locator("a.verdict").first.click()
        address = page.url.partition("#")[2]
        assert address == "step=7&agent=agent_2&head=1&map=contrast&against=left&episode=2"
        shown = [page.locator(part).inner_html() for part in ("#picture", "#panels", "#clock")]
    with opened(collectors, at=address) as page:
        assert [page.locator(x).inner_html() for x in ("#picture", "#panels", "#clock")] == shown
        page.evaluate("location.hash = 'step=12&agent=agent_1'")
        expect(page.locator("#clock")).to_have_text("step 12 of 14")
        expected = collectors.sample.story.attention[1][11].mean(0)[1:]
        assert weights(page, "standard") == pytest.approx(expected, abs=6e-4)
        expect(page.locator("#notice")).to_be_hidden()


def test_each_episode_shows_the_games_own_picture_without_loss(opened, collectors):
    game = collectors.team.make_games(3)
    game.reset(0)
    for actions in collectors.sample.actions[:4]:
        game.advance(actions)
    with opened(collectors, at="step=5&episode=3") as page:
        picture = base64.b64decode(page.locator("#frame").get_attribute("src").partition(",")[2])
    shown = np.array(Image.open(io.BytesIO(picture)).convert("RGB"))
    assert np.array_equal(shown, game.frame(2)) and not np.array_equal(shown, game.frame(0))


def test_a_near_tie_looks_like_one(opened, make_team):
    team = make_team("tests.odd_games:MaskInInfo", model="mlp")
    values = torch.tensor([3.05, 3.04, 3.06, 1.53])
    for policy in team.network.policies:
        policy.head = DQNHead(policy.encoder.width, 4, (), dueling=False)
        policy.head.advantage.out.weight.data.zero_()
        policy.head.advantage.out.bias.data.copy_(values)
    with opened(analyse(team, episodes=2), at="step=1") as page:
        bars = page.locator("#actions .bar rect")
        widths = bars.evaluate_all("all => all.map(bar => bar.getBoundingClientRect().width)")
        assert widths[0] - widths[1] < 0.01 * widths[0] and widths[0] > 100
        assert widths[2] == 0 and widths[3] == pytest.approx(widths[0] / 2, rel=0.01)
        expect(page.locator(".action", has_text="illegal")).to_have_text(["action 2illegal"])
        expect(page.locator("#action-2")).to_be_disabled()
        # Nothing matters to this team, and the page must not dress that as a measurement.
        assert "The game does not name its entries" in page.locator("#tokens p").text_content()
        for row in range(8):
            page.locator("#scrub").fill(str(row))
            cells = set(page.locator("#tokens [data-map=occlusion]").all_text_contents())
            note = page.locator("#tokens p").text_content()
            assert ("not tested" in note) == ("–" in cells)
            assert ("No removal changes" in note) == (".00" in cells)


def test_many_actions_have_names_and_labels_do_not_overlap(opened, cameras):
    with opened(cameras) as page:
        names = page.locator("#actions .action span:first-child").all_inner_texts()
        assert len(names) == 8 and all(name.startswith("turn") for name in names)
        expect(page.locator("#actions p")).to_contain_text("The 17 lower ones are not listed")
        expect(page.locator("#rivals option")).to_have_count(1 + 25)
        for row in range(12):
            page.locator("#scrub").fill(str(row))
            boxes = page.locator("#overlay text").evaluate_all(
                "all => all.map(t => t.getBoundingClientRect().toJSON())"
            )
            assert boxes and not any(
                abs(a["x"] - b["x"]) < a["width"] and abs(a["y"] - b["y"]) < a["height"]
                for a, b in combinations(boxes, 2)
            )


@pytest.mark.parametrize("corner", [(0, 0), (930, 930)])
def test_the_labels_of_crowded_targets_stay_apart_and_inside(corner):
    targets = np.add(corner, [(0, 0), (5, 0), (0, -60)])
    places = drawing.label_places(targets, targets)
    assert pdist(places).min() >= drawing.LABEL_ROOM <= cdist(places, targets).min()
    assert np.abs(places).max() < 1000


def test_the_arena_has_no_clock_of_its_own(cameras):
    game = cameras.team.make_games(1)
    game.reset(0)
    before = game.frame()
    game.world.progress["frames"] += 500
    assert np.array_equal(game.frame(), before)


def test_the_page_defines_its_terms(opened, collectors):
    with opened(collectors) as page:
        terms = " ".join(page.locator("#terms dt").all_text_contents()).lower()
    for term in ("saliency token", "roamer", "occupied first", "wall", "contrast", "p(a*)"):
        assert term in terms


@pytest.mark.parametrize(
    ("value", "spec", "text"),
    [
        (-0.004, "+.2f", "0.00"),
        (0.0, "+,.1f", "0.0"),
        (-1e-5, ".1%", "0.0%"),
        (-0.006, "+.2f", "−0.01"),
        (0.006, "+.2f", "+0.01"),
    ],
)
def test_a_zero_has_no_sign(value, spec, text):
    assert format_number(value, spec) == text
