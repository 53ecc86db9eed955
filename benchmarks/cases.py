"""The trainings that the benchmarks time, as the settings of a trial."""

from itertools import product
from typing import Any

STEPS = "min_sample_timesteps_per_iteration"
STARTS = "num_steps_sampled_before_learning_starts"
COLLECT = {"env": "collect_v0", "env_config": {"view": "relative"}, "seed": 0}
DQN = COLLECT | {"hiddens": [128], "n_step": 3, "double_q": True, STARTS: 256}
TEAM_DQN = DQN | {"run": "TeamDQN", "train_batch_size": 256, STEPS: 3000}
EPOCHS = {"minibatch_size": 1000, "num_epochs": 3}
"""The same work in every version, whatever its defaults."""
PPO = COLLECT | EPOCHS
TEAM_PPO = PPO | {"run": "TeamPPO", "hiddens": [128], STEPS: 4000}
PAPER = COLLECT | {"run": "TeamIQN", "train_batch_size": 32, "training_intensity": 32}
PAPER |= {"optimizer": "rmsprop", "grad_clip": 0.1, "n_step": 1, "double_q": True}
PAPER |= {"target_network_update_freq": 200, "rollout_fragment_length": 1, STARTS: 0, STEPS: 200}
LARGE_BATCHES = {"train_batch_size": 800, "num_envs_per_env_runner": 200}
LARGE_BATCHES |= {"rollout_fragment_length": 1, "double_q": False, STEPS: 4000}


def model(name: str, **settings: Any) -> dict[str, Any]:
    return {"model": {"custom_model": name, "custom_model_config": settings}}


def cameras(scenario: str) -> dict[str, Any]:
    game = {"scenario": scenario, "observation": "centred", "frame_skip": 5}
    return {
        "run": "TeamPPO",
        "env": "tracking_v0",
        "env_config": game,
        "seed": 0,
        STEPS: 4000,
    } | EPOCHS


def crowd(collectors: int) -> dict[str, Any]:
    """An open field in the local view. The observations gain a channel for each agent."""
    cells = ("G.." * collectors).ljust(23 * 23, "g")
    rows = [f"#{cells[start : start + 23]}#" for start in range(0, len(cells), 23)]
    field = {"view": "local", "map": "\n".join(["#" * 25, *rows, "#" * 25])}
    return {"env": "collect_v0", "env_config": field, "seed": 0}


def every_model() -> dict[str, dict[str, Any]]:
    """Under every algorithm at its defaults, with 2, 4 and 40 agents."""
    cases = {}
    for run, name, agents in product(
        ("TeamDQN", "TeamIQN", "TeamPPO"), ("eda3", "cnn", "mlp", "tarmac"), (2, 4, 40)
    ):
        own: dict[str, Any] = {STARTS: 0, STEPS: 200 if agents == 40 else 1600}
        if run == "TeamPPO":
            own = EPOCHS | {STEPS: 2000}
        if name == "tarmac" and agents == 40:  # An iteration at the defaults would take minutes.
            own |= {STEPS: 128, "train_batch_size": 128, "num_envs_per_env_runner": 8}
        if name != "tarmac" or run == "TeamPPO":
            cases[f"{run}, {name}, {agents} agents"] = (
                crowd(agents) | model(name) | own | {"run": run}
            )
    return cases


SMALL_EDA3 = {"encoder": "eda3", "encoder_config": {"width": 32, "mlp_width": 64}}
TRAININGS: dict[str, dict[str, Any]] = {
    "TeamDQN": TEAM_DQN,
    "TeamDQN, batches of 800, no double Q": TEAM_DQN | LARGE_BATCHES,
    "TeamDQN, CNN": TEAM_DQN | model("cnn") | {STEPS: 600},
    "TeamDQN, depth 2": TEAM_DQN | model("eda3", depth=2) | {STEPS: 200},
    "TeamIQN, the paper's schedule in 50 games": PAPER,
    "TeamIQN, the paper's schedule in one game": PAPER | {"num_envs_per_env_runner": 1},
    "TeamPPO": TEAM_PPO,
    "TeamPPO, MLP on 4v2-0": cameras("4v2-0") | model("mlp", hiddens=[64]),
    "TeamPPO, TarMAC on 4v2-0": cameras("4v2-0")
    | model("tarmac", encoder_config={"hiddens": [64]}),
    "TeamPPO, TarMAC over eDA3 on 4v8-9": cameras("4v8-9") | model("tarmac", **SMALL_EDA3),
    "TeamPPO, the relay": {"run": "TeamPPO", "env": "CartPole-v1", STEPS: 4000}
    | EPOCHS
    | model("relay"),
}
