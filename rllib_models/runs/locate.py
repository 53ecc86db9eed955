"""What a path or URI that a user gives stands for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from collectgame.settings import UsageError
from rllib_models.runs import layout
from rllib_models.runs.checkpoints import Checkpoint, lost_checkpoint
from rllib_models.runs.latest import latest_run, runs_in, without_latest
from rllib_models.runs.layout import DamagedError, read_json
from rllib_models.runs.results import read_log
from rllib_models.runs.scores_file import SUFFIX
from rllib_models.storage import Location, Where

PRETRAINED = Path(__file__).parents[1] / "pretrained"


def find_checkpoint(where: Where) -> Checkpoint | None:
    """The checkpoint itself, or the newest of the trial for which a folder stands.

    An experiment stands for its latest run, and a run for its only or its best trial. A damaged
    or missing checkpoint is not passed over, since an older team would be another result.
    """
    folder = without_latest(Location.at(where)).resolve()
    if checkpoint := Checkpoint.at(folder):
        return checkpoint
    if not Checkpoint.all_in(folder):
        folder = latest_run(folder) or folder
    if (best := folder / layout.BEST_FILE).exists():
        remedy = "Give the folder of one trial."
        folder /= str(read_json(best, "trial", remedy=remedy)["trial"])
        if not folder.exists():
            raise DamagedError.of(folder, f"It was the run's best. {remedy}")
    trials = (
        [folder] if Checkpoint.all_in(folder) else [*filter(Checkpoint.all_in, folder.iterdir())]
    )
    if len(trials) > 1:
        lines = [f"{folder} holds several trials. Name one:", *map(str, trials)]
        raise UsageError("\n  ".join(lines))
    if not trials:
        return None
    if lost := lost_checkpoint(trials[0], read_log(trials[0] / layout.RESULTS_FILE)):
        raise DamagedError.of(lost, "Copy it again, or name an older checkpoint.")
    return Checkpoint.all_in(trials[0])[-1]


def find_playable(where: Where) -> Location:
    """The team's file, or the stock checkpoint's settings, meant by a folder, a file or a name."""
    place = _existing(where)
    if place.is_file():
        return place
    if checkpoint := find_checkpoint(place):
        return checkpoint.playable()
    raise UsageError(f"{place} holds no saved team. Give a run, trial or checkpoint folder.")


def find_team(where: Where) -> Location:
    if is_stock(file := find_playable(where)):
        raise UsageError(
            f"{file.parent} holds no saved team, since it trained one of RLlib's default models. "
            "`rllib evaluate` scores it."
        )
    return file


def is_stock(playable: Location) -> bool:
    return playable.name == layout.STOCK_FILE


def history_of(team: Location) -> list[Location]:
    """The teams that were kept on the way to this one, the earliest first."""
    files = (team.parent / layout.HISTORY).iterdir()
    return [file for file in files if file.name.endswith(".safetensors")]


def find_trials(places: Iterable[Where]) -> list[Location]:
    """Every trial folder, lone team and scores file at or under `places`, each once."""
    found: list[Location] = []
    for place in map(_existing, places):
        if not (here := list(_search(place, set()))):
            raise UsageError(
                f"{place} holds no trial. Give a folder made by `rllib train`, or by "
                "`rllib evaluate --out`."
            )
        found += here
    return list(dict.fromkeys(found))


def trial_of(place: Location) -> Location | None:
    """The trial's folder that `place` is, or in one of whose checkpoints it lies."""
    if _is_trial(place):
        return place
    while place.parent != place:
        if place.name.startswith("checkpoint_") and _is_trial(place.parent):
            return place.parent
        place = place.parent
    return None


def title_of(where: Where) -> str:
    """The nearest name on the path that says which run this is."""
    place = without_latest(Location.at(where)).resolve()
    above, below = place, ""
    while above.parent != above:
        if (above / layout.RUN_FILE).is_file():  # its own name is a timestamp
            return f"{above.parent.name} {below}".strip()
        above, below = above.parent, above.name
    own = Path(place.name).stem if place.is_file() else place.name
    names = [own, *reversed(place.parent.path.split("/"))]
    return next(name for name in names if name != "team" and not name.startswith("checkpoint_"))


def _existing(where: Where) -> Location:
    place = without_latest(Location.at(where)).resolve()
    if place.exists():
        return place
    pretrained = {file.stem: file for file in sorted(PRETRAINED.glob("*.safetensors"))}
    if file := pretrained.get(str(where).lower()):
        return Location.at(file)
    raise UsageError(
        f"There is no team at {place}. Give a run, trial or checkpoint folder, or the name of "
        f"a pretrained team: {', '.join(pretrained)}."
    )


def _is_trial(folder: Location) -> bool:
    return any((folder / name).is_file() for name in (layout.PARAMS_FILE, layout.TRIAL_FILE))


def _search(place: Location, seen: set[Location]) -> Iterator[Location]:
    if place in seen:
        return
    seen.add(place)
    if place.name in (layout.PARAMS_FILE, layout.RESULTS_FILE):
        if _is_trial(place.parent):
            yield place.parent
    elif place.is_file() or _is_trial(place):
        yield place
    elif checkpoint := Checkpoint.at(place):
        if checkpoint.team() or (place / layout.STOCK_FILE).is_file():
            yield checkpoint.playable()
    else:
        runs = runs_in(place)
        for child in place.iterdir():
            duplicate = child.name == layout.LATEST and runs and child not in runs
            if not duplicate and (child.is_dir() or child.name.endswith(SUFFIX)):
                yield from _search(child.resolve(), seen)
