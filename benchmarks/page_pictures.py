"""Redraws the docs' pictures of the page. It needs playwright, and chromium on the path."""

import argparse
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import Browser, Page, sync_playwright

import rllib_models
from rllib_models.explain.analysis import Explanation, analyse
from rllib_models.report.page import write_page
from rllib_models.runs.locate import title_of

TEAMS = {"collect": "collect-centred", "tracking": "tracking-4v2"}
WIDTH = 1280


def open_page(browser: Browser, found: Explanation, title: str) -> Page:
    page = browser.new_page(
        viewport={"width": WIDTH, "height": 1400}, device_scale_factor=1.5, offline=True
    )
    with TemporaryDirectory() as folder:
        write_page(found, file := Path(folder, "report.html"), title)
        page.goto(file.as_uri())
        page.wait_for_selector("#player[aria-busy=false]")
    return page


def photograph_player(page: Page, picture: Path) -> None:
    """The player and the verdicts, at the moment on which the page opens."""
    height = page.locator(".stage").evaluate("stage => stage.offsetHeight - 1")
    page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": WIDTH, "height": height})
    print(f"{picture}: {page.locator('#clock').inner_text()}")


def photograph_content(page: Page, picture: Path) -> None:
    """The section on what the messages say, down to its figure and without its buttons."""
    cropped = "#content figure ~ *, .tools { display: none } #content { border: 0; padding: 20px }"
    page.add_style_tag(content=cropped)
    page.locator("#content").screenshot(path=picture)
    print(f"{picture}: {page.locator('#content .verdict').first.inner_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for game, name in TEAMS.items():
        parser.add_argument(f"--{game}", default=name, metavar="TEAM", help=f"[{name}]")
    parser.add_argument("--content", metavar="TEAM", help="Draw only what its messages say.")
    parser.add_argument("--name", default="page-content", help="Of that picture. [%(default)s]")
    parser.add_argument("--import", action="append", default=[], metavar="MODULE")
    parser.add_argument("--episodes", type=int, help="As for `rllib explain`.")
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs/images")
    given = vars(parser.parse_args())
    paths, photograph = {f"page-{game}": given[game] for game in TEAMS}, photograph_player
    if given["content"]:
        paths, photograph = {given["name"]: given["content"]}, photograph_content
    teams = {name: rllib_models.load(path, imports=given["import"]) for name, path in paths.items()}
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for name, team in teams.items():
            found = analyse(team, episodes=given["episodes"])
            page = open_page(browser, found, title_of(Path(paths[name])))
            photograph(page, given["out"] / f"{name}.png")


if __name__ == "__main__":
    main()
