"""What a message says and who acts on it, in teams that were wired to say and do known things."""

import json

import numpy as np
import pytest

from collectgame import Entity, Layout
from collectgame.settings import UsageError
from rllib_models.explain import budgets
from rllib_models.explain import content as content_module
from rllib_models.explain.analysis import analyse
from rllib_models.explain.content import content
from rllib_models.explain.intervals import Interval, interval
from rllib_models.explain.readout import fitted_r2, held_out_r2
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.topics import Topic
from rllib_models.explain.variables import variables
from rllib_models.report.page import write_page
from tests.explain.errands import GOAL, WIND_Y, make_messengers
from tests.explain.signalling import make_bilinguals, make_signallers


def topics_of(found, sender="speaker"):
    return {topic.label: topic for topic in found.topics[sender]}


def carried(found, sender="speaker"):
    return {name for name, topic in topics_of(found, sender).items() if topic.carried}


@pytest.mark.parametrize(
    ("planted", "names", "entry"),
    [(GOAL, {"goal", "address (state)"}, "goal"), (WIND_Y, {"wind"}, "north")],
)
def test_content_finds_the_planted_variable_and_no_other(make_team, planted, names, entry):
    found = content(make_messengers(make_team, [planted], [planted]), 40)
    topics = topics_of(found)
    assert set(topics) == {"goal", "wind", "lamp", "address (state)", "weather (state)"}
    assert carried(found) == names and found.topics["speaker"][0].entry == entry
    for name in set(topics) - names - {"lamp"}:
        assert topics[name].content.high < 0.1 and topics[name].finding == "not carried"
    assert not carried(found, "listener") and not carried(found, "deaf")
    # An untrained Wire says everything that it sees, and nothing else.
    assert topics["goal"].untrained.low > 0.9 and topics["wind"].untrained.low > 0.9
    assert topics["weather (state)"].untrained.high < 0.1


@pytest.mark.parametrize("head", ["ppo", "dqn"])
def test_use_tells_a_listener_from_a_deaf_receiver_of_the_same_message(make_team, head):
    found = content(make_messengers(make_team, [GOAL, WIND_Y], head=head), 40)
    goal, wind = (topics_of(found)[name] for name in ("goal", "wind"))
    assert goal.use["listener"].estimate > 0.99 and goal.use["deaf"] == (0, 0, 0)
    assert wind.use == {"listener": (0, 0, 0), "deaf": (0, 0, 0)}
    assert found.verdict.headline == "speaker's message carries the goal, and listener acts on it"
    assert "Carried but unused: the wind." in found.verdict.reason


def test_what_nobody_reads_is_carried_and_unused(make_team):
    found = content(make_messengers(make_team, heeds=[]), 30)
    assert found.verdict[:2] == ("mixed", "speaker's message carries the goal, unused")
    few = content(make_messengers(make_team, heeds=[]), 20).verdict
    assert few.tone == "unknown" and few.headline.endswith("no use was seen in 20 whole episodes")


@pytest.mark.parametrize("late", [{"lit_from": 110}, {"lit_from": 119}, {"shown_from": 110}])
def test_what_is_needed_late_is_found_or_else_the_window_is_named(make_team, monkeypatch, late):
    team = make_messengers(make_team, steps=120, **late)
    found = content(team, senders=["speaker"])
    assert found.cut is None and topics_of(found)["goal"].users == ["listener"]
    assert found.verdict.headline.endswith("at times") == (late.get("lit_from") == 119)

    monkeypatch.setattr(budgets, "LONGEST_PAIRED", 100)
    found = content(team, senders=["speaker"])
    assert found.verdict.tone == "unknown" and "the first 100 steps" in " ".join(found.verdict)
    assert topics_of(found)["goal"].finding.count("in the first 100 steps")


@pytest.mark.parametrize(
    ("route", "headline"),
    [
        ("observation", "raw observation carries entry 0, and listener acts on it"),
        ("hidden", "message carries entry 0, and listener acts on it through the hidden message"),
        ("both", "acts on it through both the hidden message and the raw observation"),
    ],
)
def test_use_is_credited_to_the_route_that_it_takes(make_team, route, headline):
    team = make_bilinguals(make_team, route, names=["speaker", "listener"])
    found = content(team, 20)
    sign = found.summary()["senders"]["speaker"]["variables"][0]
    assert topics_of(found)["entry 0"].carried and sign["route"] == route
    assert found.verdict.headline.endswith(headline)
    for name, use in sign["routes"].items():
        assert (use.change["listener"].estimate > 1e-6) == (route in (name, "both"))


def test_what_could_not_be_changed_is_not_called_unused(make_team, monkeypatch):
    team = make_messengers(make_team, heeds=[])
    topics = topics_of(content(team, 20))
    assert topics["lamp"].finding == "never varies: not tested" and not topics["lamp"].use
    assert topics["address (state)"].finding == "carried, use not tested"
    unheard = content(team.under({"channel": {"dropout": 1}}), 20)
    assert unheard.verdict.headline.endswith("but its use is not tested")
    monkeypatch.setattr(content_module, "use_budget", lambda *sizes: (30, 1))
    topics = topics_of(content(team, 30))
    assert topics["goal"].unused and not topics["wind"].use


def test_a_late_message_is_set_beside_the_observation_that_it_was_made_from(make_team):
    goal = topics_of(content(make_messengers(make_team, delay=2, goal="changing"), 20))["goal"]
    assert goal.content.low > 0.99 and goal.users == ["listener"]


def test_what_is_seen_once_and_remembered_is_found_to_be_used(make_team):
    found = content(make_messengers(make_team, goal="glimpsed"), 40)
    assert topics_of(found)["goal"].use["listener"].estimate > 0.99
    assert carried(found) == {"address (state)"}


def test_what_travels_in_the_raw_observation_is_used_though_the_message_is_empty(make_team):
    found = content(make_signallers(make_team), 20)
    sign = topics_of(found)["entry 0"]
    assert (
        sign.finding == "acted on through the raw observation"
        and sign.content.estimate == pytest.approx(0)
    )
    assert "raw observation" in found.verdict.headline and not sign.carried
    assert found.verdicts["listener"].headline == "listener's message is not tested"


def test_no_message_crosses_sides_and_senders_can_be_named(make_team):
    team = make_messengers(make_team, rival=True)
    found = content(team, 10)
    assert set(found.topics) == {"speaker", "listener"}
    assert set(topics_of(found)["goal"].use) == {"listener"}
    assert content(team, 10, senders=["lis*"]).left_out == ("speaker",)
    with pytest.raises(NotApplicable, match="no messages"):
        content(make_team("CartPole-v1", {}, "relay", "ppo"))


def test_a_probe_earns_nothing_by_recognising_an_episode():
    rng, episode = np.random.default_rng(0), np.arange(30).repeat(20)
    marks, unrelated = rng.normal(size=(30, 40))[episode], rng.normal(size=(30, 1))[episode]
    assert held_out_r2(marks, unrelated, episode).mean() < 0.1


def test_a_wide_message_seen_in_few_episodes_is_not_said_to_lack_what_it_carries():
    rng, episode, estimates = np.random.default_rng(0), np.arange(100).repeat(3), []
    for _ in range(10):
        goal, message = rng.normal(size=(100, 1))[episode], rng.normal(size=(100, 48))[episode]
        message[:, :1] += goal  # The true R² is 0.5.
        r2, ceiling = interval(held_out_r2(message, goal, episode)[:, 0]), fitted_r2(message, goal)
        assert not Topic("goal", "observation", "goal", r2, r2, r2, ceiling[0], None).absent
        estimates.append(r2.estimate)
    assert np.mean(estimates) > 0.1
    below = Interval(-0.4, -0.6, -0.2)
    assert Topic("goal", "state", "goal", below, below, below, 0.1, None).finding == "undecided"


def test_a_probes_standard_error_is_the_spread_of_its_r2_from_sample_to_sample():
    rng, episode = np.random.default_rng(0), np.arange(60).repeat(5)
    draws = rng.normal(size=(200, 2, 60, 1))[:, :, episode]
    found = np.array([held_out_r2(signal, signal + noise, episode) for signal, noise in draws])
    estimates, errors = found.mean(1), found.std(1, ddof=1) / np.sqrt(60)
    assert estimates.mean() == pytest.approx(0.5, abs=0.04)
    assert errors.mean() == pytest.approx(estimates.std(), rel=0.2)


def test_variables_take_the_names_that_the_game_gives():
    def named(shape, **layout):
        return {v.name: v.entries for v in variables(shape, Layout(**layout))}

    assert named((3,), entries=("a.x", "b", "a.y")) == {"a": ("a.x", "a.y"), "b": ("b",)}
    box = Entity(name="box", kind="box", start=1, stop=3)
    assert named((3,), entities=[box]) == {"entry 0": ("entry 0",), "box": ("box.0", "box.1")}
    assert len(named((1000,))) == 64
    with pytest.raises(UsageError, match="names 1 entries"):
        named((3,), entries=("a",))

    grid = np.zeros((3, 5, 2))
    grid[0, 4, 1] = grid[1, 3, 1] = 1
    _, food = variables(grid.shape, Layout(channels=("walls", "food")))
    values = dict(zip(food.entries, food.values(grid.ravel()), strict=True))
    assert values == {"food.count": 2, "food.row": -1, "food.column": 3}


def test_both_of_our_games_name_their_state(make_team):
    cameras = make_team("tracking_v0", {"scenario": "2v2-0", "max_cycles": 6}, "tarmac", "ppo")
    assert {"self", "target_1", "target_1 (state)"} <= set(
        topics_of(content(cameras, 4), "camera_0")
    )
    collectors = make_team("collect_v0", {"view": "local", "max_cycles": 4}, "tarmac", "ppo")
    found = content(collectors, 4, senders=["agent_0"])
    assert {"objects", "objects (state)"} <= set(topics_of(found, "agent_0"))


def test_the_scores_are_plain_json_under_content_and_importance(make_team):
    scores = json.loads(
        json.dumps(analyse(make_messengers(make_team), episodes=30).summary(), allow_nan=False)
    )
    goal = scores["content"]["senders"]["speaker"]["variables"][0]
    assert goal["name"] == "goal" and goal["use"]["listener"]["low"] > 0.9
    assert scores["importance"]["agents"]["deaf"]["finding"] == "idle"


def test_the_page_and_the_printout_give_the_verdicts_and_keep_names_as_text(
    make_team, rllib, tmp_path
):
    team = make_signallers(make_team, names=["<i>sayer", "listener", "idler"])
    scores = analyse(team, episodes=30)
    write_page(scores, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert (
        "&lt;i&gt;sayer&#39;s raw observation carries entry 0, and" in page
        and "<i>sayer" not in page
    )
    assert "idler is idle" in page and "Reliance on the hidden message" in page
    assert all(f'<section id="{name}">' in page for name in scores.verdicts)

    status, out, _ = rllib("explain", team.path, "--import", *team.imports, "--episodes", 20)
    assert status == 0 and "sayer's message" in out and "hidden message  " in out


def test_a_channel_without_a_gate_has_a_section_for_every_verdict(make_team, tmp_path):
    scores = analyse(make_messengers(make_team), episodes=4)
    write_page(scores, tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "listening" in scores.verdicts and not scores.gates
    assert all(f'<section id="{name}">' in page for name in scores.verdicts)
