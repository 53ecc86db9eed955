"""The rules, on small scenes whose outcome can be worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectgame import tracking_v0
from collectgame.episodes import EpisodeTally
from collectgame.settings import UsageError
from collectgame.tracking.world import WAREHOUSES

STILL = (0, 0)
seeds = st.integers(0, 2**32)


def scene(target, *, heading=0, view=90, transmittance=0, envs=1, scenario=(), **settings):
    """A camera at the origin, a rock of radius 50 at (300, 0), and a target bound for (925, 925).

    The camera sees 1000 far at 90°.
    """
    scenario = {
        "num_cargoes_per_target": 4,
        "camera": {"location": [[0, 0]], "min_viewing_angle": 22.5, "max_sight_range": 2000},
        "target": {"location": [[0, -500]], "step_size": 20},
        "obstacle": {"location": [[300, 0]], "radius": 50, "transmittance": transmittance},
    } | dict(scenario)
    defaults = {"scenario": scenario, "learners": "both", "actions": "continuous"}
    game = tracking_v0.batched_env(envs, **defaults | settings)
    game.reset(seed=0)
    state = game.snapshot()
    state["cameras"]["heading"], state["cameras"]["viewing_angle"] = heading, view
    state["targets"]["x"], state["targets"]["y"], state["targets"]["goal"] = *target, 0
    state["stock"][:], state["awaiting"][:] = 0, (1, 0, 0, 0)
    game.restore(state)
    return game


def play(game, camera=STILL, target=STILL):
    return game.advance(np.broadcast_to([camera, target], game.action_shape))


@pytest.mark.parametrize(
    ("target", "seen"),
    [
        ((600, 599), True),
        ((600, 601), False),
        ((800, 599), True),
        ((800, 601), False),
        ((250, 0), True),  # on the rock's near rim
        ((500, 84), False),  # The shadow's edge is at 500 tan(asin(50 / 300)) = 84.5.
        ((500, 85), True),
        ((-100, 0), False),
    ],
)
def test_a_camera_sees_its_sector_less_the_shadows(target, seen):
    assert play(scene(target)).measures["coverage_rate"][0, 0] == seen


@pytest.mark.parametrize("transmittance", [0, 0.3, 1])
def test_sight_passes_an_obstacle_at_the_transmittance(transmittance):
    outcome = play(scene((500, 0), transmittance=transmittance, envs=2000))
    assert outcome.measures["coverage_rate"].mean() == pytest.approx(transmittance, rel=0.1)


def test_a_camera_turns_and_zooms_within_its_limits():
    game = scene((0, -500), heading=178, view=23)
    play(game, camera=(1e300, -100))
    assert game.world.cameras[["heading", "viewing_angle"]].item() == (-177, 22.5)


@pytest.mark.parametrize(
    ("start", "move", "end"),
    [
        ((0, 500), (30, 40), (12, 516)),
        ((0, 500), (3e300, 4e300), (12, 516)),
        ((995, 0), (12, 16), (1000, 16)),
        ((240, 0), (20, 0), (250, 0)),  # head on
        ((250 + 1e-9, 0), (20, 0), (250, 0)),  # no bounce from a rounding error
        ((250, 30), (20, 0), (263.6, 34.8)),  # 10 to the rim, then 6 along (0.6, 0.8)
        ((0, 50), (0, -20), (0, 40)),  # cameras are solid
        ((290, 0), (20, 0), (270, 0)),  # inside, a move is reversed
    ],
)
def test_a_target_slides_round_what_is_solid(start, move, end):
    game = scene(start)
    play(game, target=move)
    assert game.positions()[0, 1] == pytest.approx(end)


@pytest.mark.parametrize(
    ("action", "turn_and_zoom", "move"),
    [(12, (0, 0), (0, 0)), (13, (2.5, 0), (5, 0)), (20, (-5, 2.5), (-(50**0.5), 50**0.5))],
)
def test_discrete_actions_form_a_grid(action, turn_and_zoom, move):
    heavy = {"high_capacity_target_split": 1}
    game = scene((0, -500), actions="discrete", scenario=heavy)
    game.advance([[action, action]])
    camera = game.world.cameras[0, 0]
    assert (camera["heading"], camera["viewing_angle"] - 90) == turn_and_zoom
    assert game.positions()[0, 1] - (0, -500) == pytest.approx(move)


@pytest.mark.parametrize(("kind", "expected"), [("dense", [-1, -1, 196]), ("sparse", [0, 0, 194])])
def test_being_tracked_costs_bounty_and_the_last_delivery_ends_the_game(kind, expected):
    game = scene((850, 800), heading=45, view=30, scenario={"reward_type": kind})
    outcomes = [play(game, target=(0, 20)) for _ in range(3)]
    assert [o.rewards[0].tolist() for o in outcomes] == [[-pay, pay] for pay in expected]
    assert [o.terminated.all() for o in outcomes] == [False, False, True]
    assert not outcomes[-1].truncated.any()
    assert outcomes[-1].measures["mean_transport_rate"][0, 0] == 194 / 200
    assert outcomes[-1].measures["normalized_reward"][0, 1] == expected[-1] / (200 * 4)


def test_a_spent_bounty_costs_nothing_more():
    game = scene((100, 0), frame_skip=10, scenario={"bounty_factor": 0.03})
    outcome = play(game)
    assert outcome.rewards.tolist() == [[3, -3]]
    assert outcome.measures["real_coverage_rate"][0, 0] == pytest.approx(0.2)


def test_a_target_reloads_what_fits_for_a_destination_not_weighted_by_stock():
    game = scene((925, 925), envs=1000, scenario={"high_capacity_target_split": 1})
    game.world.stock[:, 0] = 0, 1, 0, 9
    play(game)
    targets = game.world.targets[:, 0]
    assert set(targets[["goal", "load", "freight"]].tolist()) == {(1, 1, 100), (3, 2, 200)}
    assert (targets["goal"] == 1).mean() == pytest.approx(0.5, abs=0.05)


def test_coverage_is_exact_under_frame_skip_and_a_short_last_decision():
    # The target walks out of range after 6 of the episode's 7 frames.
    limit = {"max_episode_steps": 6}
    game = scene((0, 870), heading=90, view=91, frame_skip=5, reward="coverage", scenario=limit)
    tally, first, last = EpisodeTally(game), *(play(game, target=(0, 20)) for _ in range(2))
    assert (first.rewards.tolist(), last.rewards.tolist()) == ([[1, -1]], [[0.5, -0.5]])
    assert last.truncated.all() and not last.terminated.any()
    tally.add(game, first)
    figures = tally.add(game, last)
    assert figures["coverage_rate"] == pytest.approx([6 / 7])
    assert (figures["episode_return"], figures["frames"], figures["episode_len"]) == (6, 7, 2)


@given(seeds, st.integers(2, 7))
def test_a_skipped_frame_is_a_repeated_action(seed, skip):
    slow, fast = (tracking_v0.batched_env(3, frame_skip=frames) for frames in (1, skip))
    slow.reset(seed), fast.reset(seed)
    for actions in np.random.default_rng(seed).integers(25, size=(5, 3, 4)):
        rewards = sum(slow.advance(actions).rewards for _ in range(skip))
        assert np.array_equal(fast.advance(actions).rewards, rewards)
    assert np.array_equal(fast.observe(), slow.observe())


@given(seeds, st.sampled_from(list(tracking_v0.PRESETS)))
def test_cargo_is_conserved_and_everything_is_placed_apart(seed, preset):
    game = tracking_v0.batched_env(4, scenario=preset, frame_skip=60)
    game.reset(seed)
    world = game.world
    for env in range(4):
        bodies = [*world.cameras[env], *world.obstacles[env]]
        discs = np.reshape([(b["x"], b["y"], b["radius"]) for b in bodies if b["radius"]], (-1, 3))
        gaps = np.linalg.norm(discs[:, None, :2] - discs[:, :2], axis=-1)
        gaps -= discs[:, None, 2] + discs[:, 2]
        assert (gaps[np.triu_indices(len(discs), 1)] >= 20).all()
        assert (np.abs(discs[:, :2]) + discs[:, 2:] <= 1000).all()
        assert (np.linalg.norm(discs[:, None, :2] - WAREHOUSES, axis=-1) > discs[:, 2:]).all()
    assert ((world.targets["capacity"] == 2).sum(axis=1) == world.targets.shape[1] // 2).all()
    assert ((world.targets["load"] > 0) == (preset != "Navigation")).all()
    cargo = world.awaiting.sum(axis=1)
    assert (cargo % game.scenario.cargo == 0).all()
    for _ in range(15):
        game.advance_scripted("greedy")
        carried = (world.targets["goal"][..., None] == range(4)) * world.targets["load"][..., None]
        assert np.array_equal(world.stock.sum(axis=1) + carried.sum(axis=1), world.awaiting)
        assert np.array_equal(world.awaiting.sum(axis=1) + world.progress["delivered"], cargo)
    assert world.progress["delivered"].all()


def test_a_lone_target_gets_extra_cargo_when_a_warehouse_would_have_none():
    game = tracking_v0.batched_env(4000, scenario="1v1-0")
    game.reset(seed=0)
    all_four_stocked = 1 - 4 * 0.75**8 + 6 * 0.5**8 - 4 * 0.25**8
    assert (game.world.awaiting.sum(axis=1) == 8).mean() == pytest.approx(all_four_stocked, 0.04)


def test_games_of_one_process_collide_with_their_own_obstacles():
    game = scene((240, 0))
    scene((240, 0), scenario={"obstacle": {}})
    play(game, target=(20, 0))
    assert game.positions()[0, 1] == pytest.approx((250, 0))


def test_greedy_cameras_beat_random_ones_on_the_same_episodes():
    greedy, random = (tracking_v0.yardstick(p, 20, scenario="4v2-9") for p in ("greedy", "random"))
    assert np.array_equal(greedy["frames"], random["frames"])
    assert (greedy["episode_return"] > random["episode_return"]).all()
    assert greedy["coverage_rate"].mean() > 0.8 > 0.35 > random["coverage_rate"].mean()


def test_greedy_targets_deliver_everything_and_random_ones_do_not():
    settings = {"scenario": "2v4-0", "learners": "targets", "max_cycles": 2500}
    greedy, random = (tracking_v0.yardstick(p, 10, **settings) for p in ("greedy", "random"))
    assert (greedy["delivered"] == 32).all() and (greedy["episode_return"] > 0).all()
    assert (random["delivered"] < 16).all() and (random["frames"] == 2500).all()


def test_a_greedy_camera_turns_to_a_target_that_only_its_teammate_sees():
    cameras = {"location": [[0, 0], [0, 600]], "min_viewing_angle": 30, "max_sight_range": 1500}
    scenario = {"camera": cameras, "shuffle_entities": False, "obstacle": {}}
    game = scene(
        (500, 0), view=30, envs=50, learners="cameras", opponent="random", scenario=scenario
    )
    game.world.cameras["heading"][:, 1] = 90
    game.world.progress["frames"] = 1  # past the introductions
    game.advance_scripted("greedy")
    assert not game.world.sees[:, 1].any()
    assert (game.world.cameras["heading"][:, 1] == 85).all()
    assert (game.world.sightings[:, 1, 0]["x"] == 500).all()


def test_a_scene_can_be_read_as_text():
    assert scene((100, 0)).text().splitlines() == [
        "frame 0, tracked 1 of 1, delivered 0 of 1",
        "camera_0 at (0, 0) faces 0°, is 90° wide and sees target_0",
        "target_0 at (100, 0) carries 1 to warehouse 0",
    ]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_action_is_refused_before_anything_moves(bad):
    game = scene((0, -500))
    with pytest.raises(UsageError, match=r"target_0 is not allowed\. Use finite numbers"):
        play(game, camera=(5, 0), target=(bad, 0))
    assert game.world.cameras["heading"] == 0
