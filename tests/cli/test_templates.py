"""The Slurm templates under bash, with programs that only write down how they were called."""

import os
import signal
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """\
#!/bin/bash
trap 'echo saved >> "$CALLS"; exit 143' TERM
echo "$(basename "$0") $*" >> "$CALLS"
if [[ $0 == *rllib ]]; then
    while [[ -z $ENDS_WITH ]]; do sleep 0.05; done
    exit "$ENDS_WITH"
fi
"""


@pytest.mark.parametrize("ends_with", ["", "0", "2"])
@pytest.mark.parametrize("template", ["node", "cluster"])
def test_a_job_is_requeued_when_its_time_is_up_and_only_then(tmp_path, template, ends_with):
    for name in ("rllib", "ray", "srun", "scontrol", "openssl"):
        (tmp_path / name).write_text(PROGRAM)
        (tmp_path / name).chmod(0o755)
    (calls := tmp_path / "calls").touch()
    slurm = {"SLURM_CPUS_PER_TASK": "16", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "4"}
    env = slurm | {"SLURMD_NODENAME": "first", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    script = ROOT / f"docs/templates/slurm-{template}.sbatch"
    assert "#SBATCH --signal=B:USR1@" in script.read_text()
    env |= {"CALLS": str(calls), "ENDS_WITH": ends_with}
    with subprocess.Popen(
        ["bash", script, "my sweep.yaml"], env=env, stdout=subprocess.PIPE
    ) as job:
        if not ends_with:
            while "rllib" not in calls.read_text():
                assert job.poll() is None
                time.sleep(0.2)
            job.send_signal(signal.SIGUSR1)
        job.communicate(timeout=60)  # The steps that it left in the background hold the pipe too.
        assert job.returncode == int(ends_with or 143)
    lines = calls.read_text().splitlines()
    assert (lines[-2:] == ["saved", "scontrol requeue 7"]) == (not ends_with)
    steps = [line for line in lines if line.startswith("srun")]
    assert len(steps) == (2 if template == "cluster" else 0)
    assert all("--cpus-per-task 16" in step for step in steps)


def test_what_needs_rays_job_tools_names_the_extra_that_has_them(rllib, monkeypatch):
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"][
        "optional-dependencies"
    ]
    assert "ray[default]" in extras["cluster"]
    assert "collectgame[cluster]" in (ROOT / "docs/templates/kuberay-job.yaml").read_text()
    monkeypatch.setitem(sys.modules, "virtualenv", None)
    flags = ("--algo=PPO", "--env=CartPole-v1", "--set=runtime_env.pip=[six]", "--dry-run")
    status, _, err = rllib("train", *flags)
    assert (
        status == 2
        and 'runtime_env.pip needs an extra. In a clone: pip install ".[cluster]"' in err
    )
