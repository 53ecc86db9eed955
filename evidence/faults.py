"""The study of two cameras whose hidden messages sometimes fail, with and without strangers."""

import numpy as np
from numpy.typing import NDArray

from evidence.record import GATES as GATES_FILE
from evidence.tables import Records, each_seed, explained, recorded, rows
from rllib_models.compare.matrices import Matrix, pseudo_values, strangers_gap
from rllib_models.compare.rows import Row
from rllib_models.explain.intervals import interval

FIXED, GATES = ("none", "obs", "hidden"), ("scalar", "state", "pair")


def _experiment(kind: str) -> str:
    return "tracking-faults-gated" if kind in GATES else "tracking-faults-fixed"


def _rows(kind: str, overrides: dict[str, float]) -> list[Row]:
    own = rows(_experiment(kind), **{"gate" if kind in GATES else "message": kind})
    return [row for row in own if row.scores[0].overrides == overrides]


def as_trained(kind: str) -> list[Row]:
    """`kind` is a message of `FIXED`, or a form of gate."""
    return _rows(kind, {})


def _matrices(kind: str) -> list[Matrix]:
    teams = [row.trials for row in as_trained(kind)]
    return [matrix for matrix in recorded(_experiment(kind)).matrices if matrix.trials in teams]


def strangers_cost(kind: str) -> NDArray:
    """One value for each team, whose mean is the return that is lost with strangers."""
    return np.ravel([-pseudo_values(m.returns, strangers_gap) for m in _matrices(kind)])


def table() -> Records:
    for kind in (*FIXED, *GATES):
        for row, matrix in zip(as_trained(kind), _matrices(kind), strict=True):
            record = {
                "Message": f"`gated`, `{kind}`" if kind in GATES else f"`{kind}`",
                "Return": f"{matrix.own:.0f}",
                "Each seed": each_seed(row),
                "Change with strangers": f"{matrix.difference:+.0f}",
            }
            for heading, rate in {"No sender faulty": 0, "Both faulty": 1}.items():
                for other in _rows(kind, {"channel.fault_rate": rate}):
                    record[heading] = f"{other.means['episode_return'].estimate:.0f}"
            for sender in ("sound", "faulty") if kind in GATES else ():
                record[f"σ, {sender}"] = f"{interval(explained(row, sender, GATES_FILE)):.2f}"
            yield record
