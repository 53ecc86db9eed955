"""An explanation as one HTML file that needs nothing else."""

import base64
import gzip
import io
import json
import math
import os
from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from rllib_models.explain.analysis import Explanation, Progress
from rllib_models.explain.intervals import interval
from rllib_models.networks.eda3 import EDA3
from rllib_models.play.team import Team
from rllib_models.report.figures import figures
from rllib_models.report.film import data_url
from rllib_models.report.plates import Plate, styled
from rllib_models.report.replay import replay
from rllib_models.storage import Location

DPI = 170


def write_page(
    explanation: Explanation,
    path: str | os.PathLike[str],
    title: str | None = None,
    plates: Mapping[str, Plate] | None = None,
    on_progress: Progress = lambda what, share: None,
) -> None:
    """`plates` are the explanation's `figures`, for a caller who has drawn them already."""
    team = explanation.team
    data, skipped = replay(explanation, lambda share: on_progress("Drawing an episode", share))
    packed = gzip.compress(json.dumps(data, separators=(",", ":")).encode(), 6, mtime=0)
    on_progress("Drawing the figures", 0)
    plates = figures(explanation) if plates is None else plates
    templates = Environment(
        loader=PackageLoader(__package__, "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["number"] = _number
    page = templates.get_template("page.html").render(
        title=title or team.description.game.name,
        found=explanation,
        team=team,
        model=_model(team),
        has_class_attention=team.blueprint.encoder_is(EDA3),
        episode_return=interval(explanation.sample.figures["episode_return"]),
        skipped=explanation.skipped | skipped,
        pictures={name: _picture(plate) for name, plate in plates.items()},
        replay=base64.b64encode(packed).decode(),
    )
    Location.at(path).write_bytes(page.encode(errors="replace"))


def _model(team: Team) -> str:
    blueprint = team.blueprint
    encoder = blueprint.encoder or "relay"
    parts = [
        {"eda3": "eDA3", "cnn": "CNN", "mlp": "MLP", "pixels": "Picture CNN"}.get(encoder, encoder)
    ]
    if channel := blueprint.channel:
        name, message = (
            {"tarmac": "TarMAC", "relay": ""}.get(channel.name, channel.name),
            channel.settings.get("message"),
        )
        parts.append(", ".join(filter(None, [name, message and f"message: {message}"])))
    return " · ".join([*parts, team.description.algorithm.removeprefix("Team")])


@styled()
def _picture(plate: Plate) -> dict[str, object]:
    file = io.BytesIO()
    plate.figure.savefig(file, format="tiff", dpi=DPI)  # uncompressed, as it is compressed next
    plate.figure.set_layout_engine("none")
    url = data_url(Image.open(file).convert("RGB"), quality=86, method=2)
    return {"url": url, "width": round(115 * plate.figure.get_figwidth())}


def _number(value: float | None, spec: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, spec).replace("-", "−")
