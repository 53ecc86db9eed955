"""`rllib train`: its forms and flags. `session` does the training."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from collectgame.settings import UsageError
from rllib_models.cli.options import AsJson, json_object

# The flags that overrule a key of the file. `renames` knows where the checkpoints' keys are today.
KEYS = {
    "algo": "run",
    "env": "env",
    "num_samples": "num_samples",
    "storage_path": "storage_path",
    "restore": "restore",
    "checkpoint_freq": "checkpoint_freq",
    "checkpoint_at_end": "checkpoint_at_end",
    "keep_checkpoints_num": "keep_checkpoints_num",
    "checkpoint_score_attr": "checkpoint_score_attr",
    "scheduler": "scheduler",
    "framework": "config.framework",
}


def text(*names: str, metavar: str, help: str) -> Any:
    return Option(*names, metavar=metavar, help=help)


def count(help: str, least: int = 0) -> Any:
    return Option(metavar="N", min=least, help=help)


def train(
    context: Context,
    source: Annotated[list[str] | None, Argument(metavar="[file FILE]", hidden=True)] = None,
    config_file: Annotated[str | None, Option("-f", "--config-file", hidden=True)] = None,
    changes: Annotated[
        list[str] | None,
        text("--set", metavar="KEY=VALUE", help="Change a key, as config.lr=3e-4. Repeatable."),
    ] = None,
    resume: Annotated[
        bool, Option("--resume", help="Continue the newest run of these settings, if there is one.")
    ] = False,
    allow_changes: Annotated[
        bool, Option("--allow-changes", help="Resume even if your modules or files have changed.")
    ] = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Check and print the trials, without starting Ray.")
    ] = False,
    as_json: AsJson = False,
    storage_path: Annotated[
        str | None,
        text("--storage-path", "--local-dir", metavar="DIR", help="A folder or URI [results]."),
    ] = None,
    algo: Annotated[
        str | None, text("--algo", "--run", metavar="NAME", help="TeamDQN, TeamPPO, PPO, ...")
    ] = None,
    env: Annotated[
        str | None, text(metavar="NAME", help="A game, Gymnasium id or package.module:factory.")
    ] = None,
    config: Annotated[str | None, text(metavar="JSON", help="The algorithm's settings.")] = None,
    stop: Annotated[str | None, text(metavar="JSON", help="When a trial ends.")] = None,
    experiment_name: Annotated[
        str | None, text(metavar="NAME", help="Name the experiment, or pick one from the file.")
    ] = None,
    num_samples: Annotated[int | None, count("How often to sample or repeat.", 1)] = None,
    restore: Annotated[
        str | None, text(metavar="CHECKPOINT", help="Start new trials from this checkpoint.")
    ] = None,
    checkpoint_freq: Annotated[int | None, count("Iterations between checkpoints.")] = None,
    checkpoint_at_end: Annotated[
        bool | None, Option(help="Save each trial as it ends [yes].", show_default=False)
    ] = None,
    keep_checkpoints_num: Annotated[int | None, count("Checkpoints kept per trial [1].", 1)] = None,
    checkpoint_score_attr: Annotated[
        str | None, text(metavar="METRIC", help="Keep the best by this. Prefix min- for lowest.")
    ] = None,
    scheduler: Annotated[str | None, text(metavar="NAME", help="fifo or asha.")] = None,
    scheduler_config: Annotated[str | None, text(metavar="JSON", help="ASHA's settings.")] = None,
    framework: Annotated[str | None, text(metavar="NAME", help="Only torch.")] = None,
    ray_address: Annotated[
        str | None, text(metavar="ADDRESS", help="Join a cluster: auto, or host:port.")
    ] = None,
    ray_num_cpus: Annotated[int | None, count("The CPUs of a local Ray.", 1)] = None,
    ray_num_gpus: Annotated[int | None, count("The GPUs of a local Ray.")] = None,
    ray_object_store_memory: Annotated[
        int | None, count("The bytes in a local Ray's object store.", 80 * 2**20)
    ] = None,
    verbose: Annotated[
        int,
        Option("-v", count=True, show_default=False, help="Show workers' output. -vv: Ray's logs."),
    ] = 0,
) -> None:
    """Train the experiments in a YAML file, or one given by flags.

    \b
      rllib train file experiment.yaml --set config.lr=3e-4
      rllib train --algo PPO --env CartPole-v1 --stop '{"training_iteration": 5}'
    """
    from rllib_models.cli import session
    from rllib_models.experiment.cluster import RayOptions
    from rllib_models.experiment.definition import Experiment, parse_change, read_drafts

    edits = [
        (key, value) for name, key in KEYS.items() if (value := context.params[name]) is not None
    ]
    for key, given in (("config", config), ("scheduler_config", scheduler_config)):
        values = json_object("--" + key.replace("_", "-"), given)
        edits += [(f"{key}.{name}", value) for name, value in values.items()]
    edits += [] if stop is None else [("stop", json_object("--stop", stop))]
    edits += map(parse_change, changes or [])
    # The mistakes in a draft are reported with those that checking it then finds.
    if file := _file(context, source or [], config_file):
        experiments = read_drafts(file, edits, experiment_name)
    elif algo is None:
        raise UsageError("Give a file, as `rllib train file X.yaml`, or else --algo and --env.")
    else:
        experiments = [Experiment.draft(experiment_name or "default", {}, edits)]
    sizes = (ray_num_cpus, ray_num_gpus, ray_object_store_memory)
    ray_options = RayOptions(None if ray_address == "local" else ray_address, *sizes, verbose > 0)
    session.run(experiments, ray_options, resume, allow_changes, dry_run, as_json, verbose)


def _file(context: Context, words: list[str], flag: str | None) -> str | Path | None:
    """The experiment file, which `rllib example run` finds by its name."""
    if context.info_name == "run":
        from rllib_models.experiment.examples import find

        if len(words) != 1 or flag:
            raise UsageError("Name one example. `rllib example list` shows them.")
        return find(words[0])
    if words == ["file"] and not flag:
        raise UsageError("Name the file: rllib train file X.yaml")
    files = [*(words[1:] if words[:1] == ["file"] else words), *filter(None, [flag])]
    if len(files) > 1:
        raise UsageError(f"Give one file, not {files}. Put quotes around a path with spaces.")
    return files[0] if files else None
