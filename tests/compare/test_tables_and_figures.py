import csv
import html
import io
import json
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt

from rllib_models.compare import tables
from rllib_models.compare.rows import compare_trials
from rllib_models.report.comparison import compare
from rllib_models.report.comparison_figures import channel_curves, channel_settings, learning_curves
from rllib_models.runs.scores_file import Score
from rllib_models.runs.summaries import read_trial

NAMES = ["=1+1", "<img src=x> &amp; **b**|`c`", "[a](b) ~~c~~", r"_$\bad{$_ 5% #^", "@x", "+y"]


@pytest.fixture
def named(make_trial, results):
    for index, name in enumerate(NAMES):
        make_trial(name=name, lr=index)
    return compare([results], baseline=NAMES[0])


def test_names_stay_text_in_markdown(named):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(tables.markdown(named))
    cells = re.findall(r"<tr>\n<td>([^<]*)</td>", page)
    assert [html.unescape(cell) for cell in cells] == sorted(NAMES) * 2


def test_names_stay_text_in_a_spreadsheet(named):
    for text in (tables.table_csv(named), tables.seeds_csv(named)):
        rows = list(csv.DictReader(io.StringIO(text)))
        assert [row["group"].removeprefix("'") for row in rows] == sorted(NAMES)
        assert not any(cell.startswith(tuple("=+@")) for row in rows for cell in row.values())


def test_names_stay_text_in_latex(named):
    text = tables.latex(named)
    assert r"\_\$\textbackslash{}bad\{\$\_ 5\% \#\textasciicircum{} &" in text
    assert "\n{[}a{]}(b) " in text
    lines = [line for line in text.splitlines() if line.endswith(r"\\")]
    assert len({len(re.findall(r"(?<!\\)&", line)) for line in lines}) == 1


def test_names_stay_text_in_figures(named, tmp_path):
    plate = learning_curves(named)
    plate.save(tmp_path / "curve")
    shown = [text.get_text() for text in plate.figure.legends[0].get_texts()]
    assert shown == [f"{name} (1 seed)" for name in sorted(NAMES)]


def test_a_mean_curve_ends_with_its_shortest_seed(make_trial, results):
    make_trial(4, 0), make_trial(6, 1, steps=600, iterations=3)
    steps, mean, low, high = learning_curves(compare([results])).numbers["line_0"]
    assert (steps[0], steps[-1]) == (250, 600)
    assert mean == pytest.approx(steps * (4 / 1000 + 6 / 600) / 2)
    assert np.all((low < mean) & (mean < high))


def test_seeds_with_no_steps_in_common_are_drawn_without_a_mean(make_trial, results):
    make_trial(4, 0), make_trial(6, 1, steps=100)
    assert learning_curves(compare([results])).numbers["line_0"].shape == (4, 0)


def panels(plate):
    """For each game that names a panel, the highest point of each line in it."""
    return {
        axes.texts[0].get_text(): {max(line.get_ydata()) for line in axes.lines}
        for axes in plate.figure.axes
    }


def test_each_game_has_its_own_learning_curves(make_trial, results):
    make_trial(4, lr=1), make_trial(500, env="CartPole-v1"), make_trial(6, lr=2)
    plate = learning_curves(compare([results]))
    assert panels(plate) == {"collect_v0": {4, 6}, "CartPole-v1": {500}}
    ends = [plate.numbers[f"line_{index}"][1, -1] for index in range(3)]
    assert dict(zip(plate.numbers["labels"], ends, strict=True)) == {
        "env=collect_v0 lr=1": 4,
        "env=collect_v0 lr=2": 6,
        "env=CartPole-v1 lr=default": 500,
    }


def test_a_channel_is_drawn_only_beside_teams_of_its_own_game(make_trial):
    def scored(env, value, *noises):
        terms = {"source": "evaluation", "figures": {"episode_return": value}}
        channels = [{"channel.noise": noise} for noise in noises] or [{}]
        trial = read_trial(make_trial(env=env, lr=value))
        return trial.with_scores([Score(overrides=channel, **terms) for channel in channels])

    trials = [scored("a", 1, 0, 1), scored("a", 2), scored("b", 30, 0, 2), scored("c", 400)]
    assert panels(channel_curves(compare_trials(trials), "channel.noise")) == {
        "a": {1, 2},
        "b": {30},
    }
    assert channel_settings(compare_trials([scored("a", 1, 0), scored("b", 1, 1)])) == []


def test_the_command_writes_every_file_and_one_json_object(make_trial, results, rllib, tmp_path):
    for seed in range(3):
        make_trial(-seed, seed, lr=1), make_trial(10 + seed, seed, lr=2)
    code, out, _ = rllib("compare", results, "--baseline", "lr=1", "--curve", "gate", "--json")
    assert code == 0
    assert json.loads(out)["rows"][1]["difference"]["estimate"] == 12
    folder = tmp_path / "comparison"
    for name in ("curve_return", "curve_gate"):
        assert (folder / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (folder / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    text = (folder / "table.md").read_text(encoding="utf-8")
    assert "Wall collisions" in text and "+12.00 [" in text and "end of training" in text
    first, _ = csv.DictReader(io.StringIO((folder / "table.csv").read_text(encoding="utf-8")))
    assert (float(first["episode_return_mean"]), first["config.lr"]) == (-1, "1")


def test_an_unknown_curve_is_refused_before_anything_is_written(make_trial, rllib, tmp_path):
    code, _, message = rllib("compare", make_trial(), "--curve", "gait")
    assert code == 2 and "Did you mean 'gate'" in message
    assert not (tmp_path / "comparison").exists()


def test_the_interpolation_value_is_1_less_sigma_however_it_was_logged(make_trial, results):
    log = make_trial(iterations=2) / "result.json"
    before, after = map(json.loads, log.read_text().splitlines())
    before["learners"] = {"agent_0": {"gate": -0.1, "interpolation_value": 0.9}}
    after["learners"] = {"agent_0": {"gate": -0.25, "interpolation_value": 1.25}}
    log.write_text(f"{json.dumps(before)}\n{json.dumps(after)}\n")
    for key in ("interpolation_value", "agent_0/interpolation_value"):
        assert learning_curves(compare([results]), key).numbers["line_0"][1].tolist() == [1.1, 1.25]


def test_a_scores_file_of_the_release_gives_that_value_too(tmp_path):
    trial = {"id": "a", "experiment": "relay", "run": "", "name": "", "settings": {}, "seed": 0}
    curves = {"learners/gate": [-0.123456, None], "learners/interpolation_value": [0.87654, None]}
    old = trial | {"format": 1, "steps": 2, "curve_steps": [1, 2], "curves": curves}
    (file := tmp_path / "a.scores.json").write_text(json.dumps(old))
    assert read_trial(file).curves["learners/interpolation_value"] == [1.123456, None]
