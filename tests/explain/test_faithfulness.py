import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import spearmanr

from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.contrast import contrast
from rllib_models.explain.decisions import over_episodes, sample
from rllib_models.explain.faithfulness import faithfulness
from rllib_models.explain.intervals import Interval, interval
from rllib_models.explain.interventions import Interventions
from rllib_models.explain.probe import Probe
from rllib_models.explain.ranks import rank_correlation
from rllib_models.explain.verdicts import Check, judge_heatmap
from tests.explain.reasoners import OBJECTS, make_seekers
from tests.explain.signalling import make_signallers

TRACKING = {"scenario": "4v8-9", "max_cycles": 12, "frame_skip": 20}


def scored(make_team, claims):
    team = make_seekers(make_team, claims)
    return faithfulness(team, sample(team, 16, 16, epsilon=0.8).decisions, temperature=0.5)


def outcomes(found):
    return {name: check.outcome for name, check in found.checks.items()}


def probe_of(team, agent=0, **terms):
    decisions = sample(team, 4, 8, **terms).decisions
    return Probe(team, agent, decisions, layouts(team)[agent], 0.5)


@pytest.fixture(scope="module")
def honest(make_team):
    return scored(make_team, "truth")


def test_true_reasons_pass_every_check(honest):
    assert list(outcomes(honest).values()) == ["passed"] * 5
    assert honest.verdict.headline == "Attention is faithful"


def test_false_reasons_fail_every_check_of_behaviour(make_team):
    found = scored(make_team, "reverse")
    failed = {name for name, outcome in outcomes(found).items() if outcome == "failed"}
    assert failed == {"deletion", "insertion", "agreement", "intervention"}
    assert found.verdict.headline == "Attention is not faithful"
    assert found.verdict.reason.endswith("Integrated gradients do better at deletion.")
    groups = found.interventions.groups()
    assert groups["most attended"]["p_change"].high < groups["least attended"]["p_change"].low


def test_a_heatmap_that_ignores_the_weights_is_caught(make_team):
    found = scored(make_team, "weightless")
    assert found.checks["randomised weights"].value.estimate == pytest.approx(1)
    assert found.verdict.tone == "mixed"


def test_occlusion_is_not_judged_by_checks_that_are_built_from_it(make_team):
    team = make_signallers(make_team)
    found = faithfulness(team, sample(team, 8).decisions)
    assert found.subject == "occlusion" and not found.checks
    assert found.verdict.tone == "unknown" and "faithful" not in found.verdict.headline


def test_removals_that_change_nothing_give_no_verdict(make_team):
    team = make_seekers(make_team, "truth")
    decisions = sample(team, 4, 4).decisions._replace(snapshot=None)
    decisions.observations[:] = 0
    found = faithfulness(team, decisions)
    assert found.verdict.headline == "Attention is not tested"
    assert {outcomes(found)[name] for name in ("deletion", "insertion", "agreement")} == {
        "not tested"
    }


def test_the_quick_interval_of_a_mean_is_scipys():
    values = np.random.default_rng(0).exponential(size=30)
    assert interval(values, seed=3) == pytest.approx(interval(values, np.average, 3), rel=1e-9)


def test_the_reference_rankings_find_the_true_reasons_and_chance_does_not(honest):
    deletion = {name: row["deletion"].estimate for name, row in honest.scores.items()}
    assert deletion["occlusion"] == pytest.approx(deletion["attention"], abs=1e-4)
    assert deletion["integrated gradients"] == pytest.approx(deletion["attention"], abs=1e-4)
    assert deletion["attention"] < deletion["occupied first"] < deletion["random"]
    assert abs(honest.scores["random"]["agreement"].estimate) < 0.15


def test_an_edit_out_of_sight_changes_nothing(honest):
    groups = honest.interventions.groups()
    assert groups["out of sight"] == {"attention_change": (0, 0, 0), "p_change": (0, 0, 0)}
    assert groups["most attended"]["p_change"].low > groups["least attended"]["p_change"].high


def test_things_are_compared_only_with_others_of_their_decision():
    # The first two are rivals. The third is alone in sight, with more attention and less effect.
    decision, weight, p_change = np.array([[0, 0, 1], [0.3, 0.1, 0.9], [0.5, 0.2, 0.0]])
    groups = Interventions(np.zeros(3, int), decision, weight, weight, p_change).groups()
    assert groups["most attended"]["p_change"].estimate == 0.5
    assert groups["least attended"]["p_change"].estimate == 0.2
    unseen = Interventions(np.zeros(3, int), decision, weight * np.nan, weight, p_change)
    assert np.isnan(unseen.correlation().estimate)
    assert np.isnan(unseen.groups()["most attended"]["p_change"].estimate)


def test_occlusion_and_integrated_gradients_match_pencil_arithmetic(make_team):
    probe = probe_of(make_seekers(make_team, "truth"), epsilon=1)
    worth = probe.observations[..., OBJECTS].reshape(-1, 49) * probe.policy.encoder.worth.numpy()
    total = worth.sum(1, keepdims=True)

    def p(feature):
        return 1 / (1 + 3 * np.exp(-(feature + 0.01) / 0.5))

    assert worth.any()
    assert contrast(probe).occlusion == pytest.approx(p(total) - p(total - worth), abs=1e-5)
    shares = worth / np.maximum(total, 1e-9) * (p(total) - p(0))
    assert probe.integrated_gradients() == pytest.approx(shares, abs=1e-3)


def test_entities_are_hidden_as_the_game_hides_them(make_team):
    probe = probe_of(make_team("tracking_v0", TRACKING, "eda3", "ppo"))
    flagged = [(t, e) for t, e in enumerate(probe.layout.entities) if e.visible is not None]
    for token, entity in flagged:
        assert (probe.occupied[:, token] == (probe.observations[:, entity.visible] > 0)).all()
    assert probe.occupied[:, 1:].any() and not probe.occupied[:, 1:].all()
    own = slice(0, probe.layout.entities[0].stop)
    assert (probe.observations[:, own] == probe.background[own]).all(1).any()


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_a_probe_repeats_the_real_decision_with_its_memory_and_noise(make_team, actions):
    config = TRACKING | {"actions": actions}
    team = make_team("tracking_v0", config, "tarmac", "ppo", encoder="eda3", noise=0.5, dropout=0.3)
    for policy in team.network.policies:
        policy.head.actor.out.weight.data *= 300
    probe = probe_of(team, agent=2)
    real = torch.from_numpy(probe.decisions.preferences[2] / 0.5).softmax(-1).amax(-1).numpy()
    expected = real if actions == "discrete" else 1
    assert probe.p(probe.rows, probe.observations) == pytest.approx(expected, abs=1e-4)
    assert np.abs(contrast(probe).occlusion).max() > 1e-3


def test_a_target_is_moved_out_of_sight_in_the_game_itself(make_team):
    team = make_team("tracking_v0", TRACKING, "eda3", "ppo")
    edits = faithfulness(team, sample(team, 6, 12).decisions).interventions
    seen = ~np.isnan(edits.weight)
    assert seen.any() and (edits.attention_change[seen] > 0).all()
    assert (~seen).any() and not edits.attention_change[~seen].any()


def test_decisions_are_drawn_evenly_from_the_whole_episode(make_team):
    played = sample(make_team(env_config={"view": "local", "max_cycles": 60}), 260, 3)
    assert (np.bincount(played.decisions.episode) == 3).all()
    assert np.bincount(played.decisions.episode_step // 20) == pytest.approx([260] * 3, abs=45)
    assert played.story.episode_step.tolist() == list(range(60))


def test_more_decisions_of_the_same_episodes_do_not_narrow_an_interval():
    values, episode = np.array([1.0, 2, 4, np.nan]), np.arange(4)
    assert over_episodes(values.repeat(50), episode.repeat(50)) == over_episodes(values, episode)
    assert over_episodes(values, episode).estimate == pytest.approx(7 / 3)


@given(arrays(int, (3, 8), elements=st.integers(0, 3), fill=st.nothing()))
def test_rank_correlation_is_spearmans_among_the_marked(drawn):
    claim, truth, among = drawn[0], drawn[1], drawn[2] > 0
    found = rank_correlation(claim, truth, among)
    if len(set(truth[among])) < 2:
        assert np.isnan(found)
    elif len(set(claim[among])) < 2:
        assert found == 0
    else:
        assert found == pytest.approx(spearmanr(claim[among], truth[among]).statistic)


@pytest.mark.parametrize("value", [(0.3, -0.1, 0.7), (0.3, None, None), (0, 0, 0)])
def test_nothing_is_claimed_while_an_interval_holds_its_bar(value):
    checks = {
        "agreement": Check("", Interval(*value), 0, "above"),
        "randomised weights": Check("", Interval(0, -0.1, 0.1), 0.5, "below"),
    }
    assert judge_heatmap("attention", checks).headline == "Attention is not shown to be faithful"
