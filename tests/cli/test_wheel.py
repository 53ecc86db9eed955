import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
HOMES = {
    "collectgame": "collectgame",
    "rllib_models": "rllib_models",
    "experiments": "rllib_models/experiments",
}


def test_the_wheel_holds_every_file_of_the_packages_and_the_command(tmp_path):
    expected = set()
    for source, home in HOMES.items():
        copy = tmp_path / source
        shutil.copytree(ROOT / source, copy, ignore=shutil.ignore_patterns("__pycache__"))
        expected |= {f"{home}/{f.relative_to(copy)}" for f in copy.rglob("*") if f.is_file()}
    for file in [ROOT / "pyproject.toml", ROOT / "README.md", *ROOT.glob("LICENSE*")]:
        shutil.copy(file, tmp_path)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)

    [file] = tmp_path.glob("dist/*.whl")
    with zipfile.ZipFile(file) as wheel:
        about = {Path(name).name: name for name in wheel.namelist() if ".dist-info/" in name}
        assert set(wheel.namelist()) - set(about.values()) == expected
        assert "rllib = rllib_models.cli:main" in wheel.read(about["entry_points.txt"]).decode()
        metadata = wheel.read(about["METADATA"]).decode().splitlines()
    heavy = [
        line for line in metadata if line.startswith(("Requires-Dist: torch", "Requires-Dist: ray"))
    ]
    assert heavy and all("extra ==" in line for line in heavy)
