"""The real command, stopped in every way and resumed."""

import json
import os
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest

TINY = """\
tiny:
  run: TeamDQN
  env: collect_v0
  stop: {training_iteration: %d}
  config:
    seed: %s
    callbacks: saboteur.Saboteur
    min_sample_timesteps_per_iteration: 400
    num_steps_sampled_before_learning_starts: 200
    target_network_update_freq: 1000
    env_config: {view: local, max_cycles: 7}
    model: {custom_model: mlp}
"""


@pytest.fixture
def proxy():
    """A proxy that answers nothing and remembers what was asked of it."""

    class Recorder(BaseHTTPRequestHandler):
        def parse_request(self):
            server.requests.append(self.raw_requestline)
            return False

    with ThreadingHTTPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def results(trial):
    return [json.loads(line) for line in (trial / "result.json").read_text().splitlines()]


def team(trial):
    [file] = trial.glob("checkpoint_*/team.safetensors")
    from rllib_models import saved

    description, weights, _ = saved.read(file)
    arrays = {(agent, name): a.tobytes() for agent in weights for name, a in weights[agent].items()}
    return description.steps_trained, arrays


def test_a_run_keeps_to_this_machine_and_survives_every_way_of_ending_it(project, proxy, scratch):
    project.write(TINY % (10, 0))
    latest, home = project.folder / "results/tiny/latest", project.folder / "home"
    home.mkdir()
    # Only the command's own guard may be at work.
    kept = {k: v for k, v in project.env.items() if k[:4] != "RAY_" and "proxy" not in k.lower()}
    address = f"http://127.0.0.1:{proxy.server_port}"
    project.env = kept | {"HOME": str(home), "http_proxy": address, "https_proxy": address}
    project.env |= {"OMP_NUM_THREADS": "8", "TMPDIR": str(scratch)}

    def held_at(iteration, *flags):
        (project.folder / "played").unlink(missing_ok=True)
        hold, command = project.order("hold", 0, iteration), project.train(*flags)
        command.until(lambda: iteration in project.iterations(0))
        return command, hold

    command, hold = held_at(2, "--resume")
    sockets = [socket for member in command.family() for socket in member.net_connections()]
    hosts = {end.ip.removeprefix("::ffff:") for s in sockets for end in (s.laddr, s.raddr) if end}
    assert sum(socket.status == "LISTEN" for socket in sockets) >= 4
    assert all(ip_address(host).is_loopback for host in hosts), hosts
    hold.unlink()
    command.finish()
    whole = latest.resolve() / "trial_000"
    assert "starting afresh" in command.err
    assert "steps/s" in command.err and "\x1b" not in command.err
    where = f"results/tiny/{whole.parent.name}"
    assert command.out == f"Results are in {where}. Next: rllib evaluate {where}\n"
    assert {entry["threads"] for entry in project.played()} == {1}
    expected = team(whole)

    assert not list(scratch.glob("ray*"))

    command, hold = held_at(5, "--checkpoint-freq", "3")
    assert list(scratch.glob("ray*"))
    command.kill()
    assert not list(scratch.glob("ray*"))
    hold.unlink()
    assert latest.resolve() != whole.parent

    for iteration, first, number in [(6, 4, signal.SIGTERM), (8, 7, signal.SIGINT)]:
        command, hold = held_at(iteration, "--resume", "--checkpoint-freq", "0")
        os.killpg(command.process.pid, number)  # As a terminal or `timeout` sends it.
        command.until(lambda command=command: "Saving checkpoints" in command.err)
        hold.unlink()
        assert "--resume" in command.finish(128 + number).out
        assert project.iterations(0) == list(range(first, iteration + 1))

    project.train("--resume").finish()
    resumed = latest / "trial_000"
    assert project.iterations(0) == [7, 8, 9, 10]
    assert team(resumed) == expected == team(whole)
    for key in ("training_iteration", "num_env_steps_sampled_lifetime"):
        assert [row[key] for row in results(resumed)] == [row[key] for row in results(whole)]

    project.train("--restore", str(latest), "--set", "stop.training_iteration=11").finish()
    assert project.iterations(0) == [7, 8, 9, 10, 11]
    assert team(latest / "trial_000")[0] == expected[0] + 400
    assert proxy.requests == []
    assert not {".ray", "ray_results"} & {entry.name for entry in home.iterdir()}


def test_a_sweep_outlives_its_driver_a_worker_and_a_nan(project, rllib):
    storage = project.folder / "storage"
    project.write(
        TINY % (4, "{grid_search: [0, 1, 2]}")
        + f"  storage_path: {storage.as_uri()}\n  max_concurrent_trials: 1\n  checkpoint_freq: 1\n"
    )
    hold = project.order("hold", 1, 2)
    command = project.train()
    command.until(lambda: 2 in project.iterations(1))
    command.kill()
    hold.unlink()

    project.order("die", 1, 3)
    project.order("poison", 2, 2)
    command = project.train("--resume", "--json").finish(1)
    assert project.iterations(0) == [1, 2, 3, 4]
    assert project.iterations(1) == [1, 2, 2, 3, 3, 4]
    assert project.iterations(2) == [1, 2]

    outcome = json.loads(command.out)["tiny"]
    assert [trial["status"] for trial in outcome["trials"]] == ["finished", "finished", "diverged"]
    assert outcome["fresh_score"]["episodes"] == 100
    run = storage / "tiny/latest"
    assert [row["training_iteration"] for row in results(run / "trial_001_seed=1")] == [1, 2, 3, 4]
    assert json.loads((run / "trial_001_seed=1/params.json").read_text())["run"] == "TeamDQN"
    assert team(run / "trial_002_seed=2")[0] == 400
    best = max(outcome["trials"][:2], key=lambda trial: trial["score"])
    assert outcome["best"] == best["path"]

    status, out, _ = rllib("evaluate", run, "--json", "--seed", outcome["fresh_score"]["seed"])
    assert (status, json.loads(out)) == (0, outcome["fresh_score"])

    status, out, err = rllib("train", "file", project.own / "x.yaml", "--resume")
    assert status == 1
    assert "Nothing is left to train" in err and "seed=2 diverged" in err
    assert out.split()[:3] == ["rank", "settings", "episode_return_mean"]
    assert "2/3" in out and "100 fresh episodes" in out
