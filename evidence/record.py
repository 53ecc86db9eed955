"""Score and explain the finished trials of some runs: `python -m evidence.record RUN...`

It does for each trial what `rllib evaluate --out` and `rllib explain --json` do, on the terms that
docs/results.md states. Trials that are already recorded are passed over.
"""

import argparse
import json
from pathlib import Path

from rllib_models.compare.scoring_grid import plan
from rllib_models.experiment.scoring import Request
from rllib_models.explain.analysis import analyse
from rllib_models.play.team import load
from rllib_models.runs.locate import find_trials
from rllib_models.runs.scores_file import SUFFIX, write_file
from rllib_models.runs.summaries import read_trial
from rllib_models.storage import Location, prepare_folder

HERE = Path(__file__).parent
EXPLAINED = ".explained.json"
SEED = 2027
"""No tuning has used it."""
EPISODES = 200
EXPLAINED_EPISODES = 20


def record(folder: Location) -> None:
    trial = read_trial(folder)
    kept = HERE / trial.experiment
    if trial.status != "finished" or any(kept.glob(f"*_{trial.id}{SUFFIX}")):
        return
    modules = [trial.game.partition(":")[0]] if ":" in trial.game else []
    team, others = load(folder, modules), trial.experiment.startswith("others-")
    grid: dict[str, list[float]] = {}
    if others:  # One team of each game also stands for random play.
        plain = trial.settings["run"] == "TeamPPO" and not team.blueprint.channel
        grid = {"epsilon": [0, 1]} if plain and trial.seed == 0 else {}
    elif team.description.game.name == "collect_v0":
        grid = {"epsilon": [0.05, 0]}
    elif team.network.link and team.blueprint.encoder:
        grid = {"channel.noise": [0, 0.1, 0.5, 1]}
    explained = None
    if not others and (team.blueprint.encoder == "eda3" or "channel.noise" in grid):
        explained = analyse(team, episodes=EXPLAINED_EPISODES, seed=SEED).summary()

    (job,), _ = plan([folder], Request(episodes=EPISODES, seed=SEED, imports=modules), grid)
    file = write_file(job.play(), prepare_folder(kept))
    if explained:
        explanation_of(file).write_text(json.dumps(explained) + "\n", "utf-8")
    print(file.relative_to(HERE))


def explanation_of(scores: Path) -> Path:
    return scores.with_name(scores.name.replace(SUFFIX, EXPLAINED))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="folders that `rllib train` made")
    for found in find_trials(parser.parse_args().runs):
        record(found)
