"""Every kind of team gets a page that can be read: on a phone, on paper and as saved files."""

import csv
import io
import re
import zlib
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from rllib_models.explain.analysis import analyse
from rllib_models.explain.kinds import ClassAttention
from tests.explain.errands import Errand
from tests.explain.fields import field

SHORT = {"max_cycles": 4}
ARENA = {"scenario": "2v2-0", "max_cycles": 4, "frame_skip": 30}
TEAMS = {
    "centred": (("collect_v0", SHORT, "eda3", "dqn"), {"centred": True}),
    "cnn": (("collect_v0", SHORT, "cnn", "dqn"), {}),
    "continuous": (("tracking_v0", ARENA | {"actions": "continuous"}, "mlp", "ppo"), {}),
    "masks": (("tests.odd_games:Levers", {}, "mlp", "ppo"), {}),
    "two sides": (("tracking_v0", ARENA | {"learners": "both"}, "tarmac", "ppo"), {"gate": "pair"}),
    "leaving": (("tests.odd_games:Respawning", {}, "tarmac", "ppo"), {}),
    "forty": (
        ("collect_v0", {"map": field(40), "view": "local", "max_cycles": 2}, "tarmac", "ppo"),
        {"encoder": "mlp", "message": "hidden"},
    ),
}

CUT_OFF = """() => [...document.querySelectorAll("body *:not(svg *, option)")].filter((node) => {
  const { left, right, width } = node.getBoundingClientRect();
  const overflows = node.clientWidth && node.scrollWidth > node.clientWidth + 1;
  return width && (left < 0 || right > innerWidth || overflows);
}).map((node) => node.outerHTML.slice(0, 120))"""
FAINTEST = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((x) => ((x / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, x, n) => sum + x * [0.2126, 0.7152, 0.0722][n], 0.05);
  const ratios = [...document.querySelectorAll("body *:not(svg *, script)")]
    .filter((node) => node.checkVisibility() && [...node.childNodes].some((x) => x.data?.trim()))
    .map((node) => {
      let [ground, opacity] = [null, 1];
      for (let up = node; up; up = up.parentElement) {
        const style = getComputedStyle(up);
        opacity *= style.opacity;
        if (style.backgroundColor !== "rgba(0, 0, 0, 0)") ground ??= style.backgroundColor;
      }
      const [ink, paper] = [getComputedStyle(node).color, ground].map(light);
      return 1 + (Math.max(ink / paper, paper / ink) - 1) * opacity;
    });
  return Math.min(...ratios);
}"""


class Vanishing(Errand):
    """The speaker has no position after two steps, and then locates nothing. Nor has the wind."""

    def __init__(self, num_envs, render_mode=None):
        super().__init__(num_envs, steps=4)

    def alive(self):
        return (self.age[:, None] < 2) | (np.arange(3) > 0)

    def positions(self):
        return np.where(self.alive()[..., None], [[0.0, 0], [1, 1], [2, 0]], np.nan)

    def locate(self, agent, env=0):
        away = self.age[env] >= 2
        return None if away and agent == "speaker" else {"wind": [np.nan if away else 1.0, 2.0]}

    def to_pixels(self, points):
        return 20 + 50 * np.asarray(points)

    def frame(self, env):
        return np.full((160, 160, 3), 230, np.uint8)


def check_readable(page):
    assert not re.search(r"[-−]0\.0+(?!\d)", " ".join(page.locator(".verdict").all_inner_texts()))
    assert page.evaluate(CUT_OFF) == []
    assert not re.search(r"NaN|undefined|null|−0?\.0+(?!\d)", page.inner_text("#player"))
    assert "NaN" not in page.inner_html("#panels") + page.inner_html("#overlay")


@pytest.mark.parametrize("name", TEAMS)
def test_every_kind_of_team_has_a_page_that_fits_a_phone(opened, make_team, name):
    arguments, settings = TEAMS[name]
    found = analyse(make_team(*arguments, **settings), episodes=2)
    with opened(found, width=390) as page:
        for key in ["h", "Shift+M", "Shift+M", "Shift+M", "Shift+A", "c", "e", "Shift+ArrowLeft"]:
            page.keyboard.press(key)
            check_readable(page)
        if name == "leaving":
            page.evaluate("location.hash = 'step=3&agent=b'")
            expect(page.locator("#panels")).to_have_text("bDoes not act at this step.")
        if name == "forty":
            page.locator("#agents select").select_option("agent_39")
            page.get_by_role("button", name="Step forward").click()
            lines = page.locator("#messages .rows span").all_text_contents()
            assert lines[-2] == "35 others" and np.float64(lines[1::2]).sum() == pytest.approx(1)


def test_what_has_no_position_is_left_off_the_board(opened, make_team):
    found = analyse(make_team(f"{__name__}:Vanishing", {}, "tarmac", "ppo"), episodes=2)
    with opened(found, at="step=2&agent=listener") as page:
        expect(page.locator("#overlay .message")).to_have_count(2)
        page.keyboard.press("ArrowRight")  # The speaker's last message arrives after it has gone.
        expect(page.locator("#overlay .message")).to_have_count(1)
        for key in "mmaa":
            page.keyboard.press(key)
            check_readable(page)


def test_a_verdict_gives_no_sign_to_a_bound_that_rounds_to_zero():
    given = ("a",), np.arange(4), {}, np.full((4, 1), -1e-5)
    assert "-0.0" not in ClassAttention(*given, ClassAttention(*given)).verdict.reason


def test_five_maps_of_a_vector_have_the_width_of_a_phone_to_themselves(opened, cameras):
    with opened(cameras, width=390) as page:
        for kind in ("contrast", "occlusion"):
            assert page.locator(f"#tokens [data-map={kind}]").first.bounding_box()["width"] > 62


@pytest.mark.parametrize("team", ["collectors", "cameras"])
def test_figures_and_tables_can_be_read_on_a_phone(opened, request, team):
    with opened(request.getfixturevalue(team), width=390) as page:
        check_readable(page)
        assert page.evaluate(FAINTEST) >= 4.5
        assert not re.search(r"[−+]0\.0+(?!\d)", " ".join(page.locator("table").all_inner_texts()))
        cell = page.locator("#faithfulness .stacked tbody td").first
        assert cell.evaluate("cell => getComputedStyle(cell, '::before').content") != '""'
        figure = page.locator("#faithfulness figure")
        figure.get_by_role("button", name="Enlarge").click()
        assert figure.locator("img").bounding_box()["width"] > 800
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.set_viewport_size({"width": 1280, "height": 900})
        expect(page.locator("#faithfulness .stacked")).to_have_count(0)


def saved(page, holder, kind, folder):
    with page.expect_download() as saving:
        page.locator(holder).get_by_role("button", name=f"as {kind}").first.click()
    saving.value.save_as(path := folder / saving.value.suggested_filename)
    return path


@pytest.mark.parametrize(
    ("team", "holder", "words"),
    [
        ("collectors", ".left", ["roamer: moves about, and is no agent", "episode 1, step 6"]),
        ("collectors", "#standard", ["Standard attention", "episode 1, step 6"]),
        ("cameras", "#tokens", ["target_1", "Contrast"]),
        ("collectors", "#faithfulness figure", []),
    ],
)
def test_a_saved_figure_opens(opened, browser, request, tmp_path, team, holder, words):
    with opened(request.getfixturevalue(team), at="step=6") as page:
        vector, raster = (saved(page, holder, kind, tmp_path) for kind in ("SVG", "PNG"))
    text = "".join(ElementTree.parse(vector).getroot().itertext())
    assert all(word in text for word in words) and "Save" not in text
    picture = Image.open(raster).convert("RGB")
    assert picture.width >= 2400 and picture.getpixel((2, 2)) == (255, 255, 255)
    assert (np.ptp(np.array(picture.reduce(8)), axis=2) > 40).mean() > 0.004, "It has no colour."

    # Opened by itself, with none of the page's styles, the SVG shows the same as the PNG.
    viewer = browser.new_page(viewport={"width": 1000, "height": 1200}, offline=True)
    viewer.goto(vector.as_uri())
    box = viewer.evaluate("document.documentElement.getBoundingClientRect().toJSON()")
    shot = Image.open(io.BytesIO(viewer.screenshot(clip=box))).convert("RGB")
    viewer.close()
    one, other = (np.array(image.resize((40, 40)), float) for image in (shot, picture))
    assert np.abs(one - other).mean() < 0.2 * np.abs(other - other.mean()).mean()


def test_a_saved_table_has_its_numbers_in_full(opened, collectors, tmp_path):
    with opened(collectors) as page:
        path = saved(page, "#faithfulness .table:has(.subject)", "CSV", tmp_path)
    rows = list(csv.reader(path.read_text("utf-8-sig").splitlines()))
    attention = next(row for row in rows if row[0] == "Attention")
    expected = collectors.faithfulness.scores["attention"]["deletion"]
    assert tuple(map(float, attention[1:4])) == tuple(expected)


def test_printing_keeps_the_bars_and_scales(opened, collectors):
    with opened(collectors) as page:
        page.add_style_tag(content="main { display: none }")
        page.emulate_media(media="print")
        shapes = page.locator("#contrast .legend rect:last-child, .preferred .bar rect:first-child")
        fills = shapes.evaluate_all("all => all.map(shape => getComputedStyle(shape).fill)")
        pdf = page.pdf(print_background=False)
    streams = re.findall(rb"FlateDecode[^>]*>>\s*stream\n(.*?)\nendstream", pdf, re.S)
    drawn = re.findall(rb"([\d.]+) ([\d.]+) ([\d.]+) rg", b"".join(map(zlib.decompress, streams)))
    inks = {"rgb({}, {}, {})".format(*(round(255 * float(x)) for x in ink)) for ink in drawn}
    assert len(fills) == 2 and set(fills) <= inks
