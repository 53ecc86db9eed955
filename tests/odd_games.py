"""Games with one oddity each. In all of them an agent sees a bit, and earns 1 for naming it."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import BaseParallelWrapper

from collectgame import BatchedGame, Entity, GameWrapper, Intervention, Layout, Outcome, collect_v0


class Echo(ParallelEnv):
    """Eight steps for two agents. Best: 16. Chance: 8."""

    possible_agents = ("a", "b")
    observed, chosen = Box(0, 1, (2,)), Discrete(2)

    def observation_space(self, agent):
        return self.observed

    def action_space(self, agent):
        return self.chosen

    def reset(self, seed=None, options=None):
        self.rng, self.t = np.random.default_rng(seed), 0
        self.bit, self.agents = int(self.rng.integers(2)), self.on_field()
        return self.each(self.view, self.agents), self.each(self.info, self.agents)

    def step(self, actions):
        assert list(actions) == self.agents
        assert all(self.action_space(agent).contains(x) for agent, x in actions.items())
        rewards = {agent: self.reward(agent, action) for agent, action in actions.items()}
        self.t, self.bit = self.t + 1, int(self.rng.integers(2))
        self.agents = self.on_field() if self.t < 8 else []
        told = [agent for agent in self.possible_agents if agent in (*actions, *self.agents)]
        flags = self.each(self.has_ended, told), dict.fromkeys(told, False)
        return self.each(self.view, told), rewards, *flags, self.each(self.info, told)

    def each(self, method, agents):
        return {agent: method(agent) for agent in agents}

    def on_field(self):
        return list(self.possible_agents)

    def has_ended(self, agent):
        return agent not in self.agents

    def view(self, agent):
        return np.float32([self.bit, 1 - self.bit])

    def reward(self, agent, action):
        return float(action == self.bit)

    def info(self, agent):
        return {}


class MaskInInfo(Echo):
    """One of the actions 2 and 3 is forbidden, and would be a crash. The other earns nothing."""

    chosen = Discrete(4)

    def mask(self):
        return np.int8([1, 1, self.t % 2, 1 - self.t % 2])

    def info(self, agent):
        return {"action_mask": self.mask(), "success": self.t == 8, "note": "text"}

    def reward(self, agent, action):
        assert self.mask()[action], "an illegal action"
        return super().reward(agent, action)


class MaskInView(MaskInInfo):
    observed = Dict(observation=Echo.observed, action_mask=MultiBinary(4))

    def info(self, agent):
        return {}

    def view(self, agent):
        return {"observation": super().view(agent), "action_mask": self.mask()}


class Treasure(Echo):
    """Action 2 pays 5, but is allowed only on the first step, which looks like any other."""

    chosen = Discrete(3)

    def info(self, agent):
        return {"action_mask": [1, 1, self.t == 0]}

    def reward(self, agent, action):
        return 5.0 * (action == 2)


class Respawning(Echo):
    """b is terminated after step 2, and is back for step 5. Best: 14."""

    def on_field(self):
        return ["a"] if self.t in (2, 3) else ["a", "b"]


class Resting(Respawning):
    """The same absence, without a flag."""

    def has_ended(self, agent):
        return self.t == 8


class Late(Echo):
    """Best: 13."""

    def on_field(self):
        return ["a", "b"][: 1 + (self.t >= 3)]


class Lingering(Echo):
    """Never takes anyone out of `agents`."""

    def step(self, actions):
        result, self.agents = super().step(actions), self.on_field()
        return result


class PaidLater(Echo):
    """b acts once, sits out for good, and is paid four steps later. Best: 9."""

    def on_field(self):
        return ["a", "b"][: 1 + (self.t == 0)]

    def has_ended(self, agent):
        return self.t == 8

    def step(self, actions):
        seen, paid, *rest = super().step(actions)
        self.owed = paid.pop("b") if self.t == 1 else self.owed
        return seen, paid | ({"b": self.owed} if self.t == 5 else {}), *rest


class Vanishing(Echo):
    """Is cut short, and gives no last observation."""

    def step(self, actions):
        seen, paid, ends, cuts, infos = super().step(actions)
        return seen if self.agents else {}, paid, cuts, ends, infos


class RewardInArray(Echo):
    def reward(self, agent, action):
        return np.float32([action == self.bit])


class TwoRewards(Echo):
    def reward(self, agent, action):
        return [1, 2]


class Overflowing(Echo):
    observed = Box(0, 1, (2,), np.uint8)

    def view(self, agent):
        return np.uint8([0, 1 + self.bit])


class Huge(Echo):
    """The bit is a small step on a large number, beside noise of a million."""

    observed = Box(-np.inf, np.inf, (2,))

    def view(self, agent):
        return np.float32([5000 + 10 * self.bit, 1e6 * self.rng.normal()])


class Tiny(Echo):
    def view(self, agent):
        return 1e-5 * super().view(agent)


class Nested(Echo):
    observed = Dict(
        pose=Box(-1, 1, (2, 2)), rest=Tuple([Discrete(2, start=5), MultiDiscrete([2, 3])])
    )

    def view(self, agent):
        return {"pose": np.zeros((2, 2), "f4"), "rest": (5 + self.bit, np.array([0, 2]))}


class Counted(Echo):
    """Its agents are numbers, and its actions start at -1."""

    possible_agents, observed, chosen = (0, 1), Discrete(2), Discrete(2, start=-1)

    def view(self, agent):
        return self.bit

    def reward(self, agent, action):
        return float(action + 1 == self.bit)


class Switches(Echo):
    observed, chosen = MultiBinary([2, 1]), MultiBinary(3)

    def view(self, agent):
        return np.int8([[0], [self.bit]])

    def reward(self, agent, action):
        return float(action[0] == self.bit and action[2] == 1)


class Levers(Echo):
    """a has two levers, the second of which has a forbidden setting. b has a plain action."""

    def action_space(self, agent):
        return MultiDiscrete([2, 3]) if agent == "a" else Discrete(2)

    def info(self, agent):
        return {"action_mask": (np.int8([1, 1]), np.int8([0, 1, 1]))} if agent == "a" else {}

    def reward(self, agent, action):
        assert agent == "b" or action[1], "an illegal action"
        return float(np.array_equal(action, [self.bit, 2] if agent == "a" else self.bit))


class NamedLevers(Echo):
    """Its space sorts the keys, and its mask does not."""

    chosen = Dict({"say": Discrete(2), "aim": Discrete(2)})

    def info(self, agent):
        return {"action_mask": {"say": np.int8([1, 1]), "aim": np.int8([0, 1])}}

    def reward(self, agent, action):
        assert action["aim"], "an illegal action"
        return float(action["say"] == self.bit)


class Scalar(Echo):
    observed = Box(0, 1, ())

    def view(self, agent):
        return np.array(self.bit, "f4")


class Gains(Echo):
    """Its entries come in the order of its setting, and hold one bit for a whole long episode."""

    observed = Box(-np.inf, np.inf, (2,))

    def __init__(self, gains):
        self.gains = np.float32(list(gains.values()))

    def reset(self, seed=None, options=None):
        self.fixed = np.random.default_rng(seed).integers(2)
        return super().reset(seed)

    def step(self, actions):
        self.t = 0
        return super().step(actions)

    def view(self, agent):
        return self.fixed * self.gains


class Keyboard(Echo):
    chosen = MultiBinary(10)

    def reward(self, agent, action):
        return float(action[0] == self.bit)


class Picture(Echo):
    def __init__(self, shape=(20, 24, 3)):
        self.observed = Box(0, 255, tuple(shape), np.uint8)

    def view(self, agent):
        return np.full(self.observed.shape, 40 + 200 * self.bit, np.uint8)


class HalfBounded(Echo):
    chosen = Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))
    received = []

    def reward(self, agent, action):
        self.received.append(action)
        return 0.0


class Pennies(Echo):
    """player_0 wins if the two choose alike, and player_1 if not."""

    possible_agents = ("player_0", "player_1")

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        won = 1.0 if len(set(actions.values())) == 1 else -1.0
        return seen, dict(zip(actions, (won, -won), strict=True)), *rest


class Duel(Echo):
    """The prey is paid for naming the bit, and the hunter for naming what the prey does."""

    possible_agents = ("hunter", "prey")
    sides = {"hunters": ["hunter"], "hunted": ["prey"]}

    def step(self, actions):
        seen, paid, *rest = super().step(actions)
        return seen, paid | {"hunter": float(actions["hunter"] != actions["prey"])}, *rest


class Lever(Echo):
    """Pulling costs a 1 and brings b 3, so an agent that counts only its own reward never does."""

    def step(self, actions):
        seen, _, *rest = super().step(actions)
        return seen, {"a": -1.0 * actions["a"], "b": 3.0 * actions["a"]}, *rest


class TwoStep(Echo):
    """Rashid et al. (2018). a chooses between a sure 7 and a matrix whose best entry is 8."""

    observed = state_space = Box(0, 1, (3,))

    def reset(self, seed=None, options=None):
        self.stage = 0
        return super().reset(seed)

    def step(self, actions):
        paid = [0, 7, [[0, 1], [1, 8]][actions["a"]][actions["b"]]][self.stage]
        self.agents, self.stage = [] if self.stage else self.agents, 1 + actions["a"]
        shared = paid / 2, not self.agents, False, {}
        return self.each(self.view, actions), *(dict.fromkeys(actions, x) for x in shared)

    def view(self, agent):
        return self.state()

    def state(self):
        return np.eye(3, dtype="f4")[self.stage]


class Described(Echo):
    """It tells all that a game can: a lamp shows the bit, and a decoy beside it means nothing."""

    observed, render_mode = Box(0, 1, (4,)), "rgb_array"

    def __init__(self, render_mode=None):
        self.shown = np.ones(2, "f4")

    def view(self, agent):
        return np.float32([self.bit, 1, self.t % 2, 1]) * self.shown.repeat(2)

    def layout(self, agent):
        lamp, decoy = (
            Entity(name=name, kind=name, start=2 * i, stop=2 * i + 2, visible=2 * i + 1)
            for i, name in enumerate(["lamp", "decoy"])
        )
        return Layout(entities=(lamp, decoy), actions=("dark", "lit"))

    def positions(self):
        return {"a": (0, 0), "b": (3, 4)}

    def locate(self, agent):
        return {"lamp": (1, 1), "decoy": (2, 2)}

    def to_pixels(self, points):
        return 10 + 20 * np.asarray(points, float)

    def render(self):
        return np.full((120, 120, 3), 100 * self.bit, np.uint8)

    def observe(self):
        return self.each(self.view, self.possible_agents)

    def snapshot(self):
        return {"clock": np.array([self.t, self.bit]), "shown": self.shown.copy()}

    def restore(self, snapshot):
        (self.t, self.bit), self.shown = snapshot["clock"], snapshot["shown"]

    def interventions(self, agent):
        return [Intervention(2 * i, {"shown": 1 - np.eye(2, dtype="f4")[i]}) for i in range(2)]


class Turns(AECEnv):
    """a sees a bit and names it. It is paid on b's turn, and b for naming the other. Best: 8."""

    possible_agents, metadata = ("a", "b"), {}

    def observation_space(self, agent):
        return Discrete(2)

    def action_space(self, agent):
        return Discrete(2)

    def reset(self, seed=None, options=None):
        self.rng, self.t, self.agents = np.random.default_rng(seed), 0, ["a", "b"]
        self.bit, self.agent_selection = int(self.rng.integers(2)), "a"
        self.rewards, self._cumulative_rewards = ({"a": 0, "b": 0} for _ in range(2))
        self.terminations, self.truncations = ({"a": False, "b": False} for _ in range(2))
        self.infos = {"a": {}, "b": {}}

    def observe(self, agent):
        return self.bit

    def step(self, action):
        if self.terminations[self.agent_selection]:
            return self._was_dead_step(action)
        self.t, self.rewards = self.t + 1, {"a": 0, "b": 0}
        if self.agent_selection == "a":
            self.owed = int(action == self.bit)
        else:
            self.rewards = {"a": self.owed, "b": int(action != self.bit)}
        self.bit, self.agent_selection = int(self.rng.integers(2)), "ab"[self.t % 2]
        self.terminations = dict.fromkeys("ab", self.t == 8)
        return None


class Solo(gymnasium.Env):
    """Best: 8, in episodes of 8 steps that end early after a wrong answer."""

    observation_space, action_space = Dict(bit=Discrete(2), steps=Box(0, 8, ())), Discrete(3)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.deal()

    def step(self, action):
        assert action != 2, "an illegal action"
        right, self.t = action == self.bit, self.t + 1
        seen, info = self.deal()
        return seen, float(right), not right, self.t == 8, info

    def deal(self):
        self.bit = int(self.np_random.integers(2))
        info = {"action_mask": np.int8([1, 1, 0]), "depth": self.t}
        return {"bit": self.bit, "steps": np.array(self.t, "f4")}, info


def vector(num_envs, mode="NextStep"):
    return SyncVectorEnv([Solo] * num_envs, autoreset_mode=mode)


class Batch(BatchedGame):
    """Writes its observations into one array, again and again. Best: 16."""

    agents, max_cycles, measures = ("a", "b"), 8, ("hits",)
    observation_spaces = dict.fromkeys(agents, Box(0, 1, (1,), np.float64))
    action_spaces = dict.fromkeys(agents, Discrete(3))

    def __init__(self, num_envs, fault=None):
        self.num_envs, self.fault, self.bits = num_envs, fault, np.zeros((num_envs, 2, 1))

    def restart(self, which):
        self.bits[which] = self.rng.integers(2, size=(which.sum(), 2, 1))

    def observe(self):
        return self.bits[:, 0] if self.fault == "observe" else self.bits

    def legal(self):
        return np.broadcast_to([1, 1, 0], (self.num_envs, 2, 3)) * (self.fault != "legal")

    def play(self, actions):
        assert (actions != 2).all(), "an illegal action"
        hits = actions == self.bits[..., 0]
        self.restart(np.ones(self.num_envs, bool))
        return Outcome(hits.T if self.fault == "play" else hits, measures={"hits": hits})


class Alternating(BatchedGame):
    """The two take turns for ever, and are paid 1 for each."""

    agents, max_cycles = ("a", "b"), 6
    observation_spaces = dict.fromkeys(agents, Box(0, 1, (1,)))
    action_spaces = dict.fromkeys(agents, Discrete(2))
    sides = {"all": "*"}

    def __init__(self, num_envs, flags=False):
        self.num_envs, self.flags, self.t = num_envs, flags, np.zeros(num_envs, int)

    def restart(self, which):
        self.t[which] = 0

    def alive(self):
        return self.t[:, None] % 2 == [0, 1]

    def observe(self):
        return self.alive()[..., None]

    def play(self, actions):
        paid = self.alive()
        self.t += 1
        return Outcome(paid, truncated=self.flags & (self.t == 6))


class Doubled(GameWrapper):
    def play(self, actions):
        outcome = super().play(actions)
        return outcome._replace(rewards=2 * outcome.rewards)


def doubled_batch(num_envs, **settings):
    return Doubled(collect_v0.batched_env(num_envs, **settings))


class DoubledParallel(BaseParallelWrapper):
    def __init__(self, **settings):
        super().__init__(collect_v0.parallel_env(**settings))

    def step(self, actions):
        seen, paid, *rest = self.env.step(actions)
        return seen, {agent: 2 * reward for agent, reward in paid.items()}, *rest


class Blurred(DoubledParallel):
    def step(self, actions):
        seen, *rest = self.env.step(actions)
        return {agent: x / 2 for agent, x in seen.items()}, *rest
