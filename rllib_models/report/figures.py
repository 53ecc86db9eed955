"""All the figures of an explanation."""

from collections.abc import Callable
from typing import Any

from rllib_models.explain.analysis import Explanation
from rllib_models.report.plates import Plate
from rllib_models.report.positional_figures import (
    development_figure,
    experience_figure,
    place_figure,
    territory_figure,
)
from rllib_models.report.score_figures import channel_figure, class_figure, faithfulness_figure
from rllib_models.report.situation_figure import situation_figure
from rllib_models.report.team_figures import content_figure, importance_figure

DRAWERS: dict[str, Callable[[Any], Plate]] = {
    "situations": situation_figure,
    "faithfulness": faithfulness_figure,
    "class_attention": class_figure,
    "territories": territory_figure,
    "places": place_figure,
    "experience": experience_figure,
    "development": development_figure,
    "usefulness": channel_figure,
    "content": content_figure,
    "importance": importance_figure,
}


def figures(explanation: Explanation) -> dict[str, Plate]:
    """A figure for each analysis that was made, under that analysis's name."""
    found = {name: getattr(explanation, name) for name in DRAWERS}
    return {name: DRAWERS[name](result) for name, result in found.items() if result}
