"""The real command on an object store, a full disk and a read-only one."""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from pyarrow import fs

import rllib_models

SECRET, GAME_KEY = "wJalr%2FK7MDENG", "hunter2-valid"
TINY = """\
tiny:
  run: TeamDQN
  env: tests.toy_games:Locked
  stop: {training_iteration: 2}
  config:
    seed: 0
    env_config: {api_key: {from_env: GAME_KEY}}
    num_envs_per_env_runner: 5
    min_sample_timesteps_per_iteration: 40
    num_steps_sampled_before_learning_starts: 20
    train_batch_size: 16
    replay_buffer_config: {capacity: 200}
"""


@pytest.fixture
def locked(project, monkeypatch, scratch):
    """A project whose game needs a key."""
    project.write(TINY)
    for name, value in {"GAME_KEY": GAME_KEY, "AWS_EC2_METADATA_DISABLED": "true"}.items():
        monkeypatch.setenv(name, value)
    project.env = os.environ | {
        "PYTHONPATH": str(Path(__file__).parents[2]),
        "TMPDIR": str(scratch),
    }
    return project


@pytest.fixture
def bucket(locked):
    """Gives the URI of a path in a bucket of an S3 server on loopback."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = "scheme=http&endpoint_override={}:{}&region=us-east-1".format(
        *server.get_host_and_port()
    )

    def uri(path):
        return f"s3://ID:{SECRET}@bucket/{path}?{options}"

    fs.FileSystem.from_uri(uri("") + "&allow_bucket_creation=true")[0].create_dir("bucket")
    yield uri
    server.stop()


def test_a_run_on_s3_resumes_restores_and_opens_and_no_secret_is_kept(
    locked, bucket, rllib, tmp_path, monkeypatch, scratch
):
    storage = ("--storage-path", bucket("results"))
    locked.train(*storage, "--resume", "--json").finish()
    more = locked.train(*storage, "--resume", "--set=stop.training_iteration=3").finish()
    assert "Resuming s3://bucket/results/tiny/" in more.err
    last = ("--set=stop.training_iteration=4", "--restore", bucket("results/tiny/latest"))
    locked.train(*storage, *last).finish()
    said = [text for command in locked.commands for text in (command.out, command.err)]

    def run(*arguments, status=0):
        code, out, err = rllib(*arguments)
        said.extend((out, err))
        assert code == status, err
        return out

    team = rllib_models.load(bucket("results/tiny"), ["tests.toy_games"])
    assert [each.description.steps_trained for each in team.history()] == [0, 40, 80, 120, 160]
    expected = rllib_models.evaluate(team, 5).summary()
    filesystem, path = fs.FileSystem.from_uri(bucket("results"))
    (download := tmp_path / "download").mkdir()
    fs.copy_files(path, str(download), source_filesystem=filesystem)
    terms = ("--import=tests.toy_games", "--json", "--episodes=5")
    for place in (bucket("results/tiny"), bucket("results/tiny/latest"), download / "tiny/latest"):
        assert json.loads(run("evaluate", place, *terms)) == expected
    run("explain", bucket("results/tiny"), *terms, "--out=page.html")
    run("evaluate", bucket("results"), *terms, "--out=scores")
    for place in (bucket("results"), download):
        rows = json.loads(run("compare", place, "--json"))["rows"]
        assert [row["trials"][0]["steps"] for row in rows] == [120, 160]
    run("evaluate", bucket("nothing"), status=2)
    run("evaluate", bucket("results").replace("%2F", "/"), status=2)
    run("train", locked.own / "x.yaml", *storage, *last, "--dry-run")
    run("evaluate", download / "tiny", "--set=env_config.api_key=hunter2", status=2)
    run("train", locked.own / "x.yaml", "--set=config.env_config.api_key=hunter2", status=2)

    # The command that it suggests works as printed, given the login in the usual variables.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "ID")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "any")
    assert "episode_return" in run(*shlex.split(more.out.partition(" rllib ")[2]))

    written = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    for text in (*written, *(each.encode() for each in said)):
        for secret in (b"wJalr", b"K7MDENG", b"hunter2"):
            assert secret not in text and secret.hex().encode() not in text
    assert not list(scratch.glob("ray*"))


@pytest.fixture
def disk(tmp_path):
    """A real file system of 4 MB, and the means to mount it again with other options."""
    (folder := tmp_path / "disk").mkdir()

    def mount(options):
        command = ["mount", "-t", "tmpfs", "-o", options, "tmpfs", folder]
        return subprocess.run(command, capture_output=True).returncode

    if mount("size=4m"):
        pytest.skip("This user may not mount a file system.")
    yield folder, mount
    subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_full_disk_and_a_read_only_one_end_the_run_with_one_message(locked, disk, rllib, scratch):
    folder, mount = disk
    locked.write(
        TINY.replace("iteration: 2", "iteration: 3")
        + "    callbacks: saboteur:Saboteur\n    model: {custom_model_config: {hiddens: [8]}}\n"
        + f"  checkpoint_freq: 1\n  storage_path: {folder}\n"
    )
    locked.env["SABOTEUR"] = str(locked.folder)
    hold, command = locked.order("hold", 0, 2), locked.train()
    command.until(lambda: 2 in locked.iterations(0))
    with pytest.raises(OSError, match="No space"):
        (folder / "ballast").write_bytes(bytes(2**22))
    hold.unlink()
    command.finish(2)
    assert command.err.count("No space left on device") == 1 and "Traceback" not in command.err
    assert "Free some space there. Then run the same command with --resume." in command.err
    trial = folder / "tiny/latest/trial_000"
    assert json.loads((trial / "trial.json").read_text())["status"] == "waiting"
    assert [each.name for each in trial.glob("checkpoint_*")] == ["checkpoint_000000"]
    assert not [*folder.rglob("*.draft"), *scratch.glob("ray*")]

    (folder / "ballast").unlink()
    assert mount("remount,ro") == 0
    for flags in ([], ["--resume"]):
        status, _, err = rllib("train", locked.own / "x.yaml", *flags)
        assert status == 2 and "cannot be written: Read-only file system" in err
    assert rllib("evaluate", folder / "tiny", "--import=tests.toy_games", "--episodes=1")[0] == 0

    assert mount("remount,rw") == 0
    locked.train("--resume").finish()
    assert locked.iterations(0) == [1, 2, 2, 3]
