"""A real browser, and the two teams whose pages most tests read."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from rllib_models.explain.analysis import analyse
from rllib_models.report.page import write_page

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
TRACKING = {"scenario": "4v2-9", "observation": "centred", "max_cycles": 12, "frame_skip": 30}


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture(scope="session")
def files():
    return {}


@pytest.fixture(scope="module")
def opened(browser, files, tmp_path_factory):
    """Opens an explanation's page, and afterwards checks that it erred and fetched nothing."""

    @contextmanager
    def open_(found, width=1280, title=None, at=""):
        if id(found) not in files:
            files[id(found)] = tmp_path_factory.mktemp("page") / "report.html", found
            write_page(found, files[id(found)][0], title)
        address = files[id(found)][0].as_uri()
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
        problems, requests = [], []
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{address}#{at}")
        expect(page.locator("#player")).to_have_attribute("aria-busy", "false", timeout=30_000)
        yield page
        page.close()
        assert problems == []
        assert [url for url in requests if not url.startswith(("data:", address))] == []

    return open_


@pytest.fixture(scope="session")
def collectors(make_team):
    team = make_team(env_config={"view": "local", "max_cycles": 14}, head="iqn")
    return analyse(team, episodes=3, epsilon=0.5)


@pytest.fixture(scope="session")
def cameras(make_team):
    team = make_team("tracking_v0", TRACKING, "tarmac", "ppo", encoder="eda3", noise=0.2)
    return analyse(team, episodes=3)
