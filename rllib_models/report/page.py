"""An explanation as one HTML file that needs nothing else."""

import base64
import io
import math
import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import matplotlib as mpl
import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from rllib_models.explain.analysis import Explanation, Progress
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.intervals import interval
from rllib_models.explain.places import is_centred
from rllib_models.networks.eda3 import EDA3
from rllib_models.play.team import Team
from rllib_models.report.figures import figures
from rllib_models.report.film import data_url
from rllib_models.report.plates import ATTENTION, CONTRAST, COUNTS, Plate, styled
from rllib_models.report.replay import MOST_BYTES, packed, replay
from rllib_models.storage import Location

PAGE_BYTES = 9_400_000
"""For the figures and the player together, so that a page stays under 10 MB."""
DPI = 300
"""Of the heatmaps within a figure. All else in it is lines and shapes."""


def write_page(
    explanation: Explanation,
    path: str | os.PathLike[str],
    title: str | None = None,
    plates: Mapping[str, Plate] | None = None,
    on_progress: Progress = lambda what, share: None,
) -> None:
    """`plates` are the explanation's `figures`, for a caller who has drawn them already."""
    team = explanation.team
    on_progress("Drawing the figures", 0)
    plates = figures(explanation) if plates is None else plates
    pictures = {name: _picture(name, plate) for name, plate in plates.items()}
    left = PAGE_BYTES - sum(len(picture["url"]) for picture in pictures.values())
    data, skipped = _player(explanation, min(MOST_BYTES, left * 3 / 4), on_progress)  # As base64.
    templates = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = format_number
    page = templates.get_template("page.html").render(
        title=title or team.description.game.name,
        found=explanation,
        team=team,
        model=_model(team),
        has_class_attention=team.blueprint.encoder_is(EDA3),
        kinds={kind for layout in layouts(team) for kind in layout.channel_kinds},
        episode_return=interval(explanation.sample.figures["episode_return"]),
        skipped=explanation.skipped | skipped,
        pictures=pictures,
        replay=base64.b64encode(packed(data)).decode(),
    )
    Location.at(path).write_bytes(page.encode(errors="replace"))


def _player(
    explanation: Explanation, most_bytes: float, on_progress: Progress
) -> tuple[dict[str, Any], dict[str, str]]:
    """The player's data, and what it must go without."""
    episodes, skipped = [], dict[str, str]()
    for number in range(len(explanation.sample.stories)):
        report = partial(on_progress, f"Drawing episode {number + 1}")
        episode, missing = replay(explanation, number, report, most_bytes)
        episodes.append(episode)
        skipped |= missing
    colours = {
        "attention": _colours(ATTENTION),
        "occlusion": _colours(COUNTS),
        "contrast": _colours(CONTRAST, 0.1),  # Its darkest ends would be lost on the dark stage.
    }
    return {"episodes": episodes, "colours": colours}, skipped


def _colours(name: str, trim: float = 0) -> list[str]:
    return [mpl.colors.to_hex(mpl.colormaps[name](x)) for x in np.linspace(trim, 1 - trim, 65)]


def _model(team: Team) -> str:
    blueprint = team.blueprint
    encoder = blueprint.encoder or "relay"
    parts = [
        {"eda3": "eDA3", "cnn": "CNN", "mlp": "MLP", "pixels": "Picture CNN"}.get(encoder, encoder)
    ]
    if is_centred(team):
        parts[0] = f"centred {parts[0]}"
    if blueprint.channel and not team.network.link:
        parts.append("memory, no messages")
    elif channel := blueprint.channel:
        name, message = (
            {"tarmac": "TarMAC", "relay": ""}.get(channel.name, channel.name),
            channel.settings.get("message"),
        )
        parts.append(", ".join(filter(None, [name, message and f"message: {message}"])))
    return " · ".join([*parts, team.description.algorithm.removeprefix("Team")])


@styled()
def _picture(name: str, plate: Plate) -> dict[str, Any]:
    """The very SVG that the reader saves. Its letters are outlines, which need no font."""
    file = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": name}):  # With no date either, a page is repeatable.
        plate.figure.savefig(file, format="svg", dpi=DPI, metadata={"Date": None})
    plate.figure.set_layout_engine("none")
    width = round(115 * plate.figure.get_figwidth())
    return {"name": name, "url": data_url(file.getvalue(), "svg+xml"), "width": width}


def format_number(value: float | None, spec: str) -> str:
    """With a true minus sign, and no sign at all on what rounds to zero."""
    if value is None or math.isnan(value):
        return "–"
    text = format(value, spec)
    return text.replace("-", "−") if re.search("[1-9]|inf", text) else text.lstrip("+-")
