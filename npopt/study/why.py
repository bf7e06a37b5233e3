"""Why the networks lose what they do, in three sentences, worked out from one study's own numbers."""

import math

from npopt.settings.study import Settings
from npopt.study.verdict import Findings, Pick

# The paper's valley is where its objective, at equal targets, is within this factor of its least.
VALLEY_FACTOR = 10
# TSNR mismatch is named where it makes up this share of a pick's loss.
LARGE_SHARE = 0.25

_LAW = (
    "A network loses P_D when its output varies along the optimal detector's decision boundary (its roughness), and "
    "loses less when the output rises steeply across that boundary (its slope)"
)


def why(settings: Settings, findings: Findings, is_counted: bool) -> list[str]:
    """What the loss comes from, how the two picks differ in that, and what the paper's objective makes of it."""
    measured, theory = findings.picks["measured"], findings.picks.get("theory")
    if is_counted:
        return ["The cause of the loss is not measured, since this noise has no optimal detector to compare with."]
    if measured.shape.roughness is None:
        return []
    if not measured.explained_delta_pd:
        law = f"{_LAW}; here those two alone do not give the size of the loss."
    else:
        law = f"{_LAW}."
    if theory is None:
        return [law, f"At the measured pick, {_blur(measured)}."]
    whose = "the paper's" if settings.strategies.is_paper else "the strategy's"
    picks = f"At the best settings found (the measured pick) {_blur(measured)}, "
    picks += f"and at {whose} settings (the theory's pick) {_blur(theory, again=True)}{_mismatch(theory)}."
    return [law, picks, *([_papers_view(measured, theory, findings)] if settings.strategies.is_paper else [])]


def _blur(pick: Pick, again: bool = False) -> str:
    if pick.shape.blur is None:
        return "the output does not reliably rise across the boundary"
    return f"{'it' if again else 'the ratio of roughness to slope'} is {pick.shape.blur:.2f}"


def _mismatch(pick: Pick) -> str:
    if not pick.mismatch or pick.mismatch.low < max(LARGE_SHARE * pick.delta_pd.value, 0.01):
        return ""
    return f", where even a perfect network would lose {pick.mismatch:.3f}, by being trained for another SNR"


def _papers_view(measured: Pick, theory: Pick, findings: Findings) -> str:
    blind = "The paper's objective ignores roughness and assumes the slope of a perfectly trained network"
    if ratio := theory.shape.slope_ratio:
        blind += f", but real networks at the theory's pick have {ratio:.2g} times that slope"
    if theory.analytic is None or measured.analytic is None:
        return f"{blind}."
    decades = measured.analytic - theory.analytic + math.log10(measured.point.span / theory.point.span)
    valley = f"the objective's valley (the settings where it is within a factor of {VALLEY_FACTOR} of its least value)"
    if decades > math.log10(VALLEY_FACTOR):
        return f"{blind}; the measured pick lies outside {valley}."
    if findings.verdict == "does not predict":
        return f"{blind}; and good and poor settings alike, the measured pick among them, lie in {valley}."
    return f"{blind}; even so, the measured pick lies in {valley}."
