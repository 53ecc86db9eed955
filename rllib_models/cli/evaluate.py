"""`rllib evaluate`: score trained teams on fresh episodes."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from collectgame.settings import UsageError
from rllib_models.cli import options
from rllib_models.cli.printing import figure, progress_bar, quiet, say, show, show_json, show_table

if TYPE_CHECKING:
    from rllib_models.experiment.scoring import Request

MAX_EPISODES = 1_000_000


def evaluate(
    teams: Annotated[
        list[str],
        Argument(
            metavar="TEAM...", help="Run, trial or checkpoint folders or URIs, or team files."
        ),
    ],
    episodes: Annotated[
        int | None, Option(min=1, metavar="N", help="How many to play [100].")
    ] = None,
    seed: options.Seed = 0,
    epsilon: Annotated[float, Option(metavar="E", help="The share of random actions.")] = 0.0,
    explore: options.Explore = False,
    changes: options.Changes = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUES", help="As noise=0,0.5,1 or epsilon=0,0.05. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Keep each trial's scores, for `rllib compare`.")
    ] = None,
    as_json: options.AsJson = False,
    video: Annotated[Path | None, Option(metavar="FILE", help="Also record one episode.")] = None,
    render: Annotated[bool, Option("--render", help="Also show one episode live.")] = False,
    imports: options.Imports = None,
    steps: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop with the episode that reaches N steps.")
    ] = None,
    algo: Annotated[
        str | None, Option("--algo", "--run", metavar="NAME", help="Checked against the team's.")
    ] = None,
    env: Annotated[str | None, Option(metavar="NAME", help="Checked against the team's.")] = None,
    config: Annotated[
        str | None, Option(metavar="JSON", help="Changes to env_config, channel or explore.")
    ] = None,
) -> None:
    """Score a trained team on fresh episodes. It starts no Ray.

    A sweep stands for its best team. With several folders, --grid or --out, every trial plays.
    """
    every_trial = len(teams) > 1 or grid or out
    if every_trial and (video or render or steps or algo or env):
        raise UsageError(
            "--video, --render, --steps, --algo and --env are for one team. Leave them out, or "
            "name one team without --grid and --out."
        )
    with quiet():
        from rllib_models.experiment import scoring
        from rllib_models.experiment.cluster import guard_environment

        guard_environment()
        overrides = options.overrides(changes, config)
        request = scoring.Request(
            episodes=episodes or (min(steps, MAX_EPISODES) if steps else 100),
            seed=seed,
            epsilon=epsilon,
            explore=overrides.pop("explore", explore),
            overrides=overrides,
            imports=options.imported(imports),
            steps=steps,
        )
        if every_trial:
            summary = _score_trials(teams, request, grid or [], out)
        else:
            _check_names(teams[0], algo, env)
            summary = _score_team(teams[0], request, video, render)
    if as_json:
        show_json(summary)
    elif every_trial:
        _show_rows(summary)
    else:
        _show_summary(summary)


def _score_team(path: str, request: "Request", video: Path | None, render: bool) -> dict[str, Any]:
    from rllib_models.experiment import scoring
    from rllib_models.runs.locate import find_playable, is_stock

    if video or render:
        if is_stock(find_playable(path)):
            raise UsageError(
                "--video and --render need a saved team. To watch a stock checkpoint, add "
                "--set env_config.render_mode=human."
            )
        _watch(path, request, video, render)
    with _counter(None if request.steps else request.episodes) as on_progress:
        return scoring.score(path, request, on_progress).summary()


def _score_trials(
    places: list[str], request: "Request", axes: list[str], out: Path | None
) -> dict[str, Any]:
    from rllib_models.compare import scoring_grid
    from rllib_models.runs.scores_file import write_file
    from rllib_models.storage import prepare_folder

    jobs, notes = scoring_grid.plan(places, request, scoring_grid.parse_grid(axes))
    for note in notes:
        say(note)
    folder = out and prepare_folder(out)
    rows, files, done = [], [], itertools.count(1)
    with _counter(sum(len(job.requests) for job in jobs)) as on_progress:
        for job in jobs:
            trial = job.play(lambda: on_progress(next(done)))
            if folder:
                files.append(str(write_file(trial, folder)))
            rows += [
                {"trial": trial.title, "training_seed": trial.seed, "steps": trial.steps}
                | score.model_dump(include={"epsilon", "overrides"})
                | {f"{name}_mean": value for name, value in score.figures.items()}
                for score in trial.scores
            ]
    if out:
        say(f"The scores are in {out}. `rllib compare` turns them into tables and figures.")
    terms = {"episodes": request.episodes, "seed": request.seed, "explore": request.explore}
    return terms | {"rows": rows, "files": files}


def _show_rows(summary: dict[str, Any]) -> None:
    from rllib_models.runs.points import describe

    rows = [
        [
            r["trial"],
            describe(r["overrides"]),
            f"{r['epsilon']:g}",
            figure(r.get("episode_return_mean")),
        ]
        for r in summary["rows"]
    ]
    show(f"{summary['episodes']} episodes each, seed {summary['seed']}")
    show_table(["trial", "played with", "epsilon", "mean return"], rows, left=2)


def _show_summary(summary: dict[str, Any]) -> None:
    names = [key.removesuffix("_mean") for key in summary if key.endswith("_mean")]
    rows = [
        [name, figure(summary[f"{name}_mean"]), figure(summary[f"{name}_std"])] for name in names
    ]
    show(f"{summary['episodes']} episodes, seed {summary['seed']}, epsilon {summary['epsilon']:g}")
    show_table(["", "mean", "std"], rows)


def _check_names(path: str, algo: str | None, env: str | None) -> None:
    """Ray's own command needed these flags. A team knows both, so they only have to agree."""
    from rllib_models.experiment.scoring import trained_with

    if algo or env:
        for flag, given, own in zip(
            ("--algo", "--env"), (algo, env), trained_with(path), strict=True
        ):
            if given and given.lower() != own.lower():
                raise UsageError(f"{flag} {given}: {path} was trained with {own}. Leave it out.")


def _watch(path: str, request: "Request", video: Path | None, render: bool) -> None:
    from rllib_models.play.team import load

    team = load(path, request.imports)
    if video:
        from rllib_models.report.video import record

        terms = (request.seed, request.epsilon, request.explore, request.overrides)
        record(team, video.expanduser(), *terms)
        say(f"The video is in {video}.")
    if render:
        from rllib_models.experiment.scoring import play_live

        play_live(team.under(request.overrides), request)


@contextmanager
def _counter(total: int | None) -> Iterator[Callable[[int], None]]:
    with progress_bar("Playing") as advance:
        yield lambda done: advance("Playing", done / total if total else 0)
