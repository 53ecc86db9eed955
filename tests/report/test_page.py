"""The page of `rllib explain`, in a real browser."""

import base64
import io
import json
import re
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

from rllib_models.explain.analysis import analyse
from rllib_models.explain.situations import Situation, stage
from rllib_models.report import film, replay
from rllib_models.report.page import write_page
from rllib_models.report.situation_figure import situation_figure
from tests.explain.signalling import make_signallers

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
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
TRACKING = {"scenario": "4v2-9", "observation": "centred", "max_cycles": 12, "frame_skip": 30}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="module")
def opened(browser, tmp_path_factory):
    """Opens an explanation's page, and afterwards checks that it erred and fetched nothing."""
    files = {}

    @contextmanager
    def open_(found, width=1280, title=None):
        if id(found) not in files:
            files[id(found)] = tmp_path_factory.mktemp("page") / "report.html", found
            write_page(found, files[id(found)][0], title)
        address = files[id(found)][0].as_uri()
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        problems, requests = [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        expect(page.locator("#player")).to_have_attribute("aria-busy", "false", timeout=30_000)
        yield page
        page.close()
        assert problems == []
        assert [url for url in requests if not url.startswith("data:")] == [address]

    return open_


@pytest.fixture(scope="module")
def collectors(make_team):
    team = make_team(env_config={"view": "local", "max_cycles": 14}, head="iqn")
    return analyse(team, episodes=3, epsilon=0.5)


@pytest.fixture(scope="module")
def cameras(make_team):
    team = make_team("tracking_v0", TRACKING, "tarmac", "ppo", encoder="eda3", noise=0.2)
    return analyse(team, episodes=3)


def weights(page, kind):
    return page.locator(f"#{kind} g").evaluate_all("all => all.map(g => +g.dataset.weight)")


def test_the_attention_shown_is_that_of_the_pass_that_chose_the_action(opened, collectors):
    team, played = collectors.team, collectors.sample
    game = team.make_games(1)
    game.reset(0)
    for actions in played.actions[:9]:
        game.advance(actions[None])
    actor = team.make_actor(1)
    forward = actor.forward(actor.steps(game.observe(), game.alive(), None))
    with opened(collectors) as page:
        page.locator("#scrub").fill("9")
        page.get_by_role("button", name="agent_2").click()
        page.locator("#heads").get_by_role("button", name="3").click()
        expected = forward.attention[2][0, 3, 1:].numpy()
        assert weights(page, "standard") == pytest.approx(expected, abs=6e-4)
        values = page.locator("#actions .bar span:last-child").all_text_contents()
        assert np.float32(values) == pytest.approx(forward.preferences[2][0].numpy(), abs=6e-3)
        taken = game.action_names[played.actions[9, 2]]
        expect(page.locator("#actions .taken span").first).to_have_text(taken)


@pytest.mark.parametrize(("view", "cell", "token"), [("local", 19, 19), ("relative", 31, 1)])
def test_frame_observation_and_heatmaps_agree_on_a_cell(opened, make_team, view, cell, token):
    config = {"view": view, "map": LOPSIDED, "num_objects": 1, "max_cycles": 2}
    team = make_team(env_config=config)
    game = team.make_games(1)
    seed = next(
        s for s in range(20) if game.reset(s) is not None and game.object_cells() == [(2, 7)]
    )
    with opened(analyse(team, episodes=2, seed=seed)) as page:
        picture = base64.b64decode(page.locator("#frame").get_attribute("src").partition(",")[2])
        red, green, blue = np.array(Image.open(io.BytesIO(picture)), int).transpose(2, 0, 1)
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
        assert weights(page, "class_").count(weights(page, "class_")[token]) <= 2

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
    with opened(request.getfixturevalue(team)) as page:
        for key, part in [
            ("ArrowRight", "#board"),
            ("a", "#panels"),
            ("h", "#panels"),
            ("m", "#board"),
        ]:
            before = page.locator(part).screenshot()
            page.keyboard.press(key)
            assert page.locator(part).screenshot() != before, key
        expect(page.locator("#clock")).to_contain_text("step 2 of")
        assert page.locator("[aria-pressed=true]").all_text_contents()[1:] == ["0", "Class"]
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
    with opened(cameras) as page:
        expect(page.locator("#overlay .message")).to_have_count(0)  # nothing has been sent yet
        page.locator("#scrub").fill("5")
        expect(page.locator("#overlay .message")).to_have_count(3)
        expect(page.locator("#messages .message")).to_have_count(12)
        # The page keeps three decimals and shows two.
        heard = re.findall(r"camera_\d\s(\.\d+)", page.locator("#messages p").text_content())
        assert np.float32(heard) == pytest.approx(story.traces["listening"][5, 0, 0, 1:], abs=6e-3)
        rings = page.locator("#overlay [data-token]")
        drawn = rings.evaluate_all("all => all.map(c => [c.cx.baseVal.value, c.cy.baseVal.value])")
        assert len(in_sight) > 1 and np.array(drawn) == pytest.approx(places[in_sight], abs=0.1)


@pytest.mark.parametrize("team", ["collectors", "cameras"])
def test_the_layout_holds_on_a_narrow_window(opened, request, team):
    with opened(request.getfixturevalue(team), width=360) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        panels = page.locator(".panel")
        assert panels.evaluate_all("all => all.every(p => p.scrollWidth <= p.clientWidth)")
        edges = page.locator(".outcome").evaluate_all(
            "all => all.map(o => o.getBoundingClientRect().right)"
        )
        assert len(edges) >= 4 and max(edges) <= 360


def test_a_users_game_gets_occlusion_and_its_names_stay_text(opened, make_team):
    names = ["<img src=x onerror=alert(1)>", "</script><b>{{ 1 + 1 }}", r"=SUM(A1) $\frac{$"]
    found = analyse(make_signallers(make_team, names=names), episodes=4)
    with opened(found, title="</title><i>run") as page:
        assert page.title() == "</title><i>run, explained"
        assert page.locator("h1").text_content() == "</title><i>run"
        assert page.locator("#agents button").all_text_contents() == names
        assert set(page.locator("#listening tbody th").all_text_contents()) == set(names)
        expect(page.locator("b, h1 i, img[src=x]")).to_have_count(0)
        assert page.locator("#tokens thead th").all_text_contents() == ["", "Occlusion"]
        expect(page.locator("#board")).to_be_hidden()
        skipped = page.locator("#skipped dt").all_text_contents()
        assert skipped == [*found.skipped, "Pictures of the game"]


def test_a_name_is_not_read_as_mathematics_in_a_figure(collectors, tmp_path):
    situation = Situation.parse({"title": r"$\frac{$", "drawing": "@*\n..\n"})
    png, *_ = situation_figure([stage(collectors.team, situation)]).save(tmp_path / "case")
    assert Image.open(png).width > 1000


def test_a_long_episode_is_thinned_to_a_page_of_bounded_size(make_team, monkeypatch):
    found = analyse(make_team("CartPole-v1", {}, "relay", "ppo"), episodes=2)
    assert found.gates and set(found.usefulness.curves) == {"noise"}
    config = {"map": LOPSIDED, "num_objects": 1, "max_cycles": 450}
    monkeypatch.setattr(film, "MOST_BYTES", 100_000)
    data, _ = replay.replay(analyse(make_team(env_config=config, model="cnn"), episodes=2))
    assert data["steps"] == list(range(0, 450, 4))
    assert len(json.dumps(data["board"]["pictures"])) < 1.35 * film.MOST_BYTES


def test_a_forbidden_action_is_shown_as_such(opened, make_team):
    with opened(analyse(make_team("tests.odd_games:MaskInInfo"), episodes=2)) as page:
        expect(page.locator(".bar", has_text="illegal")).to_have_text(["action 2illegal"])
