import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
HOMES = {
    "collectgame": "collectgame",
    "rllib_models": "rllib_models",
    "experiments": "rllib_models/experiments",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel, and the files that it should hold."""
    tmp_path, expected = tmp_path_factory.mktemp("source"), set()
    for source, home in HOMES.items():
        copy = tmp_path / source
        shutil.copytree(ROOT / source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{home}/{f.relative_to(copy)}" for f in copy.rglob("*") if f.is_file()}
    for file in [ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")]:
        shutil.copy(file, tmp_path)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    [file] = tmp_path.glob("dist/*.whl")
    return file, expected


def test_the_wheel_holds_every_file_of_the_packages_and_the_command(built):
    file, expected = built
    with zipfile.ZipFile(file) as wheel:
        about = {Path(name).name: name for name in wheel.namelist() if ".dist-info/" in name}
        assert set(wheel.namelist()) - set(about.values()) == expected
        assert "rllib = rllib_models.cli:main" in wheel.read(about["entry_points.txt"]).decode()
        metadata = wheel.read(about["METADATA"]).decode().splitlines()
    heavy = [
        line for line in metadata if line.startswith(("Requires-Dist: torch", "Requires-Dist: ray"))
    ]
    assert heavy and all("extra ==" in line for line in heavy)


GAMES_ALONE = """
import sys
sys.modules["torch"] = sys.modules["ray"] = None
from collectgame import collect_v0, tracking_v0
for game in (collect_v0, tracking_v0):
    env = game.parallel_env()
    env.reset(seed=0)
    print(game.__file__, len(env.step(dict.fromkeys(env.agents, 0))[0]))
"""


def test_installed_elsewhere_the_games_need_no_torch_and_the_quickstart_trains(built, tmp_path):
    site = tmp_path / "site"

    def run(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", site, built[0])
    assert run(sys.executable, "-c", GAMES_ALONE).splitlines() == [
        f"{site}/collectgame/{game}.py 4" for game in ("collect_v0", "tracking_v0")
    ]
    short = ["--stop", '{"training_iteration": 1}', "--set", "config.timesteps_per_iteration=1200"]
    run(site / "bin/rllib", "example", "run", "quickstart", *short)
    assert list(tmp_path.glob("results/quickstart/latest/*/checkpoint_*/team.safetensors"))
