"""Data moves one way: game → training → run folder → explain → report."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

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
            "rllib_models.networks rllib_models.ops rllib_models.play rllib_models.explain",
            {"rllib_models.report", "rllib_models.learning", *RAY, *DRAWING},
        ),
        ("rllib_models.learning", {"rllib_models.training", *RAY, *DRAWING}),
        ("rllib_models.runs", {"torch", "rllib_models.experiment", *RAY, *DRAWING}),
        ("rllib_models.compare", {"rllib_models.report", *RAY, *DRAWING}),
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


def imports_by_module(root):
    """What each module of the packages in `root` imports of them, inside functions too."""
    files = [file for package in root.glob("*/py.typed") for file in package.parent.rglob("*.py")]
    names = {
        ".".join(file.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): file
        for file in files
    }
    graph = {}
    for name, file in names.items():
        graph[name], nodes = set(), [ast.parse(file.read_bytes())]
        for node in nodes:
            if isinstance(node, ast.Import):
                graph[name] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{file} has a relative import"
                whole = (f"{node.module}.{alias.name}" for alias in node.names)
                graph[name] |= {each if each in names else node.module for each in whole}
            elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
                nodes += ast.iter_child_nodes(node)
        graph[name] &= names.keys()
    return graph


def circle(graph, depth):
    """A circle between modules, or between the folders and files `depth` levels down."""

    def part(name):
        return ".".join(name.split(".")[:depth])

    sorter = graphlib.TopologicalSorter()
    for name, imported in graph.items():
        sorter.add(part(name), *({*map(part, imported)} - {part(name)}))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


@pytest.mark.parametrize("depth", [1, 2, None])
def test_no_packages_folders_or_files_import_each_other(depth):
    graph = imports_by_module(Path(__file__).parents[1])
    assert "rllib_models.runs.locate" in graph["rllib_models.play.team"]
    assert circle(graph, depth) is None
    graph["collectgame.settings"].add("rllib_models.play.team")
    assert circle(graph, depth)
