"""Data moves one way: game → training → saved team → explain → report."""

import subprocess
import sys

import pytest

RAY, DRAWING = {"ray"}, {"matplotlib", "jinja2"}
IMPORT_ALL = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    for found in pkgutil.walk_packages(getattr(module, "__path__", []), name + "."):
        importlib.import_module(found.name)
print(*sys.modules)
"""


@pytest.mark.parametrize(
    ("packages", "forbidden"),
    [
        ("collectgame", {"torch", "rllib_models", *RAY, *DRAWING}),
        (
            "rllib_models.networks rllib_models.team rllib_models.evaluation rllib_models.explain",
            {"rllib_models.report", "rllib_models.training", *RAY, *DRAWING},
        ),
        ("rllib_models.report", RAY),
    ],
)
def test_a_layer_imports_nothing_from_further_along(packages, forbidden):
    command = [sys.executable, "-c", IMPORT_ALL, *packages.split()]
    imported = set(
        subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    )
    assert set(packages.split()) <= imported
    assert not forbidden & imported
