"""The forms in which other people's games come, and what is made of each."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple, flatten
from hypothesis import given
from hypothesis import strategies as st
from mpe2 import simple_spread_v4

from collectgame import GameWrapper, Outcome
from collectgame.adapters.from_vector import VectorGame
from collectgame.adapters.spaces import Spaces, SpaceWarning
from collectgame.episodes import EpisodeTally
from collectgame.forms import Forms
from collectgame.opponents import guess_sides
from collectgame.random_play import random_play
from collectgame.registry import make_games
from collectgame.settings import UsageError
from collectgame.sides import resolve
from collectgame.spread import Spread
from collectgame.yaml_file import read_yaml
from tests import odd_games

FORAGING = "lbforaging:Foraging-8x8-2p-2f-coop-v3"
DISCRETE = st.one_of(
    st.builds(Discrete, st.integers(1, 4), start=st.integers(-2, 2)),
    st.builds(MultiDiscrete, st.sampled_from([[2, 3], [[2], [4]]])),
    st.builds(MultiBinary, st.sampled_from([3, [2, 2]])),
)


def nested(leaves):
    def holders(inner):
        named = st.dictionaries(st.sampled_from("xyz"), inner, min_size=1)
        return st.lists(inner, min_size=1, max_size=3).map(Tuple) | named.map(Dict)

    return st.recursive(leaves, holders, max_leaves=5)


def odd(name, count=1, **settings):
    game = make_games(f"tests.odd_games:{name}", settings, count)
    game.reset(0)
    return game


def episodes(game, steps):
    """The figures of random play."""
    rng, tally, found = np.random.default_rng(0), EpisodeTally(game), []
    for _ in range(steps):
        outcome = game.advance(game.action_format.random(rng, game.legal()))
        if figures := tally.add(game, outcome):
            found.append(figures)
            game.restart(outcome.finished)
    return {name: np.concatenate([own[name] for own in found]) for name in found[0]}


@given(nested(DISCRETE | st.just(Box(-3, 3, (2, 1)))))
def test_any_observation_is_flattened_as_gymnasium_does(space):
    space.seed(0)
    seen, spaces = space.sample(), Spaces("", {"a": space}, {"a": Discrete(2)})
    forms = Forms.parse(spaces.forms["a"].model_dump(mode="json"))
    assert np.array_equal(forms.encode(seen).ravel(), flatten(space, seen))
    box = spaces.observations["a"]
    assert box.contains(forms.encode(seen).astype(box.dtype))


@given(nested(DISCRETE), st.integers(0, 99))
def test_any_discrete_action_is_a_member_of_its_space(space, seed):
    forms = Forms.of(Discrete(2), space)
    chosen = np.random.default_rng(seed).integers(forms.counts)
    assert space.contains(forms.decode(chosen))


@pytest.mark.parametrize("n", [2, 3, 5])
def test_spread_steps_as_mpe2_does(n):
    theirs, ours, rng = simple_spread_v4.parallel_env(N=n), Spread(1, n), np.random.default_rng(0)
    collisions = 0
    for seed in range(12):
        theirs.reset(seed=seed)
        ours.reset(seed)
        world = theirs.unwrapped.world
        for points, things in ((ours.places, world.agents), (ours.landmarks, world.landmarks)):
            points[0] = [complex(*thing.state.p_pos) for thing in things]
        while theirs.agents:
            actions = rng.integers(5, size=n)
            seen, paid, _, cut, _ = theirs.step(dict(zip(ours.agents, actions, strict=True)))
            outcome = ours.advance(actions[None])
            np.testing.assert_allclose(ours.observe()[0], list(seen.values()), atol=1e-5)
            np.testing.assert_allclose(outcome.rewards[0], list(paid.values()), atol=1e-5)
            assert outcome.truncated[0].tolist() == list(cut.values())
            collisions += (np.sort(abs(ours.places.T - ours.places))[:, 1] < 0.3).sum()
    assert collisions


@pytest.mark.parametrize(
    ("name", "acting"),
    [
        ("Respawning", [1, 1, 0, 0, 1, 1, 1, 1]),
        ("Resting", [1, 1, 0, 0, 1, 1, 1, 1]),
        ("Late", [0, 0, 0, 1, 1, 1, 1, 1]),
        ("Lingering", [1] * 8),
    ],
)
def test_whoever_is_listed_acts_until_the_episode_ends(name, acting):
    game = odd(name)
    for step, acts in enumerate(acting, 1):
        assert game.alive().tolist() == [[True, acts]]
        assert game.advance([[0, 0]]).finished == (step == 8)


def test_a_truncation_without_a_last_observation_keeps_the_one_before():
    game = odd("Vanishing")
    for _ in range(8):
        before, outcome = game.observe(), game.advance([[0, 0]])
    assert outcome.truncated.all() and before.any() and np.array_equal(game.observe(), before)


def test_numeric_infos_give_their_last_value_and_their_sum():
    figures = episodes(odd("Solo", 3), 40)
    lengths = figures["episode_len"]
    assert np.array_equal(figures["depth"], lengths) and np.ptp(lengths)
    assert np.array_equal(figures["depth_sum"], lengths * (lengths + 1) / 2)
    figures = episodes(odd("MaskInInfo"), 8)
    assert figures["success"] == 1 and not figures.keys() & {"note", "action_mask"}


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_gives_true_episodes_in_each_of_its_modes(mode):
    game, rng = odd("vector", 4, mode=mode), np.random.default_rng(0)
    figures = episodes(game, 60)
    assert np.array_equal(figures["depth"], figures["episode_len"])
    assert np.array_equal(figures["episode_return"], np.minimum(figures["episode_len"] - 1, 8))
    game.reset(1)
    for _ in range(20):
        steps, alive = game.observe()[:, 0, 2], game.alive()[:, 0]
        outcome = game.advance(game.action_format.random(rng, game.legal()))
        assert np.array_equal(game.observe()[:, 0, 2], np.where(alive, steps + 1, 0))
        if outcome.finished.any():
            game.restart(outcome.finished)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
def test_a_vector_env_is_cut_at_max_cycles_and_starts_anew(mode):
    game = odd("vector", 4, mode=mode)
    game.max_cycles = 2
    figures = episodes(game, 60)
    assert set(figures["episode_len"]) == {1, 2} and 2 in figures["episode_return"]
    assert np.array_equal(figures["depth"], figures["episode_len"])


def test_a_vector_env_that_can_only_reset_all_at_once_refuses_to_reset_some():
    game = VectorGame(gymnasium.make_vec("CartPole-v1", 2, "vector_entry_point"), "poles", {})
    game.reset(0)
    game.max_cycles = 3
    assert episodes(game, 6)["episode_len"].tolist() == [3] * 4
    with pytest.raises(UsageError, match="Leave max_cycles unset"):
        game.restart(np.array([True, False]))


def test_the_names_given_to_speaker_listener_fit_its_world():
    game = make_games("mpe2.simple_speaker_listener_v4:parallel_env", {}, 1)
    game.reset(0)
    world, layout = game.envs[0].unwrapped.world, game.layout("listener_0")
    game.advance([[2, layout.actions.index("up")]])
    seen = dict(zip(layout.entries, game.observe()[0, 1], strict=True))
    state = dict(zip(layout.state.entries, game.state()[0], strict=True))
    offset = world.landmarks[1].state.p_pos - world.agents[1].state.p_pos
    assert seen["velocity.y"] > seen["velocity.x"] == 0 and seen["speech.2"] == 1
    assert seen["landmark_1.y"] == state["listener_0's landmark_1.y"] == pytest.approx(offset[1])
    assert state["speaker_0's goal.blue"] == pytest.approx(world.agents[0].goal_b.color[2])


def test_foraging_has_an_agent_for_each_player_and_plays_as_it_does_alone():
    game, alone = make_games(FORAGING, {}, 1), make_games(FORAGING, {}, 1).envs[0].env
    assert game.agents == ("agent_0", "agent_1")
    game.reset(0)
    alone.reset(seed=int(game.envs[0].env.np_random_seed))
    for actions in np.random.default_rng(0).integers(6, size=(50, 2)):
        seen, paid, over, _, _ = alone.step(tuple(actions))
        outcome = game.advance(actions[None])
        assert np.array_equal(game.observe()[0], seen) and outcome.rewards.tolist() == [paid]
        assert outcome.finished == over
    assert over


def test_a_users_batch_is_copied_cut_short_and_measured():
    game = odd("Batch", 3)
    kept = (first := game.observe()).copy()
    figures = episodes(game, 16)
    assert np.array_equal(first, kept) and first.dtype == np.float32
    assert figures["episode_len"].tolist() == [8] * 6
    assert np.array_equal(figures["hits"], figures["episode_return"])


def test_an_agent_of_a_users_batch_stays_ended_until_all_have():
    class Staggered(odd_games.Batch):
        def play(self, actions):
            return Outcome(0, terminated=actions == 1, measures={"hits": 0})

    game = Staggered(1)
    game.reset(0)
    assert not game.advance([[1, 0]]).finished and game.alive().tolist() == [[False, True]]
    assert game.advance([[0, 1]]).finished


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Overflowing", {}, r"observation of a in \S+ holds 2 at \[1\].* from 0 to 1"),
        ("TwoRewards", {}, r"reward of a in \S+ is \[1, 2\]"),
        ("Batch", {"fault": "observe"}, r"`observe` of \S+ gave shape \(3, 1\).*\(3, 2, 1\)"),
        ("Batch", {"fault": "play"}, r"rewards of shape \(2, 3\)"),
        ("Batch", {"fault": "legal"}, "a of .* its action_mask allows nothing"),
        ("Batch", {"num_envs": 3}, "Leave num_envs out of env_config"),
    ],
)
def test_a_game_that_breaks_its_own_word_is_refused_by_name(name, settings, message):
    with pytest.raises(UsageError, match=message):
        episodes(odd(name, 3, **settings), 8)


def test_reals_beyond_their_bounds_are_pointed_out_and_kept(monkeypatch):
    monkeypatch.setattr(odd_games.Huge, "observed", Box(-1, 1, (2,)))
    with pytest.warns(SpaceWarning, match="observation of a .* holds 50[01]0"):
        assert odd("Huge").observe()[0, 0, 0] >= 5000


@pytest.mark.parametrize(
    ("env", "line"),
    [
        ("mpe2.simple_spread_v4:parallel_env", None),
        ("mpe2.simple_speaker_listener_v4:parallel_env", None),
        ("mpe2.simple_reference_v3:parallel_env", None),
        ("pettingzoo.sisl.pursuit_v6:parallel_env", None),
        (FORAGING, None),
        ("tests.odd_games:Echo", None),
        ("mpe2.simple_adversary_v3:parallel_env", "{adversary: [adversary_0], agent: [agent_*]}"),
        ("mpe2.simple_tag_v4:parallel_env", "{adversary: [adversary_*], agent: [agent_0]}"),
        ("tests.odd_games:Pennies", "{player_0: [player_0], player_1: [player_1]}"),
        ("pettingzoo.classic.tictactoe_v3:env", "{player_1: [player_1], player_2: [player_2]}"),
    ],
)
def test_opponents_are_noticed_and_teams_left_alone(env, line, tmp_path):
    guess = guess_sides(play := random_play(env, {}))
    assert (guess and guess.line()) == (line and f"sides: {line}")
    if guess:
        (tmp_path / "line.yaml").write_text(guess.line())
        assert resolve(read_yaml(tmp_path / "line.yaml")["sides"], play.agents) == guess.sides


@pytest.mark.parametrize(
    ("agents", "sides"),
    [
        (("red_0", "red_1", "blue_0", "blue_1"), ["red", "blue"]),
        (("cat_0", "cat_1", "dog_0", "dog_1"), ["cat", "dog"]),
        (("team_0_unit_0", "team_0_unit_1", "team_1_unit_0"), ["team_0", "team_1"]),
        (("player_0", "player_1"), ["player_0", "player_1"]),
    ],
)
def test_names_raise_the_question_where_no_reward_was_seen(agents, sides):
    nothing = np.zeros((10, len(agents)))
    play = random_play("tests.odd_games:Echo", {})
    guess = guess_sides(play._replace(agents=agents, rewards=nothing, returns=nothing))
    assert list(guess.sides) == sides


@pytest.mark.parametrize(
    ("rewards", "likely"),
    [
        ([[0, -0.001], [-0.001, 0], [1, -1], [0, 0]], True),
        ([[1, 0], [0, 1], [1, 0], [0, 1]], False),  # They may be sharing out chores.
        ([[1, 0], *[[0, 0]] * 20, [0, 1]], False),
    ],
)
def test_players_who_are_paid_apart_are_never_taken_for_a_team(rewards, likely):
    play = random_play("tests.odd_games:Echo", {})._replace(agents=("player_0", "player_1"))
    guess = guess_sides(play._replace(rewards=np.array(rewards), returns=np.zeros((0, 2))))
    assert (len(guess.sides), guess.likely) == (2, likely)


@pytest.mark.parametrize(
    "given", [{"x": ["a*"], "y": {"b"}}, {"x": "a", "y": "b"}, {"a": "x", "b": "y"}]
)
def test_a_games_own_sides_count_however_they_are_written(given, monkeypatch):
    monkeypatch.setattr(odd_games.Echo, "sides", given, raising=False)
    assert odd("Echo").sides == {"x": ("a",), "y": ("b",)}
    monkeypatch.setattr(odd_games.Echo, "sides", {"x": ["a"], "y": ["c"]})
    with pytest.raises(UsageError, match="no agent is called 'c'"):
        odd("Echo")


@pytest.mark.parametrize("given", ["two", [["a"], ["b"]]])
def test_sides_of_another_form_are_not_taken_for_one(given):
    with pytest.raises(UsageError, match="is not understood"):
        resolve(given, ["a", "b"])


def test_sides_come_through_gymnasiums_wrappers(monkeypatch):
    sides = {"x": ("agent_0",), "y": ("agent_1",)}
    monkeypatch.setattr(type(gymnasium.make(FORAGING).unwrapped), "sides", sides, raising=False)
    assert make_games(FORAGING, {}, 1).sides == sides


def test_a_wrapper_may_end_episodes_forbid_actions_and_give_only_rewards():
    class Strict(GameWrapper):
        def play(self, actions):
            return Outcome(2 * super().play(actions).rewards, terminated=actions == 4)

        def legal(self):
            return np.ones((1, 3, 5), bool)

    game = Strict(Spread(1, max_cycles=4))
    game.reset(0)
    assert game.forms.masked
    assert not game.step([[4, 0, 0]])[4]["alive"][0, 0]
    assert game.step([[0, 4, 4]])[4]["alive"].all()
    assert [game.step([[0, 0, 0]])[3].all() for _ in range(4)] == [False, False, False, True]


def test_an_agent_that_a_wrapper_ended_returns_in_the_next_episode():
    class Strict(GameWrapper):
        def play(self, actions):
            outcome, out = super().play(actions), actions == 4
            return outcome._replace(terminated=out) if out.any() else outcome

    game = Strict(Spread(1, max_cycles=3))
    game.reset(0)
    alive = [game.step([[action, 0, 0]])[4]["alive"][0, 0] for action in (4, 0, 0, 0)]
    assert alive == [False, False, True, True]


def test_a_game_that_cannot_draw_says_so(monkeypatch):
    monkeypatch.setattr(odd_games.Described, "render", lambda self: 1 / 0)
    with pytest.raises(UsageError, match="could not draw itself: ZeroDivisionError"):
        odd("Described").frame()


@pytest.mark.parametrize(
    ("sides", "message"),
    [
        ({"x": ["red_*"]}, "blue_0 is on no side"),
        ({"x": ["*"], "y": ["red_0"]}, "red_0 is on both x and y"),
        ({"x": ["red_*"], "y": ["bleu_0"]}, "Did you mean 'blue_0'"),
        ({"a/b": ["*"]}, "cannot name a side"),
    ],
)
def test_sides_that_do_not_divide_the_agents_are_refused(sides, message):
    with pytest.raises(UsageError, match=message):
        resolve(sides, ("red_0", "blue_0"))
