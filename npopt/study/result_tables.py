"""The tables of one finished search."""

from collections.abc import Iterable, Sequence
from typing import Any

from npopt.core.intervals import Estimate
from npopt.settings.space import Point
from npopt.settings.strategies import shown_name
from npopt.settings.study import Settings
from npopt.study import narrative
from npopt.study.result import StudyResult
from npopt.study.tables import Column, Table
from npopt.study.verdict import Pick
from npopt.trials.results import Trial

_PARAMETERS = {
    "tsnr_db": ("TSNR, dB", ".1f"),
    "p_h1": ("P(H1)", ".3g"),
    "t_h0": ("t_H0", ".3g"),
    "t_h1": ("t_H1", ".3g"),
}
DELTA_PD, REGRET = Column("delta_pd", "ΔP_D", ".3f"), Column("regret", "Regret", ".3f")


def parameter_columns(points: Iterable[Point]) -> list[Column]:
    names = dict.fromkeys(name for point in points for name in point.parameters())
    return [Column(name, *_PARAMETERS.get(name, (name, ".3g"))) for name in names]


def objective_column(settings: Settings) -> Column:
    strategies = settings.strategies
    return Column(strategies.key, "Paper's objective, log₁₀" if strategies.is_paper else "Objective", ".2f")


def _row(pick: Pick) -> dict[str, Any]:
    return pick.point.parameters() | {
        pick.analytic_key: pick.analytic,
        "delta_pd": pick.delta_pd,
        "regret": pick.regret,
    }


def _seeds(result: StudyResult) -> str:
    return f"Each figure is a median over {result.settings.confirmation.seeds} networks, with its 95% interval"


def picks_table(result: StudyResult) -> Table:
    named = [pick.point for role, pick in result.findings.picks.items() if role in narrative.PICK_NAMES]
    picks = {
        role: pick
        for role, pick in result.findings.picks.items()
        if role.startswith((*narrative.PICK_NAMES, "pilot")) or (role.startswith("ridge") and pick.point not in named)
    }
    rows = [
        {"pick": narrative.role_name(role, result.settings), **_row(pick), "collapsed": pick.collapsed}
        for role, pick in picks.items()
    ]
    columns = [Column("pick", "Point"), *parameter_columns(pick.point for pick in picks.values())]
    columns += [objective_column(result.settings), DELTA_PD, REGRET, Column("collapsed", "Collapsed")]
    return Table(f"The picks of the study “{result.title}”. {_seeds(result)}", columns, rows)


def strategies_table(result: StudyResult) -> Table:
    rulings = result.findings.rulings
    rows = [
        {"name": shown_name(each.strategy), "verdict": each.verdict, "rank_correlation": each.rank_correlation}
        | (_row(each.pick) if each.pick else {})
        | {"flat": " ".join(each.flat)}
        for each in rulings
    ]
    columns = [Column("name", "Strategy"), *parameter_columns(each.pick.point for each in rulings if each.pick)]
    columns += [DELTA_PD, REGRET, Column("rank_correlation", "Rank correlation", ".2f"), Column("verdict", "Verdict")]
    notes = " ".join(narrative.flat_notes(rulings))
    caption = f"The pick of each strategy in the study “{result.title}”. {_seeds(result)}. {notes}"
    return Table(caption.strip(" ."), [*columns, Column("flat", "Flat in", is_shown=False)], rows)


def advice_table(result: StudyResult) -> Table:
    rows = []
    for topic, item in result.findings.advice.items():
        advised, other = item.advised, item.other
        name, change = {
            "tsnr": ("Train at its TSNR", f"{advised.tsnr_db:z.1f} dB in place of {other.tsnr_db:z.1f} dB"),
            "more_h1": ("Use more H1 samples", f"P(H1) from {other.p_h1:.3g} to {advised.p_h1:.3g}"),
            "wider_targets": ("Widen the targets", f"t_H1 − t_H0 from {other.span:.3g} to {advised.span:.3g}"),
        }[topic]
        gain = Estimate.exact(0.0).minus(item.cost)
        rows.append({"advice": name, "change": change, "pd_change": gain, "outcome": item.outcome})
    columns = [Column("advice", "The paper's advice"), Column("change", "What was changed")]
    columns += [Column("pd_change", "Change in P_D", "+.3f"), Column("outcome", "Outcome")]
    textbook = result.findings.picks.get("textbook")
    start = narrative.describe_point(textbook.point) if textbook else ""
    caption = f"Each test changes one setting, and holds the others at {start}"
    scan = ". The first row compares two TSNRs at this P(H1): the paper's choice, and the best of a separate scan. "
    scan += "Neither is a recommendation, since the settings to use may have another P(H1)"
    return Table(caption + scan * ("tsnr" in result.findings.advice), columns, rows)


def causes_table(result: StudyResult) -> Table:
    """The law's three factors at each pick: sensitivity, slope and roughness."""
    rows = [
        {
            "pick": name,
            "sensitivity": pick.shape.sensitivity,
            "slope": pick.shape.slope,
            "slope_ratio": pick.shape.slope_ratio,
            "roughness": pick.shape.roughness,
            "blur": pick.shape.blur,
            "predicted_delta_pd": pick.explained_delta_pd,
            "delta_pd": pick.delta_pd,
        }
        for name, pick in _two_picks(result).items()
        if pick.shape.roughness
    ]
    columns = [Column("pick", "Point"), Column("sensitivity", "Sensitivity", ".2g")]
    columns += [Column("slope", "Slope learnt", ".2g"), Column("slope_ratio", "Over the slope assumed", ".2g")]
    columns += [Column("roughness", "Roughness", ".3g")]
    columns += [
        Column("blur", "Roughness / slope", ".2f"),
        Column("predicted_delta_pd", "ΔP_D by the law", ".3f", absent="Outside the law's range"),
    ]
    return Table("", [*columns, DELTA_PD._replace(title="ΔP_D measured")], rows)


def parts_table(result: StudyResult) -> Table:
    """Each pick's ΔP_D as the sum of three parts."""
    rows = [
        {"pick": name, **pick.split._asdict(), "delta_pd": pick.delta_pd}
        for name, pick in _two_picks(result).items()
        if pick.split and not result.yardstick_is_classical
    ]
    titles = {"mismatch": "TSNR mismatch", "shared": "Shared by all seeds", "between_seeds": "Differs between seeds"}
    titles |= {"delta_pd": "ΔP_D of one network", "averaged_delta_pd": "ΔP_D of all its networks averaged"}
    return Table("", [Column("pick", "Point"), *(Column(*each, ".3f") for each in titles.items())], rows)


def _two_picks(result: StudyResult) -> dict[str, Pick]:
    picks = result.findings.picks
    return {narrative.role_name(role, result.settings): picks[role] for role in ("measured", "theory") if role in picks}


def trials_table(settings: Settings, trials: Sequence[Trial]) -> Table:
    rows = [
        trial.row() | trial.measured() | {"delta_pd": None if trial.is_pruned or trial.failed else trial.delta_pd}
        for trial in trials
    ]
    columns = [Column("number", "Trial"), Column("origin", "Origin"), *parameter_columns(t.point for t in trials)]
    columns += [objective_column(settings), DELTA_PD]
    columns += [Column("pilot_delta_pd", "Pilot's ΔP_D", ".3f")] * bool(settings.search.pilot)
    columns += [Column("state", "State", is_shown=any(row["state"] != "complete" for row in rows))]
    caption = f"The trials of {settings.name}. The 95% intervals hold measurement error alone"
    return Table(caption, columns, rows)
