"""Redraws the docs' two pictures of the page. It needs playwright, and chromium on the path."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from playwright.sync_api import Browser, sync_playwright
from scipy.spatial.distance import pdist

import rllib_models
from collectgame.tracking.game import TrackingGame
from rllib_models.explain.analysis import Explanation, analyse
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.probe import Probe
from rllib_models.report.page import write_page
from rllib_models.runs.locate import title_of

TEAMS = {"collect": "collect-relative", "tracking": "tracking-4v2"}
ROOM = 80
"""The pixels between two entities at which their rings and labels no longer overlap."""


def best_moment(found: Explanation) -> tuple[int, int]:
    """The step and agent with the most things in sight that both draw attention and matter."""
    team, story, scores = found.team, found.sample.story, []
    for agent, layout in enumerate(layouts(team)):
        probe = Probe(team, agent, story, layout, found.faithfulness.temperature)
        attention = 1 if probe.attention is None else probe.attention
        # The root favours several tokens over one that takes everything.
        scores.append(((attention * np.abs(probe.occlusion)) ** 0.25).sum(1) * room(probe))
    late = (
        story.episode_step >= story.episode_step[-1] // 10
    )  # the agents have left their starting places
    agent, row = divmod(int((np.array(scores) * late).argmax()), len(late))
    return int(story.episode_step[row]), agent


def room(probe: Probe) -> np.ndarray:
    """`[decision]`: 1, or less where the entities in sight crowd each other on the arena."""
    game, shares = probe.team.make_games(1), np.ones(len(probe.rows))
    if isinstance(game, TrackingGame) and (states := probe.decisions.snapshot):
        for row in probe.rows:
            game.restore({name: array[[row]] for name, array in states.items()})
            places = game.to_pixels(list(game.locate(game.agents[probe.agent]).values()))
            shares[row] = pdist(places[probe.occupied[row]]).min(initial=ROOM) / ROOM
    return shares


def photograph(browser: Browser, found: Explanation, title: str, picture: Path) -> None:
    step, agent = best_moment(found)
    page = browser.new_page(
        viewport={"width": 1280, "height": 1200}, device_scale_factor=1.5, offline=True
    )
    with TemporaryDirectory() as folder:
        write_page(found, file := Path(folder, "report.html"), title)
        page.goto(file.as_uri())
        page.wait_for_selector("#player[aria-busy=false]")
    page.locator("#agents button").nth(agent).click()
    for _ in found.sample.story.episode_step:  # the page may show only some of the steps
        if int(page.locator("#clock").inner_text().split()[1]) > step:
            break
        page.keyboard.press("ArrowRight")
    page.mouse.move(0, 0)
    height = page.locator(".stage").evaluate("stage => stage.offsetHeight - 1")
    page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1280, "height": height})
    print(f"{picture}: {found.team.agents[agent]}, {page.locator('#clock').inner_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for game, name in TEAMS.items():
        parser.add_argument(f"--{game}", default=name, metavar="TEAM", help=f"[{name}]")
    parser.add_argument("--episodes", type=int, help="As for `rllib explain`.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images")
    given = vars(parser.parse_args())
    teams = {game: rllib_models.load(given[game]) for game in TEAMS}
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for game, team in teams.items():
            found = analyse(team, episodes=given["episodes"])
            title = title_of(Path(given[game]))
            photograph(browser, found, title, given["out"] / f"page-{game}.png")


if __name__ == "__main__":
    main()
