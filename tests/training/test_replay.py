import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from collectgame import collect_v0, tracking_v0
from rllib_models.learning.milestones import MOST, Milestones
from rllib_models.learning.packing import Packer
from rllib_models.learning.replay import Replay, Rows, Sample, Transitions


def rows(observations, alive=True, waiting=False):
    """`observations` are `[..., agent, n]`."""
    shape = observations.shape[:-1]
    flags = (np.broadcast_to(np.array(x, bool), shape) for x in (alive, waiting))
    return Rows(
        observations, *flags, np.zeros((*shape, 0), bool), *[np.zeros((*shape[:-1], 0))] * 2
    )


ONE_AGENT = rows(np.zeros((1, 1), int))


class Diary:
    """Games of one agent whose every observation is a new number, with what truly followed each."""

    def __init__(self, source, envs, rng):
        self.source, self.rng, self.played = source, rng, 0
        self.count, self.truth = 1000 * 1000 * source, {}
        self.now = self.fresh(envs)

    def fresh(self, n):
        self.count += n
        return np.arange(self.count - n, self.count)

    def play(self, length):
        envs = len(self.now)
        finished = self.rng.random((length, envs)) < 0.25
        terminated = finished & (self.rng.random((length, envs)) < 0.5)
        rewards = self.rng.integers(-3, 4, (length, envs)).astype(np.float32)
        observations, finals = [self.now], []
        for t in range(length):
            following = self.fresh(envs)
            for env, seen in enumerate(self.now):
                self.truth[seen] = rewards[t, env], following[env], terminated[t, env]
            finals += list(following[finished[t]])
            self.now = np.where(finished[t], self.fresh(envs), following)
            observations.append(self.now)
        observations, self.played = np.array(observations), self.played + length
        return Transitions(
            self.source,
            self.played - length,
            rows(observations[..., None, None]),
            rows(np.array(finals, int)[:, None, None], alive=False),
            observations[:-1, :, None] % 4,
            rewards[..., None],
            terminated[..., None],
            finished,
        )


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 4), st.integers(48, 200))
def test_n_step_returns_follow_what_happened_through_wraps_and_losses(seed, n, length, capacity):
    rng = np.random.default_rng(seed)
    replay, truth = Replay(capacity, ONE_AGENT), {}
    diaries = [Diary(1, 3, rng), Diary(2, 2, rng)]
    for _ in range(30):
        diary = diaries[int(rng.random() < 0.15)]  # the second is so rare that its rows expire
        steps = diary.play(length)
        if truth and rng.random() < 0.1:  # a fragment that never arrives
            continue
        replay.add(steps)
        truth |= diary.truth

    batch = replay.sample(200, n, 0.5, rng)
    columns = batch.rows, *(x[0] for x in batch[1:7])
    for row, action, total, discount, next_row, *_ in zip(*columns, strict=True):
        seen, end = (replay.observations[r, 0, 0] for r in (row, next_row))
        assert action == seen % 4
        expected, factor, taken = 0.0, 1.0, 0
        while seen != end:
            reward, seen, terminated = truth[seen]
            expected, factor = expected + factor * reward, factor * 0.5 * (not terminated)
            taken += 1
        assert 1 <= taken <= n
        assert (total, discount) == (expected, factor)


def test_returns_run_their_full_length_across_fragments():
    rng = np.random.default_rng(0)
    replay, diary = Replay(10_000, ONE_AGENT), Diary(1, 2, rng)
    for _ in range(200):
        replay.add(diary.play(1))
    # Three steps, with no end in the first two and no termination in the third.
    share = np.mean(replay.sample(4000, 3, 0.5, rng).discounts == 0.125)
    assert abs(share - 0.75**2 * 0.875) < 0.08


def episode(alive, waiting, rewards, terminated, finished=True):
    """A replay of one episode of two agents, from lists `[time, agent]`. Row t is step t."""
    count, alive = len(rewards), np.array(alive, bool)[:, None]
    seen = np.zeros((count + 1, 1, 2, 1), int)
    replay = Replay(100, rows(seen[0, 0]))
    ends = np.arange(count)[:, None] == (count - 1 if finished else -1)
    given = rows(seen, alive, np.array(waiting, bool)[:, None])
    columns = (
        np.zeros((count, 1, 2), int),
        np.array(rewards)[:, None],
        np.array(terminated)[:, None],
    )
    replay.add(Transitions(0, 0, given, rows(seen[0, :finished], False), *columns, ends))
    return replay


def first_step(replay, n_step, groups):
    sample = replay.sample(100, n_step, 0.5, np.random.default_rng(0), np.array(groups))
    return Sample(*(x[..., list(sample.rows).index(0)].tolist() for x in sample[:-1]))


def test_a_return_runs_through_a_wait_to_the_agents_next_decision():
    alive, waiting = (
        [[1, 1], [0, 1], [0, 1], [1, 1], [1, 1]],
        [[0, 0], [1, 0], [1, 0], [0, 0], [0, 0]],
    )
    rewards, nobody = [[1, 1], [2, 1], [8, 1], [64, 1]], [[0, 0]] * 4
    found = first_step(episode(alive, waiting, rewards, nobody), 1, [0, 1])
    assert (found.returns, found.discounts, found.next_rows) == ([4, 1], [0.125, 0.5], [3, 1])
    # Until the wait is over, nothing can be learned from the move.
    unfinished = episode(alive[:3], waiting[:3], rewards[:2], nobody[:2], finished=False)
    assert first_step(unfinished, 1, [0, 1]).alive == [False, True]


def test_a_sides_return_is_the_sum_and_outlives_one_of_its_agents():
    alive, nobody = [[1, 1], [0, 1], [0, 1], [1, 1]], [[0, 0]] * 4
    replay = episode(alive, nobody, [[1, 2], [0, 4], [0, 8]], [[1, 0], [0, 0], [0, 1]])
    apart, two, three = (
        first_step(replay, n, g) for n, g in [(2, [0, 1]), (2, [0, 0]), (3, [0, 0])]
    )
    assert (apart.returns, apart.discounts) == ([1, 4], [0, 0.25])
    assert (two.returns, two.discounts, two.next_alive) == ([5, 5], [0.25, 0.25], [False, True])
    assert (three.returns, three.discounts) == ([7, 7], [0, 0])


def test_a_restored_replay_samples_the_same():
    replay = Replay(100, ONE_AGENT)
    replay.add(Diary(1, 3, np.random.default_rng(0)).play(5))
    copy = Replay(100, ONE_AGENT)
    copy.load_state_dict(replay.state_dict())
    assert np.array_equal(copy.observations, replay.observations)
    batches = (r.sample(50, 3, 0.9, np.random.default_rng(1)) for r in (replay, copy))
    assert all(np.array_equal(*pair) for pair in zip(*batches, strict=True))


def test_grids_pack_to_a_bit_an_entry_and_vectors_stay_as_they_are():
    # 5,000 bits fill 79 words.
    for games, size in ((collect_v0.batched_env(3), 632), (tracking_v0.batched_env(3), 4 * 126)):
        observations, packer = games.reset(seed=0), Packer(games)
        packed = packer.pack(observations)
        assert packed[0, 0].nbytes == size
        assert np.array_equal(packer.unpack(packed, "cpu").float(), observations)


@given(st.integers(1, 300))
def test_milestones_are_few_and_evenly_spread_from_the_start(offers):
    milestones = Milestones()
    for step in range(offers):
        milestones.offer(step, bytes)
    kept = list(milestones.teams)
    assert min(offers, MOST // 2) <= len(kept) <= MOST
    assert kept == list(range(0, offers, kept[1] if len(kept) > 1 else 1))
