"""No answer depends on what a copy has made of the link `latest`."""

import shutil
from pathlib import Path

import pytest

from rllib_models.runs.latest import mark_latest, runs_in
from rllib_models.runs.locate import find_team, find_trials
from rllib_models.runs.records import RunRecord
from rllib_models.storage import Location

COPIES = {
    "links kept": {"symlinks": True},
    "links followed": {},
    "links dropped": {"ignore": shutil.ignore_patterns("latest")},
}


def teams(experiment):
    places = (experiment, experiment / "latest", experiment / "latest/trial_000")
    return {find_team(place).read_bytes() for place in places}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_stands_for_the_newest_team_as_it_trains_on(new_run, advance, tmp_path, how):
    runs = sorted((new_run() for _ in range(2)), key=lambda run: run.folder)
    advance(advance(runs[0].add(0, {}, {}))), advance(runs[1].add(0, {}, {}))
    mark_latest(runs[0].folder)  # The older one was resumed last.
    copy = shutil.copytree(tmp_path / "results/x", tmp_path / "copy", **COPIES[how])
    assert teams(copy) == {b"2"}

    resumed = RunRecord.read(Location.at(copy / runs[0].folder.name))
    advance(resumed.trials[0])
    assert teams(copy) == {b"3"}
    assert len(find_trials([copy])) == 2

    before = len(list(copy.rglob("team.safetensors")))
    mark_latest(resumed.folder)
    assert (copy / "latest").resolve() == Path(resumed.folder)
    assert len(list(copy.rglob("team.safetensors"))) == before
    assert len(find_trials([copy])) == 2


def test_latest_copied_alone_is_a_run_of_its_own(new_run, advance, tmp_path):
    advance(new_run().add(0, {}, {}))
    copy = tmp_path / "copy/x"
    shutil.copytree(tmp_path / "results/x/latest", copy / "latest")
    assert teams(copy) == {b"1"}
    advance(advance(new_run(copy.parent).add(0, {}, {})))
    assert teams(copy) == {b"2"}
    assert len(runs_in(Location.at(copy))) == 2
