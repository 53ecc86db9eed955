"""The memory that a team's networks take, measured on the torch modules themselves.

One policy of each kind is built and run on a few blank observations. What is too large for that is
measured at three small sizes of the setting that makes it so, and extrapolated.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from collectgame.settings import UsageError, located
from rllib_models.machine import format_bytes, machine_memory
from rllib_models.networks.blueprint import Agent, Blueprint, model_class
from rllib_models.networks.checks import blank_inputs, check_channel, check_encoder, check_stacking
from rllib_models.networks.metering import (
    Meter,
    TooLarge,
    bytes_of,
    measure_cheaply,
    metered,
    weight_bytes,
)
from rllib_models.networks.policy import Policy
from rllib_models.networks.size_settings import resized, size_settings, to_lower
from rllib_models.networks.stacking import is_stackable
from rllib_models.networks.team import remembered

MODEST = 4096
"""With a larger setting, a single operation could take gigabytes before the meter sees it."""
SIZE_STEP = 8
"""A setting that is too large to try is tried at once, twice and three times this."""
SPARSE_SHARE = 0.25
"""A table holds only the patches that differ from the background: about this share."""


class Footprint(NamedTuple):
    """In bytes. Activations are what a pass keeps for its backward pass."""

    weights: int
    """Of the whole team."""
    encoder: int
    """One agent's activations for one sample, in the encoder."""
    head: int
    """The same in the head."""
    core: int
    """The whole team's activations for one step, in its recurrent cores and its channel."""
    state: int
    """What the team carries from one step of a game to the next, and draws for that step."""
    remembered: int = 0
    """The part of that which replay keeps for each step."""


_measured: dict[tuple[Any, ...], Footprint] = {}


def footprint(blueprint: Blueprint) -> Footprint:
    """It runs `checks` on the way, and so refuses a model that does not keep to its interface."""
    kinds: dict[tuple[Any, ...], Agent] = {}
    owners = Counter(kinds.setdefault(a.kind, a).name for a in blueprint.owners)
    longest = max(blueprint.agents, key=lambda agent: math.prod(agent.shape))
    found = []
    for agent in kinds.values():
        # A talker's layers depend on the longest observation in its team.
        pair = blueprint.model_copy(update={"agents": (agent, longest)})
        own = _cached(pair, len(blueprint.agents))
        found.append(own._replace(weights=own.weights * owners[agent.name]))
    weights, *others = zip(*found, strict=True)
    return Footprint(sum(weights), *map(max, others))


def check_weights_fit(blueprint: Blueprint) -> None:
    """Refuse a team that this process could not even hold."""
    needed, available = footprint(blueprint).weights, machine_memory()
    if needed > available:
        raise _refusal(blueprint, format_bytes(needed), available)


def _refusal(blueprint: Blueprint, needed: str, available: int) -> UsageError:
    return UsageError(
        f"The team's networks alone need {needed} of memory, and this machine has "
        f"{format_bytes(available)}. Lower {' or '.join(to_lower(size_settings(blueprint)))}."
    )


def _cached(blueprint: Blueprint, team_size: int) -> Footprint:
    # A notebook may define the user's class anew under the same name.
    key = (repr(blueprint), team_size, *map(model_class, blueprint.imported))
    if key not in _measured:
        _measured[key] = _of_first_agent(blueprint, team_size)
    return _measured[key]


def _of_first_agent(blueprint: Blueprint, team_size: int) -> Footprint:
    """With the weights of one policy."""
    measure, settings = partial(_measure, blueprint, team_size), size_settings(blueprint)
    with suppress(TooLarge):
        return measure_cheaply(measure, all(setting.size <= MODEST for setting in settings))
    sizes = [SIZE_STEP, 2 * SIZE_STEP, 3 * SIZE_STEP]
    if large := [s for s in settings if s.size > sizes[-1] and s.growth > 1]:
        setting = max(large, key=lambda s: s.growth)
        with suppress(UsageError):  # The model may not allow these sizes.
            small = [_cached(resized(blueprint, setting, size), team_size) for size in sizes]
            columns = zip(*small, strict=True)
            return Footprint(*(_extrapolate(x, SIZE_STEP, setting.size) for x in columns))
    available = machine_memory()
    try:
        with metered("cpu", available, math.inf) as meter:
            return measure(meter)
    except TooLarge:
        raise _refusal(blueprint, f"more than {format_bytes(available)}", available) from None


def _measure(blueprint: Blueprint, team_size: int, meter: Meter) -> Footprint:
    agent, longest = blueprint.agents
    with located("model.custom_model"):
        policy = blueprint.build_policy(agent)
    encoder, head = policy.encoder, policy.head
    reader: Any = policy.core or encoder
    deep = encoder.tokens is not None and encoder.rows_per_sample > 1
    tabulates = vars(encoder).get("find_patches") and not deep

    def encode(batch: int) -> None:
        check_encoder(str(blueprint.encoder), encoder, torch.zeros(batch, *agent.shape))

    def decide(batch: int) -> None:
        features = torch.zeros(batch, reader.width, requires_grad=True)
        head(features).log_softmax(-1)
        if blueprint.head.is_policy:
            head.value(features, torch.zeros(batch, blueprint.head.state_size))  # type: ignore[operator]

    plain = _per_sample(meter, encode)
    encoding = _per_sample(meter, encode, _tabulated_bytes) if tabulates else plain
    deciding, core, state, kept = _per_sample(meter, decide), 0, 0, 0
    if policy.core and agent.shape == longest.shape:  # The largest figures stand for the team.
        teams = [_of_team(blueprint, policy, n, meter) for n in range(1, min(team_size, 3) + 1)]
        passes, state, kept = (_extrapolate(x, 1, team_size) for x in zip(*teams, strict=True))
        core = max(0, passes - team_size * (plain + deciding))
    if torch.get_default_device().type == "cpu":
        if is_stackable(encoder):
            check_stacking(blueprint, agent)
        if blueprint.channel and blueprint.imported and team_size > 1:
            check_channel(blueprint.model_copy(update={"agents": (longest,)}))
    return Footprint(weight_bytes(policy), encoding, deciding, core, state, kept)


def _of_team(blueprint: Blueprint, policy: Policy, size: int, meter: Meter) -> tuple[int, ...]:
    """One step's `core`, `state` and `remembered`, for `size` agents that all use `policy`."""
    agent = blueprint.agents[0]
    team = blueprint.model_copy(update={"agents": (agent,) * size})
    network = team.connect({agent.policy: policy})
    steps, memory = blank_inputs(network, 1, 1)
    state = bytes_of(*steps.draws.values(), *memory.values())
    passes = _per_sample(meter, lambda batch: network(*blank_inputs(network, 1, batch)))
    return passes, state, bytes_of(*remembered(memory).values())


def _per_sample(
    meter: Meter, run: Callable[[int], object], size: Callable[[Tensor], int] = bytes_of
) -> int:
    """The difference between two batches leaves out the weights, which are saved too."""
    two, three = (sum(map(size, meter.saved_by(partial(run, batch)))) for batch in (2, 3))
    return max(0, three - two)


def _tabulated_bytes(tensor: Tensor) -> int:
    """What a pass over a table keeps in place of a plain tensor. It copies no observation."""
    if not tensor.requires_grad:
        return 0
    return round(bytes_of(tensor) * (SPARSE_SHARE if tensor.ndim > 2 else 1))


def _extrapolate(values: Sequence[int], step: int, at: int) -> int:
    """The parabola through `values` at `step`, twice and three times that.

    Sizes grow with a depth or a width, or with its square, as a square layer's does.
    """
    if at <= step * len(values):
        return values[(at - 1) // step]
    first, second, third = values
    slope, bend, beyond = max(0, third - second), max(0, third - 2 * second + first), at - 3 * step
    return third + slope * beyond // step + bend * beyond * (beyond + step) // (2 * step**2)
