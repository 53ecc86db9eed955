import csv
import html
import io
import json
import re

import numpy as np
import pytest
from markdown_it import MarkdownIt

from rllib_models.report import comparison_tables as tables
from rllib_models.report.comparison import compare
from rllib_models.report.comparison_figures import learning_curves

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
