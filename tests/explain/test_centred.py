"""A centred team is explained over its window, cell by cell."""

import numpy as np
import pytest

from rllib_models.explain.analysis import analyse
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.contrast import contrast
from rllib_models.explain.decisions import sample
from rllib_models.explain.probe import Probe
from rllib_models.report.figures import figures
from rllib_models.report.replay import replay

SHORT = {"max_cycles": 12, "num_objects": 120}
OBJECTS = 6


def test_occlusion_finds_the_one_cell_of_the_window_that_counts(make_team):
    team = make_team(env_config=SHORT, model="mlp", centred=True, hiddens=[1])
    layer, cell = team.policy("agent_1").encoder.layers[0], 2 * 7 + 3  # Just above the agent.
    layer.weight.data.zero_()[0, 8 * cell + OBJECTS] = 30
    probe = Probe(team, 1, sample(team, 30, epsilon=1).decisions, layouts(team)[1], 1.0)
    holds = probe.observations[:, 2, 3, OBJECTS] == 1
    assert holds.any() and np.array_equal(
        contrast(probe).occlusion != 0, np.outer(holds, np.arange(49) == cell)
    )
    assert np.flatnonzero(probe.integrated_gradients().any(0)).tolist() == [cell]


@pytest.mark.parametrize(("model", "head"), [("eda3", "dqn"), ("tarmac", "ppo")])
def test_every_analysis_works_on_a_centred_team(make_team, model, head):
    settings = {"centred": True} if model == "eda3" else {"encoder_config": {"centred": True}}
    found = analyse(make_team("collect_v0", SHORT, model, head, **settings), episodes=2, epsilon=1)
    assert {"object", "wall", "self", "floor"} <= found.class_attention.by_kind.keys()
    assert found.situations[0].observation.shape == (7, 7, 8)
    assert found.places.positional.shape == (4, 5, 5, 4, 7, 7) and "places" in figures(found)
    edits = found.faithfulness.interventions
    assert not edits.attention_change[np.isnan(edits.weight)].any()
    assert edits.attention_change[~np.isnan(edits.weight)].all()
    board = replay(found)[0]["board"]
    middles = np.array(board["corners"]) + 3.5 * board["cell"]
    assert np.array_equal(middles, board["agents"])
