"""Score and explain the finished trials of some runs: `python -m evidence.record RUN...`

It does for each trial what `rllib evaluate --out` and `rllib explain --json` do, on the terms that
docs/results.md states. Trials that are already recorded are passed over.
"""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from rllib_models.compare.scoring_grid import plan
from rllib_models.experiment.scoring import Request
from rllib_models.explain.analysis import analyse
from rllib_models.explain.intervals import difference
from rllib_models.play.evaluation import batches, evaluate
from rllib_models.play.team import Team, load
from rllib_models.play.yardsticks import evaluate_yardstick
from rllib_models.runs.locate import find_trials
from rllib_models.runs.scores_file import SUFFIX, write_file
from rllib_models.runs.summaries import read_trial
from rllib_models.storage import Location, prepare_folder

HERE = Path(__file__).parent
EXPLAINED, PAIRED, GATES = ".explained.json", ".paired.json", ".gates.json"
SEED = 2027
"""No tuning has used it."""
EPISODES = 200
EXPLAINED_EPISODES = 20
AGAINST_THE_SCRIPT = ("collect-centred", "tracking-4v2-quick", "tracking-4v8")
UNEXPLAINED = re.compile("others|faults|relay|-tuning|-quick|-steps|-time|-paper|quickstart")
"""The experiments of which the page shows only returns."""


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
    elif trial.experiment.endswith("-messages") and team.network.link:
        grid = {"channel.noise": [0, 0.1, 0.5, 1]}
    elif trial.experiment.startswith("tracking-faults") and team.network.link:
        grid = {"channel.fault_rate": [0, 1]}
    beside: dict[str, Any] = {}
    explainable = team.blueprint.encoder == "eda3" or team.network.link
    if explainable and not UNEXPLAINED.search(trial.experiment):
        beside[EXPLAINED] = analyse(team, episodes=EXPLAINED_EPISODES, seed=SEED).summary()
    if trial.experiment in AGAINST_THE_SCRIPT:
        beside[PAIRED] = against_the_script(team, grid.get("epsilon", [0])[0])
    if trial.experiment == "tracking-faults-gated":
        beside[GATES] = gates_by_fault(team)

    (job,), _ = plan([folder], Request(episodes=EPISODES, seed=SEED, imports=modules), grid)
    file = write_file(job.play(), prepare_folder(kept))
    for suffix, content in beside.items():
        path = file.with_name(file.name.replace(SUFFIX, suffix))
        path.write_text(json.dumps(content) + "\n", "utf-8")
    print(file.relative_to(HERE))


def against_the_script(team: Team, epsilon: float) -> dict[str, Any]:
    """For each figure, the script's mean, and the team's lead over it on paired episodes."""
    game, terms = team.description.game, (EPISODES, SEED, epsilon)
    ours = evaluate(team, *terms).figures
    theirs = evaluate_yardstick("scripted", game.name, game.settings, *terms).figures
    return {
        name: {"script": theirs[name].mean(), "lead": difference(ours[name], theirs[name], True)}
        for name in ours.keys() & {"episode_return", "coverage_rate"}
    }


def gates_by_fault(team: Team) -> dict[str, float]:
    """For a team of two, the mean σ for a teammate's sound message, and for a faulty one."""
    sigmas, faults = [], []
    for batch in batches(team, 2 * EXPLAINED_EPISODES, SEED):
        for decision, playing in batch:
            traces = {name: x[0].numpy()[playing] for name, x in decision.forward.traces.items()}
            pairs = traces.get("pair_gate")
            sigmas.append(traces["gate"] if pairs is None else pairs[:, [0, 1], [1, 0]])
            faults.append(traces["faulty"][:, ::-1])
    sigma, faulty = np.concatenate(sigmas), np.concatenate(faults)
    return {"sound": float(sigma[~faulty].mean()), "faulty": float(sigma[faulty].mean())}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="folders that `rllib train` made")
    for found in find_trials(parser.parse_args().runs):
        record(found)
