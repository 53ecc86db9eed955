"""Presets, users' scenario files, and mistakes in settings."""

import json

import numpy as np
import pytest

from collectgame import tracking_v0
from collectgame.settings import UsageError

FILE = """\
name: Café yard
max_episode_steps: 1e3
num_cargoes_per_target: 4
shuffle_entities: False
camera:
  location_random_range:
    - [ +400, +500, -500, -400 ]
  location: [[0, 1000]]
target:
  location_random_range: [&middle [-200, 200, -200, 200], *middle, *middle]
obstacle:
  location: [[-500, 0]]
  radius: 80
"""
BARE = {"num_cargoes_per_target": 4, "target": {"location": [[0, 0]]}}


@pytest.mark.parametrize("name", tracking_v0.PRESETS)
def test_a_preset_holds_what_its_name_says(name):
    game = tracking_v0.batched_env(1, scenario=name)
    counts = "{camera}v{target}-{obstacle}".format(**game.scenario.counts)
    assert counts == name.replace("Navigation", "0v8-32")
    assert game.settings["scenario"] == name


def test_a_file_is_played_as_written_with_mates_defaults(tmp_path):
    path = tmp_path / "yard.yaml"
    path.write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    game = tracking_v0.batched_env(20, scenario=path)
    game.reset(seed=0)
    positions = game.positions()
    assert (positions[:, 0] == (0, 1000 - 1.2 * 40)).all()
    assert (np.abs(positions[:, 1] - (450, -450)) <= 50).all()
    assert (game.world.targets["capacity"] == (2, 1, 1)).all()
    assert set(game.world.obstacles[:, 0].tolist()) == {(-500, 0, 80)}
    assert game.rules == (90, 500, 5, 2.5, 10, 500, 0, 200, 200, 1000)


def test_settings_build_the_game_again_once_its_file_is_gone(tmp_path):
    path = tmp_path / "yard.json"
    path.write_text(json.dumps(tracking_v0.PRESETS["4v2-9"], indent="\t"))
    game = tracking_v0.batched_env(2, scenario=str(path))
    path.unlink()
    again = tracking_v0.batched_env(2, **json.loads(json.dumps(game.settings)))
    preset = tracking_v0.batched_env(2, scenario="4v2-9")
    assert again.settings == game.settings
    assert np.array_equal(again.reset(seed=1), preset.reset(seed=1))


def test_a_mistake_in_a_file_names_the_file_and_the_key(tmp_path):
    path = tmp_path / "yard.yaml"
    path.write_text(FILE.replace("radius", "raduis"), encoding="utf-8")
    with pytest.raises(UsageError, match=r"yard\.yaml: obstacle: .*Did you mean 'radius'"):
        tracking_v0.parallel_env(scenario=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": {}}, "there is no target"),
        ({"num_cargoes_per_target": 3}, "greater than or equal to 4"),
        ({"target": {"location": [[0, 1500]]}}, "off the terrain"),
        ({"target": {"location": [[0, float("nan")]]}}, "nan is not allowed"),
        ({"target": {"location": [[0, 0]] * 257}}, "at most 256"),
        ({"target": {"location_random_range": [[0, -5, 5, 0]]}}, "x-low, x-high"),
        ({"obstacle": {"location": [[300, 0]]}}, "exactly one of `radius`"),
        ({"obstacle": {"location": [[0, 0]], "radius": 50}}, "no room for the target at x 0"),
        ({"obstacle": {"location": [[900, 900]], "radius": 50}}, "no room for the obstacle"),
        ({"camera": {"location": [[300, 0], [310, 0]]}}, "no room for the camera"),
    ],
)
def test_a_scenario_that_cannot_be_built_is_refused(change, message):
    with pytest.raises(UsageError, match=message):
        tracking_v0.parallel_env(scenario=BARE | change)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scenario": "MATE-4v2-9"}, "Did you mean '4v2-9'"),
        ({"scenario": "missing.yaml"}, "missing.yaml cannot be read"),
        ({"scenario": 42}, "a preset's name, a path or a mapping"),
        ({"scenario": "Navigation", "learners": "cameras"}, "there is no camera"),
        ({"frameskip": 5}, "Did you mean 'frame_skip'"),
        ({"observation": "centered"}, "'centred'"),
        ({"levels": 4}, "odd"),
        ({"levels": 3, "actions": "continuous"}, "no effect"),
        ({"opponent": "random", "learners": "both"}, "no effect"),
        ({"scenario": "Navigation", "reward": "coverage"}, "always 0"),
    ],
)
def test_a_mistaken_setting_names_the_remedy(settings, message):
    with pytest.raises(UsageError, match=message):
        tracking_v0.parallel_env(**settings)


def test_a_name_may_be_in_any_letter_case():
    def settings(**given):
        return tracking_v0.batched_env(1, **given).settings

    assert (
        settings(scenario=BARE | {"reward_type": "SPARSE"})["scenario"]["reward_type"] == "sparse"
    )
    assert settings(scenario="4V2-9", learners="Both") == settings(
        scenario="4v2-9", learners="both"
    )


def test_mistakes_in_the_scenario_and_beside_it_are_reported_together():
    with pytest.raises(UsageError) as refusal:
        tracking_v0.parallel_env(scenario=BARE | {"nam": 1, "bounty_factor": -1}, levels=4, opp=1)
    places = [line.partition(": ")[0][:20] for line in str(refusal.value).splitlines()]
    assert places == ["unknown setting 'opp", "scenario", "scenario.bounty_fact", "levels"]
