"""The sources' claims, each as a difference over seeds that is above 0 if the claim is true."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy import stats

from evidence import best_teams, faults
from evidence.tables import COLLECT, MODELS, MODES, TRACKING, explained, label, rows, settings
from rllib_models.compare.rows import Row
from rllib_models.explain.intervals import CONFIDENCE, Interval, difference, interval
from rllib_models.explain.verdicts import side

Findings = Iterator[tuple[str, Interval]]
OUTCOMES = {"above": "**holds**", "below": "**the opposite holds**", None: "not shown"}
HEADS = ("TeamDQN", "TeamIQN")
SWAP = "class_attention/standard/coworker_minus_roamer/team/estimate"


def gaps(where: str, higher: list[Row], lower: list[Row]) -> Findings:
    for a, b in zip(higher, lower, strict=False):
        yield where, difference(a.values(), b.values())


def eda3_beats_the_cnn() -> Findings:
    for (name, experiment), run in product(COLLECT.items(), HEADS):
        eda3, cnn = (
            rows(experiment, run=run, custom_model=m, epsilon=0.05) for m in ("eda3", "cnn")
        )
        yield from gaps(f"{name}, {run.removeprefix('Team')}", eda3, cnn)


def relative_beats_local() -> Findings:
    for (model, name), run in product(
        {"eda3": "Relative, 1M", "cnn": "Relative, 0.5M"}.items(), HEADS
    ):
        relative, local = (
            rows(COLLECT[view], run=run, custom_model=model, epsilon=0.05)
            for view in (name, "Local, 1M")
        )
        for row in relative:
            yield from gaps(f"{label(row)}: {name} − Local, 1M", [row], local)


def coworkers_draw_more() -> Findings:
    for row in sorted(rows(COLLECT["Local, 1M"], custom_model="eda3", epsilon=0.05), key=label):
        yield (
            f"Local {label(row)}: standard attention, in %",
            interval(100 * np.array(explained(row, SWAP))),
        )


def hidden_fails_under_noise() -> Findings:
    for noise in (0.1, 0.5):
        pair = (rows("relay", message=mode, noise=noise) for mode in ("obs", "hidden"))
        yield from gaps(f"Relay, noise {noise}: `obs` − `hidden`", *pair)
    for (scenario, experiment), noise in product(TRACKING.items(), (0.1, 0.5, 1)):
        losses = [
            np.subtract(clean.values(), noisy.values())
            for mode in ("hidden", "obs")
            for clean in rows(experiment, message=mode, noise=0)
            for noisy in rows(experiment, message=mode, noise=noise)
        ]
        if losses:
            where = f"{scenario}: what noise {noise} costs `hidden`, minus what it costs `obs`"
            yield where, difference(losses[0], losses[1])


def hidden_varies_more() -> Findings:
    """The logarithm of the ratio of two deviations, with the interval of the F distribution."""
    # It assumes normal seeds. With less noise than 0.5, many of the relay's sit at the cap of 200.
    places = [("Relay, noise 0.5", "relay", 0.5)]
    for where, experiment, noise in [*places, *((*pair, 0) for pair in TRACKING.items())]:
        pair = (rows(experiment, message=mode, noise=noise) for mode in ("hidden", "obs"))
        for hidden, obs in zip(*pair, strict=True):
            a, b = hidden.values(), obs.values()
            low, high = stats.f.interval(CONFIDENCE, len(a) - 1, len(b) - 1)
            ratios = np.var(a, ddof=1) / np.var(b, ddof=1) / np.array([1, high, low])
            yield (
                f"{where}: log₂ of `hidden`'s deviation over `obs`'s",
                Interval(*np.log2(ratios) / 2),
            )


def gating_helps() -> Findings:
    for other in ("hidden", "obs"):
        pair = (rows(TRACKING["4v2-0"], message=mode, noise=0) for mode in ("gated", other))
        yield from gaps(f"`gated` − `{other}`", *pair)


def talking_helps() -> Findings:
    for (scenario, experiment), mode in product(TRACKING.items(), MODES[1:]):
        pair = (rows(experiment, message=each, noise=0) for each in (mode, "none"))
        yield from gaps(f"{scenario}: `{mode}` − `none`", *pair)
    pair = (rows(name, epsilon=0.05) for name in ("collect-memory-talking", "collect-memory"))
    yield from gaps("Collection, local view: `gated` − `none`", *pair)


def gating_withstands_faults() -> Findings:
    for gate, fixed in product(faults.GATES, ("hidden", "obs")):
        pair = (faults.as_trained(kind) for kind in (gate, fixed))
        yield from gaps(f"2v2-0 with faults: `{gate}` gate − `{fixed}`", *pair)


def hidden_is_subjective() -> Findings:
    """The values are jackknife pseudo-values, one for each team."""
    hidden = faults.strangers_cost("hidden")
    for kind in ("obs", *faults.GATES):
        where = f"2v2-0 with faults: what strangers cost `hidden`, minus what they cost `{kind}`"
        yield where, difference(hidden, faults.strangers_cost(kind))


def attention_beats_centred_baselines() -> Findings:
    for budget, experiment in {"steps": "others-steps", "time": "mlp-time"}.items():
        for row in best_teams.centred(experiment):
            where = f"Equal {budget}: eDA3 − {MODELS[settings(row)['custom_model']]}"
            yield from gaps(where, best_teams.centred("eda3-steps"), [row])


CLAIMS = {
    "eDA3 beats the CNN": eda3_beats_the_cnn,
    "The centred eDA3 beats the centred baselines": attention_beats_centred_baselines,
    "The relative view beats the local": relative_beats_local,
    "Coworkers draw more attention than roamers": coworkers_draw_more,
    "Hidden messages fail under noise": hidden_fails_under_noise,
    "Hidden messages vary more from seed to seed": hidden_varies_more,
    "Gating helps at 4v2": gating_helps,
    "Gating helps where hidden messages can fail": gating_withstands_faults,
    "Hidden messages are subjective": hidden_is_subjective,
    "Talking helps at all": talking_helps,
}


def claims() -> Iterator[dict[str, str]]:
    for claim, findings in CLAIMS.items():
        for index, (where, found) in enumerate(findings()):
            yield {
                "Claim": "" if index else claim,
                "Where": where,
                "Difference": f"{found:+.1f}",
                "Outcome": OUTCOMES[side(found)],
            }
