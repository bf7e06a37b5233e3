"""The findings in words, shared by the terminal, the report and MLflow."""

import math
from collections.abc import Sequence

from npopt.core.intervals import Estimate
from npopt.settings.losses import PROBABILITY_LOSSES
from npopt.settings.messages import shown
from npopt.settings.reading import shown_settings
from npopt.settings.space import PAPER_PARAMETERS, Point
from npopt.settings.strategies import shown_name
from npopt.settings.study import Settings
from npopt.study.verdict import Findings, Ruling
from npopt.trials.results import Exported

PICK_NAMES = {"measured": "Measured pick", "theory": "Theory's pick", "textbook": "Textbook point"}
# They stay apart for colour-blind readers.
PICK_COLOURS = {"measured": "#0072B2", "theory": "#D55E00", "textbook": "#009E73"}
_ROLE_NAMES = PICK_NAMES | {
    "ridge": "Along the valley",
    "pilot": "Pilots' pick",
    "profile": "Pick, other TSNR",
    "best-tsnr": "Textbook, other TSNR",
    "fewer-h1": "Textbook, fewer H1",
    "more-h1": "Textbook, more H1",
    "narrow-targets": "Narrow targets",
    "wide-targets": "Wide targets",
}
_SCENARIOS = {
    "gaussian": "A Gaussian signal in white Gaussian noise",
    "correlated": "A correlated Gaussian target in white Gaussian noise",
    "swerling": "A Swerling target in white Gaussian noise",
    "known-signal": "A known signal in white noise",
    "clutter": "A target in correlated clutter",
    "custom": "Your own scenario",
    "recorded": "A signal added to recorded noise",
}
# Settings that have an effect only where another has this value.
_ONLY_WITH = {
    "dof": ("noise", "student-t"),
    "impulse_probability": ("noise", "mixture"),
    "impulse_ratio_db": ("noise", "mixture"),
    "shape": ("clutter", "k"),
    "doppler": ("signal", "doppler"),
}
_OPTIMISERS = {"adam": "Adam", "levenberg-marquardt": "Levenberg-Marquardt", "lbfgs": "L-BFGS"}
SPOKEN = {"tsnr_db": "the TSNR", "p_h1": "P(H1)", "t_h0": "t_H0", "t_h1": "t_H1"}


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def role_name(role: str, settings: Settings) -> str:
    """The name of any point of the final stage. Some roles are numbered, as `ridge-2` and `profile+1.5` are."""
    if role.startswith("strategy:"):
        return shown_name(role.removeprefix("strategy:"))
    if role == "measured" and settings.is_one_point:
        return "Trained"
    return _ROLE_NAMES.get(role.rstrip("+-.0123456789"), _ROLE_NAMES.get(role, role))


def describe_scenario(settings: Settings) -> str:
    keys = {key.partition(".")[2]: v for key, v in shown_settings(settings).items() if key.startswith("scenario.")}
    kind = keys.pop("kind")
    idle = {key for key, (other, value) in _ONLY_WITH.items() if keys.get(other, value) != value}
    idle |= set() if keys.get("interferer_probability") else {"interferer_probability", "interferer_ratio_db"}
    idle |= {"checksums", "held_out_rows", "exclude_annotated", "complex"} if kind == "recorded" else set()
    listed = ", ".join(
        f"{key} = {shown(value)}" for key, value in keys.items() if key not in idle and value is not False
    )
    return f"{_SCENARIOS[kind]} ({listed})"


def describe_point(point: Point) -> str:
    others = {k: v for k, v in point.parameters().items() if k not in PAPER_PARAMETERS}
    if others.get("loss") in PROBABILITY_LOSSES:
        # Its output is bounded, whichever was drawn.
        others.pop("output", None)
    return (
        f"TSNR {point.tsnr_db:z.2f} dB, P(H1) = {point.p_h1:.3g}, targets ({point.t_h0:.3g}, {point.t_h1:.3g})"
        + "".join(f", {k} {v:.3g}" if isinstance(v, float) else f", {k} {v}" for k, v in others.items())
    )


def describe_prior(settings: Settings) -> str:
    """What P(H1) means in this study's training, for someone who will train their own network so."""
    if settings.training.prior == "weighted":
        return (
            "P(H1) is a weight in the loss, and not a share of the rows: half of each batch holds a signal, those rows "
            "count 2·P(H1) times, and the others 2·(1 − P(H1)) times."
        )
    return "P(H1) is the share of the training rows that hold a signal."


def _shown(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else repr(value)


def scope(settings: Settings, point: Point) -> str:
    """The network and the training that a finding is about."""
    network, training = settings.network_at(point), settings.training
    layers = "+".join(map(str, network.hidden))
    shape = f"a network of {layers} {network.activation} units" if layers else "a network of no hidden layer"
    if network.class_path:
        shape = f"{network.class_name}({', '.join(f'{key}={_shown(value)}' for key, value in network.options.items())})"
    loss = {
        "mse": "squared error",
        "cross-entropy": "cross-entropy",
        "minkowski": f"the Minkowski error with R = {settings.minkowski_r_at(point):.3g}",
    }[settings.loss_at(point)]
    words = f"{shape} with a {network.output} output, trained by {_OPTIMISERS[training.optimiser]} on {loss}"
    words += f", on {training.samples} fixed rows" * bool(training.samples)
    words += ", with early stopping" * bool(training.validation_samples)
    words += f", over {settings.spread_db_at(point):.3g} dB of SNR" * bool(settings.spread_db_at(point))
    words += ", with a curriculum of SNRs" * bool(training.snr_schedule_db)
    return words + ", with P(H1) as a weight in the loss" * (training.prior == "weighted")


def headline(settings: Settings, findings: Findings) -> str:
    pick, margin, regret = findings.picks["measured"], settings.confirmation.margin, findings.regret
    where, count, strategy = scope(settings, pick.point), len(pick.seed_delta_pds), settings.strategies.title
    if findings.verdict == "failed":
        fault = f"{pick.diverged} of its {count} networks diverged" if pick.diverged else "its networks learnt nothing"
        return (
            f"For {where}, the study failed and gives no advice: even at the best point found, {fault}. "
            "Try a lower training.learning_rate, more training.steps or another network, under a new name."
        )
    if findings.verdict == "trained":
        return f"For {where}, {describe_point(pick.point)} gives ΔP_D = {pick.delta_pd:.4f} over {count} seeds."
    if regret is None or findings.doubt:
        return f"The test of {strategy} is inconclusive: {_doubt(settings, findings)}. This is for {where}."
    return (
        f"{capital(strategy)} {findings.verdict} the best training settings. {capital(_loses(regret))}. "
        f"The strategy passes if that is under {margin:g}. This is for {where}."
    )


def _loses(regret: Estimate) -> str:
    return f"networks trained as it advises lose {regret:.3f} more P_D than those trained at the best settings found"


def _undefined(settings: Settings, point: Point) -> str:
    if not settings.strategies.is_paper:
        return "it is infinite all over the space"
    if not settings.learns_posterior(point):
        return "its objective is undefined, since equation 8 holds for the Minkowski error only at R = 2"
    if settings.spread_db_at(point):
        return "with a spread of training SNRs, its objective is undefined unless the scenario has a closed form"
    return (
        "the likelihood ratio has an atom at the threshold at every TSNR of the space, so its objective is undefined. "
        "Higher TSNRs or a larger n would settle it"
    )


def _more_seeds(settings: Settings, regret: Estimate) -> str:
    seeds, margin = settings.confirmation.seeds, settings.confirmation.margin
    needed = max(math.ceil(seeds * (1.5 * regret.half_width / max(abs(regret.value - margin), 1e-9)) ** 2), 2 * seeds)
    if needed <= 1024:
        return f"About {needed} seeds would settle it (--set confirmation.seeds={needed})"
    if regret.half_width > margin:
        return "The networks vary widely, so more confirmation.seeds or training.steps may settle it"
    return "The loss is so near that limit that only another confirmation.margin would settle it"


def _doubt(settings: Settings, findings: Findings) -> str:
    margin, regret = settings.confirmation.margin, findings.regret
    if regret is None:
        return _undefined(settings, findings.picks["measured"].point)
    if bound := findings.blocking_bound:
        return (
            f"its own choice lies outside the space, so its pick stopped at the {bound.side} bound of "
            f"space.{bound.name}, which is {bound.value:g}. Widen that bound to settle it"
        )
    match findings.doubt:
        case "fixed":
            return "the TSNR, the prior and the targets are all fixed, so it has nothing to choose"
        case "few":
            return "there are too few trials. A higher search.trials would settle it"
        case "flat":
            return (
                f"trials from all over the space differ by only {findings.spread:.3f} in P_D, so any pick would do. "
                "A wider space would settle it"
            )
        case "barren":
            return (
                "the trials that spread over the space are all equally poor, so they show little of it. A narrower "
                "space or a higher search.space_filling would settle it"
            )
        case "outdone":
            best = min(findings.picks.values(), key=lambda pick: pick.delta_pd.value)
            return (
                f"the search missed the optimum, since {describe_point(best.point)} beats both picks. A higher "
                "search.trials or confirmation.selection_seeds would settle it"
            )
    return f"{_loses(regret)}, which may or may not be under the {margin:g} that it needs to pass. " + _more_seeds(
        settings, regret
    )


def short_verdict(settings: Settings, findings: Findings) -> str:
    """The verdict as a heading."""
    strategy = settings.strategies.title
    return {
        "predicts": f"{capital(strategy)} finds the best training settings",
        "does not predict": f"{capital(strategy)} does not find the best training settings",
        "inconclusive": f"The test of {strategy} is inconclusive",
        "failed": "The study failed",
        "trained": "Networks trained at one point",
    }[findings.verdict]


def tally(verdicts: list[str], strategy: str) -> str:
    """The headline of a sweep."""
    count = verdicts.count
    if count("trained"):
        return f"{count('trained')} of {len(verdicts)} cells are trained."
    others = "".join(f", {count(verdict)} {verdict}" for verdict in ("inconclusive", "failed") if count(verdict))
    return (
        f"{capital(strategy)} predicts the best training settings in {count('predicts')} of {len(verdicts)} cells, "
        f"and does not in {count('does not predict')}{others.replace(',', ';', 1)}."
    )


def flat_notes(rulings: Sequence[Ruling]) -> list[str]:
    """What each strategy left unchosen, and what was taken for it."""
    notes: dict[tuple[str, str], list[str]] = {}
    for ruling in rulings:
        for taken, is_papers in (("the usual value", True), ("the measured pick's value", False)):
            if names := ", ".join(name for name in ruling.flat if (name in PAPER_PARAMETERS) == is_papers):
                notes.setdefault((names, taken), []).append(shown_name(ruling.strategy))
    return [
        f"{', '.join(strategies)} {'is' if len(strategies) == 1 else 'are'} flat in {names}, so {taken} was taken."
        for (names, taken), strategies in notes.items()
    ]


def _place(point: Point) -> str:
    """A point's TSNR and prior in words, since a TSNR means little without its prior."""
    return f"{point.tsnr_db:z.1f} dB and P(H1) = {point.p_h1:.3g}"


def valley(findings: Findings) -> list[str]:
    if len(ridge := sorted(findings.ridge, key=lambda pick: pick.delta_pd.value)) < 2:
        return []
    return [
        "The paper's objective is almost the same all along the floor of that valley. Networks were trained at "
        f"{len(ridge)} points on that floor. The best, at {_place(ridge[0].point)}, has ΔP_D = "
        f"{ridge[0].delta_pd:.3f}. The worst, at {_place(ridge[-1].point)}, has {ridge[-1].delta_pd:.3f}."
    ]


def latitude(findings: Findings) -> list[str]:
    """How far the TSNR may move from the measured pick's."""
    if not (findings.tsnr_range_db and findings.tsnr_scan_db):
        return []
    (low_db, high_db), (first_db, last_db) = findings.tsnr_range_db, findings.tsnr_scan_db
    which = f"those from {low_db:z.1f} to {high_db:z.1f} dB are" if low_db < high_db else "no other is"
    return [
        f"With the other settings held, TSNRs were tried from {first_db:z.1f} to {last_db:z.1f} dB, and {which} "
        "shown to be as good as this one."
    ]


def pilots(findings: Findings) -> list[str]:
    if not (pilot := findings.picks.get("pilot")):
        return []
    ranks = f" Their rank correlation with the full runs is {r:.2f}." if (r := findings.pilot_correlation) else ""
    is_same = pilot.point == findings.picks["measured"].point
    outcome = "gives the same pick" if is_same else f"loses {pilot.regret:.3f} more P_D"
    return [f"Choosing by the short pilot runs alone {outcome}.{ranks}"]


def describe_detector(exported: Exported) -> str:
    made_of = f"the mean of {exported.averaged} networks" if exported.averaged > 1 else "the best network"
    saving = f" It saves {gain:.2f} dB of SNR over the best classical detector." if (gain := exported.gain_db) else ""
    return (
        f"It is {made_of} trained with those settings, and at exactly the target P_FA has ΔP_D = "
        f"{exported.delta_pd:.3f}.{saving} "
        f"Its own threshold errs on the safe side, with P_FA = {exported.pfa:.2g} and P_D = {exported.pd:.3f}."
    )


def falloff(snr_db: float) -> str:
    return (
        f"its median network's P_D falls again by an SNR of {snr_db:.0f} dB. A network that you train there may miss "
        "strong signals; `npopt export` prevents that, or refuses."
    )


def cautions(findings: Findings, margin: float) -> list[str]:
    """The health checks that failed."""
    lines, best = [], min(findings.picks.values(), key=lambda pick: pick.regret.high)
    if best.regret.high < -margin:
        lines.append(
            f"The search missed the optimum: networks trained at {describe_point(best.point)} have a ΔP_D of "
            f"{best.delta_pd:.3f}. Raise search.trials."
        )
    for role, name in PICK_NAMES.items():
        if (pick := findings.picks.get(role)) is None:
            continue
        count = len(pick.seed_delta_pds)
        if pick.on_bounds and role != "textbook":
            edges = ", ".join(SPOKEN.get(each, each) for each in pick.on_bounds)
            lines.append(
                f"The {name.lower()} is at an end of the range searched for {edges}, so a wider range might move it."
            )
        if pick.collapsed:
            lines.append(
                f"{name}: {pick.collapsed} of {count} networks collapsed, doing far worse than the rest. That is a "
                f"rate of {pick.collapse_rate:.2f}."
            )
        if pick.diverged:
            lines.append(f"{name}: {pick.diverged} of {count} networks diverged; try a lower learning rate.")
    return lines
