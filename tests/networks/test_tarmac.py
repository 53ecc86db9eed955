import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from collectgame.settings import UsageError
from rllib_models.networks.blueprint import Actions, Agent, Blueprint, ChannelSpec, Head
from rllib_models.networks.channel import Conditions, Steps
from rllib_models.networks.gate import make_gate

TIME, ENVS, AGENTS, SIZE = 6, 2, 3, 5


def build(teams=(0, 0, 0), core="tarmac", **settings):
    own = {"shape": (SIZE,), "actions": Actions(size=2), "encoder_config": {"hiddens": [4]}}
    agents = [Agent(name=str(i), policy=str(i), team=team, **own) for i, team in enumerate(teams)]
    conditions = {key: settings.pop(key) for key in Conditions.model_fields if key in settings}
    if core == "tarmac":
        settings |= {"state_size": 6, "key_size": 2, "value_size": 3}
    channel = ChannelSpec(name=core, config=settings, conditions=conditions)
    parts = {"encoder": "mlp" if core == "tarmac" else None, "channel": channel}
    torch.manual_seed(0)
    blueprint = Blueprint(agents=agents, head=Head(kind="ppo"), **parts)
    return blueprint.connect({agent.name: blueprint.build_policy(agent) for agent in agents})


def sequence(network, positions=None):
    rng, agents = np.random.default_rng(0), len(network.policies)
    draws = [network.draw(ENVS, rng, positions) for _ in range(TIME)]
    return Steps(
        torch.from_numpy(rng.standard_normal((TIME, ENVS, agents, SIZE), np.float32)),
        torch.arange(TIME)[:, None].repeat(1, ENVS),
        torch.ones(TIME, ENVS, agents, dtype=torch.bool),
        {name: torch.stack([draw[name] for draw in draws]) for name in draws[0]},
    )


def read_by_heads(result):
    """[time, env, agent, width]"""
    return torch.cat(result.features).unflatten(1, (-1, ENVS)).permute(1, 2, 0, 3)


def features(network, steps):
    return read_by_heads(network(steps, network.initial_memory(ENVS)))


def traces(network, steps):
    return network(steps, network.initial_memory(ENVS)).traces


def reached(network, steps, sender, t=0):
    """[time, agent]: whose features change when the sender sees something else at time t."""
    observations = steps.observations.clone()
    observations[t, :, sender] += 1
    changed = features(network, steps._replace(observations=observations))
    return (changed != features(network, steps)).any(3).any(1)


def open_gates(network):
    with torch.no_grad():
        for policy in network.policies:
            last = getattr(policy.core.gate, "out", policy.core.gate)
            last.weight.normal_()
            last.bias.fill_(0.4)
    return network


@pytest.mark.parametrize("gate", ["state", "pair"])
@pytest.mark.parametrize("bent", [False, True])
def test_the_stacked_pass_equals_the_papers_equations_agent_by_agent(bent, gate):
    network = open_gates(build(noise=0.3, gate=gate))
    for policy in network.policies:
        policy.core.project.bias.data.normal_()
        if bent:
            policy.core.project = torch.nn.Sequential(policy.core.project, torch.nn.Tanh())
    steps, cores = sequence(network), [policy.core for policy in network.policies]
    states = [torch.zeros(ENVS, 6)] * AGENTS
    for t in range(TIME):
        updated = []
        for receiver, (policy, core) in enumerate(zip(network.policies, cores, strict=True)):
            heard = torch.zeros(ENVS, 3)
            if t > 0:
                o = steps.observations[t - 1] + steps.draws["observation_noise"][t]
                h = torch.stack(
                    [c.message(s).tanh() for c, s in zip(cores, states, strict=True)], 1
                )
                h, o_hat = h + steps.draws["message_noise"][t, :, 0], core.project(o)
                if gate == "pair":
                    own = (torch.arange(AGENTS) == receiver).float().expand(ENVS, -1)[..., None]
                    sigma = core.gate(states[receiver], h, o_hat, own)
                else:
                    sigma = core.gate(states[receiver])[:, None]
                g = sigma * h + (1 - sigma) * o_hat
                scores = torch.einsum("ek,esk->es", core.query(states[receiver]), g[..., :2])
                heard = torch.einsum("es,esv->ev", (scores / 2**0.5).softmax(1), g[..., 2:])
            x = policy.encode(steps.observations[t, :, receiver]).features
            weights = torch.cat([core.see.weight, core.hear.weight], 1), core.recall.weight
            biases = core.see.bias + core.hear.bias, core.recall.bias
            updated.append(
                torch.gru_cell(torch.cat([x, heard], 1), states[receiver], *weights, *biases)
            )
        states = updated
    assert_close(features(network, steps)[-1, :, :, 4:], torch.stack(states, 1))


@pytest.mark.parametrize(("message", "reaches"), [("hidden", True), ("obs", False)])
def test_a_receivers_loss_reaches_the_senders_message_weights_unless_it_reads_obs(message, reaches):
    network = build(message=message)
    features(network, sequence(network))[:, :, 0].sum().backward()
    sender = network.policies[1]
    assert sender.core.message.weight.grad.any() == reaches
    assert sender.encoder.layers[0].weight.grad.any() == reaches


@pytest.mark.parametrize("core", ["tarmac", "relay"])
@pytest.mark.parametrize("form", ["state", "scalar"])
@pytest.mark.parametrize(
    ("sigma", "message", "other"), [(0, "obs", "hidden"), (1, "hidden", "obs")]
)
def test_a_gate_held_at_0_or_1_is_exactly_obs_or_hidden(core, form, sigma, message, other):
    shared = {"teams": (0,) if core == "relay" else (0, 0, 0), "core": core, "noise": 0.2}
    gated = build(message="gated", gate=form, **shared)
    for policy in gated.policies:
        policy.core.gate.bias.data.fill_(sigma)
    steps = sequence(gated)
    assert torch.equal(features(gated, steps), features(build(message=message, **shared), steps))
    assert not torch.equal(features(gated, steps), features(build(message=other, **shared), steps))


@pytest.mark.parametrize(("form", "learned"), [("state", ["weight", "bias"]), ("scalar", ["bias"])])
def test_a_learned_gate_starts_at_exactly_0_and_can_leave_it(form, learned):
    gate = make_gate("gated", form, 6)
    assert not gate(torch.randn(4, 6)).any()
    assert [name for name, p in gate.named_parameters() if p.requires_grad] == learned
    network = build(gate=form)
    features(network, sequence(network)).sum().backward()
    assert network.policies[0].core.gate.bias.grad != 0


@pytest.mark.parametrize("delay", [0, 2])
def test_news_arrives_one_decision_later_plus_the_delay(delay):
    network = open_gates(build(delay=delay))
    assert reached(network, sequence(network), sender=1)[:, 0].tolist() == [
        t > delay for t in range(TIME)
    ]


@pytest.mark.parametrize(
    "settings", [{"dropout": 1}, {"dropout": 1, "gate": "pair"}, {"message": "none"}, {"range": 1}]
)
def test_a_cut_link_has_no_influence(settings):
    network = build(rounds=2, **settings)
    if settings.get("message") != "none":
        open_gates(network)
    steps = sequence(network, positions=np.tile([[0, 0], [5, 0], [0, 5]], (ENVS, 1, 1)))
    assert reached(network, steps, sender=1).any(0).tolist() == [False, True, False]


def test_messages_stay_within_range_and_within_a_team_and_the_dead_are_silent():
    near = open_gates(build(range=5))
    steps = sequence(near, positions=np.tile([[0, 0], [3, 4], [0, -6]], (ENVS, 1, 1)))
    assert reached(near, steps, sender=1).any(0).tolist() == [True, True, False]

    rivals = open_gates(build(teams=(0, 1, 1)))
    steps = sequence(rivals)
    assert reached(rivals, steps, sender=1).any(0).tolist() == [False, True, True]
    steps.alive[:, :, 1] = False
    assert reached(rivals, steps, sender=1).any(0).tolist() == [False, True, False]


def test_a_second_round_carries_news_a_second_hop():
    chain = torch.tensor([[1, 0, 0], [1, 1, 0], [0, 1, 1]], dtype=torch.bool)  # 0 → 1 → 2
    for rounds in (1, 2):
        network = open_gates(build(rounds=rounds))
        steps = sequence(network)
        steps.draws["links"][:] = chain
        assert reached(network, steps, sender=0)[1].tolist() == [True, True, rounds == 2]


def test_a_range_without_positions_is_refused():
    with pytest.raises(UsageError, match="positions"):
        sequence(build(range=3))


@given(st.integers(1, TIME - 1), st.integers(0, 2), st.integers(1, 2), st.booleans())
def test_memory_and_messages_never_cross_an_episodes_end(end, delay, rounds, relay):
    network = build((0,), "relay") if relay else build(delay=delay, rounds=rounds, noise=0.1)
    steps = sequence(open_gates(network))
    steps.episode_step[end:] -= end
    changed = reached(network, steps, sender=0, t=end - 1)
    assert changed[end - 1, 0] and not changed[end:].any()


@given(st.integers(1, TIME - 1), st.integers(0, 3), st.integers(1, 2))
def test_a_sequence_in_two_parts_equals_the_whole(cut, delay, rounds):
    conditions = {"delay": delay, "noise": 0.1, "dropout": 0.3, "fault_rate": 0.5}
    network = open_gates(build(rounds=rounds, **conditions))
    steps, memory, parts = sequence(network), network.initial_memory(ENVS), []
    for span in (slice(cut), slice(cut, None)):
        draws = {name: draw[span] for name, draw in steps.draws.items()}
        result = network(Steps(*(x[span] for x in steps[:3]), draws), memory)
        memory = result.next_memory
        parts.append(read_by_heads(result))
    assert_close(torch.cat(parts), features(network, steps))


def test_dropout_and_noise_have_their_stated_rates_and_spare_an_agents_own_link():
    draws = build(dropout=0.25, noise=0.5).draw(4000, np.random.default_rng(0), None)
    assert_close(draws["links"].float().mean(0), 0.75 + 0.25 * torch.eye(3), atol=0.03, rtol=0)
    for name in ("observation_noise", "message_noise"):
        assert draws[name].std().item() == pytest.approx(0.5, abs=0.01)


def test_a_pair_gate_starts_at_exactly_0_and_can_leave_it():
    network = build(gate="pair", noise=0.5)
    steps = sequence(network)
    assert not traces(network, steps)["pair_gate"].any()
    features(network, steps).sum().backward()
    assert network.policies[0].core.gate.out.weight.grad.any()


def test_a_pair_gate_reads_what_each_sender_sent_and_its_mean_is_the_receivers_gate():
    network = open_gates(build(gate="pair", noise=0.1))
    steps = sequence(network)
    steps.draws["links"][:, :, 0, 2] = False
    before = traces(network, steps)
    pairs = before["pair_gate"]  # [time, env, receiver, sender]
    assert_close(before["gate"][1:, :, 0], pairs[1:, :, 0, :2].mean(-1))
    assert_close(before["gate"][1:, :, 1], pairs[1:, :, 1].mean(-1))
    for part, index in (("message_noise", (0, 1)), ("observation_noise", (1,))):
        noise = steps.draws[part].clone()
        noise[(-1, slice(None), *index)] += 1
        after = traces(network, steps._replace(draws=steps.draws | {part: noise}))["pair_gate"]
        assert (after != pairs)[-1].all(0).tolist() == [[False, True, False]] * AGENTS


@pytest.mark.parametrize("message", ["obs", "hidden"])
def test_the_form_of_the_gate_is_nothing_to_a_team_that_does_not_learn_it(message):
    plain, paired = (build(message=message, gate=gate) for gate in ("state", "pair"))
    assert torch.equal(features(plain, sequence(plain)), features(paired, sequence(plain)))


def test_the_relay_reports_the_observations_weight_as_its_interpolation_value():
    network = build((0,), "relay")
    network.policies[0].core.gate.bias.data.fill_(-0.25)
    assert (traces(network, sequence(network))["interpolation_value"] == 1.25).all()


@pytest.mark.parametrize(
    ("conditions", "on_o", "on_h"),
    [
        ({"observation_noise": 0.5}, 0.5, 0),
        ({"message_noise": 0.5}, 0, 0.5),
        ({"noise": 0.3, "message_noise": 0.4}, 0.3, 0.5),
    ],
)
def test_observations_and_hidden_messages_have_their_own_noise(conditions, on_o, on_h):
    draws = build(**conditions).draw(4000, np.random.default_rng(0), None)
    for name, deviation in (("observation_noise", on_o), ("message_noise", on_h)):
        assert draws.get(name, torch.zeros(2)).std().item() == pytest.approx(deviation, abs=0.01)


def test_faults_have_their_stated_rate_and_strike_only_the_named_senders():
    network = build(fault_rate=0.25, fault_noise=2, fault_senders=["0", 2])
    draws = network.draw(4000, np.random.default_rng(0), None)
    assert draws["faults"].float().mean(0).tolist() == pytest.approx([0.25, 0, 0.25], abs=0.02)
    assert not draws["faults"][:, 1].any()
    assert draws["fault_noise"].std().item() == pytest.approx(2, abs=0.03)


def test_a_fault_lasts_one_episode_and_replaces_the_hidden_message_alone():
    network = open_gates(build(fault_rate=0.5))
    steps = sequence(network)
    steps.episode_step[4:, 0] -= 4
    found, drawn = traces(network, steps), steps.draws["faults"]
    faulty = found["faulty"]
    assert not torch.equal(drawn[0, 0], drawn[4, 0]) and faulty.any() and not faulty.all()
    assert (faulty[:4, 0] == drawn[0, 0]).all() and (faulty[4:, 0] == drawn[4, 0]).all()
    assert (faulty[:, 1] == drawn[0, 1]).all()
    replaced = (found["message"] == steps.draws["fault_noise"])[:, :, 0].all(-1)
    assert torch.equal(replaced, faulty)
    assert torch.equal(found["observation"][1:], steps.observations[:-1])


@pytest.mark.parametrize(("message", "heard"), [("hidden", False), ("obs", True)])
def test_a_faulty_sender_is_heard_only_through_its_observation(message, heard):
    network = build(message=message, fault_rate=1, fault_senders="1")
    steps = sequence(network)
    assert reached(network, steps, sender=1)[:, 0].any() == heard
    assert reached(network, steps, sender=2)[:, 0].any()


def test_at_a_gain_of_0_what_arrives_is_the_message_noise_whatever_the_faults():
    network = build(fault_rate=1, noise=0.1)
    steps = sequence(network)
    steps.draws["gain"] = torch.zeros(steps.alive.shape)
    assert torch.equal(traces(network, steps)["message"], steps.draws["message_noise"])
