"""`rllib evaluate`: score trained teams on fresh episodes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from collectgame.settings import UsageError
from rllib_models.cli import options
from rllib_models.cli.compare import show_columns, show_cross_play
from rllib_models.cli.printing import figure, progress_bar, quiet, say, show, show_json, show_table
from rllib_models.imports import lasting_objects

if TYPE_CHECKING:
    from rllib_models.experiment.scoring import Request
    from rllib_models.runs.scores_file import Trial

MAX_EPISODES = 1_000_000


def evaluate(
    teams: Annotated[
        list[str],
        Argument(
            metavar="TEAM...",
            help="Run, trial or checkpoint folders or URIs, or team files. Or random or scripted.",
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
    partners: Annotated[
        list[str] | None,
        Option(
            "--partner",
            metavar="AGENT=TEAM",
            help="Let another team, or `random`, play that agent. Repeatable.",
        ),
    ] = None,
    cross_play: Annotated[
        bool, Option("--cross-play", help="Play every team with agents of every other.")
    ] = False,
    swap: Annotated[
        list[str] | None,
        Option(metavar="AGENT", help="Who comes from the other team in cross-play. Repeatable."),
    ] = None,
    by_group: Annotated[
        bool, Option("--by-group", help="In cross-play, pair only seeds of the same settings.")
    ] = False,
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
    env: Annotated[
        str | None,
        Option(metavar="NAME", help="A yardstick's game, or checked against the team's."),
    ] = None,
    config: Annotated[
        str | None, Option(metavar="JSON", help="Changes to env_config, channel or explore.")
    ] = None,
) -> None:
    """Score a trained team on fresh episodes. It starts no Ray.

    A sweep stands for its best team. With several folders, --grid, --out or --cross-play, every
    trial plays. `random` and `scripted` are yardsticks for the game that --env names.
    """
    yardstick = _yardstick(teams, env)
    every_trial = len(teams) > 1 or grid or out or cross_play
    watching = {"--video": video, "--render": render}
    if yardstick:
        several = {"--grid": grid, "--out": out, "--cross-play": cross_play}
        trained = several | {"--algo": algo, "--partner": partners}
        _refuse(watching | trained, f"for a trained team, and `{yardstick}` is a yardstick")
    if every_trial:
        others = watching | {"--steps": steps, "--algo": algo, "--env": env}
        _refuse(others, "for one team, without --grid, --out or --cross-play")
    if partners:
        _refuse(watching | {"--cross-play": cross_play}, "for teams without --partner")
    if not cross_play:
        _refuse({"--swap": swap, "--by-group": by_group}, "for --cross-play")
    with quiet():
        with lasting_objects():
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
            partners=_parse_partners(partners or []),
        )
        if yardstick and env:
            summary, show_text = _score_yardstick(yardstick, env, request), _show_summary
        elif cross_play:
            summary, show_text = _cross_play(teams, request, grid or [], out, swap or [], by_group)
        elif every_trial:
            summary, show_text = _score_trials(teams, request, grid or [], out), _show_rows
        else:
            _check_names(teams[0], algo, env)
            summary, show_text = _score_team(teams[0], request, video, render), _show_summary
    (show_json if as_json else show_text)(summary)


def _yardstick(teams: list[str], env: str | None) -> str | None:
    """The one that is asked for, if any. Without --env, a folder of that name is a team."""
    with lasting_objects():  # This is where torch is imported.
        from rllib_models.play.yardsticks import YARDSTICKS

    for name in teams:
        if name.lower() not in YARDSTICKS or (not env and Path(name).exists()):
            continue
        if not env or len(teams) > 1:
            raise UsageError(
                f"`{name}` plays by itself, and needs a game: rllib evaluate {name} --env GAME."
            )
        if Path(name).exists():
            say(f"This is the yardstick. To score the folder, write ./{name}.")
        return name.lower()
    return None


def _refuse(flags: dict[str, Any], purpose: str) -> None:
    for flag in filter(flags.get, flags):
        raise UsageError(f"{flag} is {purpose}. Leave it out.")


def _parse_partners(given: list[str]) -> dict[str, str]:
    partners = {}
    for text in given:
        agent, _, where = text.partition("=")
        if not (agent and where):
            raise UsageError(
                f"--partner {text!r} is not allowed. Write AGENT=TEAM or AGENT=random."
            )
        if agent in partners:
            raise UsageError(f"--partner: {agent} is given two partners. Name it once.")
        partners[agent] = "random" if where.lower() == "random" else where
    return partners


def _score_yardstick(name: str, env: str, request: "Request") -> dict[str, Any]:
    from rllib_models.experiment.scoring import score_yardstick
    from rllib_models.experiment.user_code import import_modules

    import_modules([], [Path.cwd()] if ":" in env else [])  # The game's module may lie there.
    with _counter(None if request.steps else request.episodes) as on_progress:
        return score_yardstick(name, env, request, on_progress).summary()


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
        summary = scoring.score(path, request, on_progress).summary()
    return summary | ({"partners": request.partners} if request.partners else {})


def _score_trials(
    places: list[str], request: "Request", axes: list[str], out: Path | None
) -> dict[str, Any]:
    from rllib_models.compare import scoring_grid

    jobs, notes = scoring_grid.plan(places, request, scoring_grid.parse_grid(axes))
    with _scoring(sum(len(job.requests) for job in jobs), notes) as on_score:
        return _keep((job.play(on_score) for job in jobs), request, out)


def _cross_play(
    places: list[str],
    request: "Request",
    axes: list[str],
    out: Path | None,
    swap: list[str],
    by_group: bool,
) -> tuple[dict[str, Any], Callable[..., None]]:
    """The summary, and what shows it as text."""
    from rllib_models.compare import cross_play, scoring_grid, tables
    from rllib_models.compare.groups import group_trials
    from rllib_models.compare.matrices import find_matrices

    grid = scoring_grid.parse_grid(axes)
    tournaments, notes = cross_play.plan(places, request, grid, swap, by_group)
    with _scoring(sum(tournament.cells for tournament in tournaments), notes) as on_score:
        played, trials = itertools.tee(t for each in tournaments for t in each.play(on_score))
        summary = _keep(played, request, out)
    matrices = find_matrices(group_trials(trials)[0])

    def show_text(summary: dict[str, Any]) -> None:
        show(f"{request.episodes} episodes in each cell, seed {request.seed}")
        for matrix in matrices:
            swapped = ", ".join(matrix.swapped)
            show(f"\n{matrix.label}: the row's team, with {swapped} from the column's")
            show_columns(tables.matrix_columns(matrix))
        show("")
        show_cross_play(matrices)

    return summary | {"cross_play": [matrix.summary() for matrix in matrices]}, show_text


def _keep(played: Iterable["Trial"], request: "Request", out: Path | None) -> dict[str, Any]:
    """The summary of the trials. Each one's file is written as soon as it has played."""
    from rllib_models.runs.scores_file import write_file
    from rllib_models.storage import prepare_folder

    folder, rows, files = out and prepare_folder(out), [], []
    for trial in played:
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
    for agent, partner in summary.get("partners", {}).items():
        show(f"{agent} is played by {partner}")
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

        record(team, video.expanduser(), *request.terms[1:])
        say(f"The video is in {video}.")
    if render:
        from rllib_models.experiment.scoring import play_live

        play_live(team.under(request.overrides), request)


@contextmanager
def _scoring(scores: int, notes: list[str]) -> Iterator[Callable[[], None]]:
    """Says the notes, and gives what is to be called after each of the scores."""
    for note in notes:
        say(note)
    done = itertools.count(1)
    with _counter(scores) as on_progress:
        yield lambda: on_progress(next(done))


@contextmanager
def _counter(total: int | None) -> Iterator[Callable[[int], None]]:
    with progress_bar("Playing") as advance:
        yield lambda done: advance("Playing", done / total if total else 0)
