"""A comparison's figures as sentences."""

import math
from collections.abc import Mapping

from jaxpretrain.tables.comparison.ranking import LABELS_ONLY, NO_PROXY, PRETRAINED, Range, Ranking

NO_BETTER = "pretrained is not clearly above a guess"
# Parts of our own learners, shown to explain a gain. Nobody would pick them.
PARTS = ("factors only", "mixtures only", "kernel", "linear + kernel")


def number(value: float, result: Ranking, sign: str = "") -> str:
    """With three decimals; an error in the target's units, with the digits of the guess's."""
    unit = float(result.guess[0]) if result.rule.in_units else 1
    digits = max(0, 3 - math.floor(math.log10(unit or 1)))
    return f"{value:{sign},.{digits}f}"


def score(value: float, result: Ranking) -> str:
    return f"{100 * value:.1f}%" if result.rule.percent else number(value, result)


def change(gap: Range, result: Ranking) -> str:
    """A gain and its interval. Positive is better, whatever the metric."""
    if result.rule.percent:
        mean, low, high = (f"{100 * value:+.1f}" for value in gap.values())
        return f"{mean} points (95% interval {low} to {high})"
    mean, low, high = (number(value, result, "+") for value in gap.values())
    return f"{mean} (95% interval {low} to {high})"


def verdict(result: Ranking, budgets: list[int]) -> str:
    headline = "Pretraining makes no clear difference"
    if result.verdict == "helps":
        headline = "Pretraining" + " with the proxy" * (NO_PROXY in result.learners) + " helps"
    elif result.verdict == "hurts":
        # A weaker head is no more pretraining's doing than a stronger one is.
        own_fault = not result.lead(PRETRAINED, LABELS_ONLY)["high"] >= 0
        headline = "Pretraining hurts" if own_fault else "A baseline does better"
    elif result.clear(result.from_pretraining) and result.beats_guess(PRETRAINED):
        headline = "Unlabeled rows help our learner, but not clearly past the best baseline"
    verb = "changes" if result.rule.sign > 0 else "improves"
    sentence = (
        f"{headline}: at {_span(budgets)} labels, {result.rule.title} {verb} on average by "
        f"{change(result.gain, result)} against the best baseline."
    )
    if result.verdict != "hurts" and result.gain["high"] < 0:
        sentence += " That is picked anew at each budget; no one baseline is clearly better."
    return sentence


def _span(budgets: list[int]) -> str:
    return " to ".join(map(str, sorted({budgets[0], budgets[-1]})))


def recommendation(result: Ranking, budgets: list[int], design: Mapping[str, int]) -> str:
    """The advice, then the budgets that it covers, and how to cover more."""
    advice = _advice(result, bool(design.get("own_learner")))
    scope = f"This covers {_span(budgets)} labels only."
    if (most := design.get("most_budget", 0)) >= 1.3 * budgets[-1]:
        scope += f" The table allows more: raise --budgets (budgets= in Python), up to {most:,}."
    elif advice.startswith("Use none"):
        scope += " Label more rows, or add columns that bear on the target."
    if advice.startswith("Use none") or "whichever" in advice:
        scope += " More --draws would narrow the intervals."
    return f"{advice} {scope}"


def _advice(result: Ranking, own_learner: bool) -> str:
    ours = tuple(name for name in result.learners if name in (PRETRAINED, LABELS_ONLY))
    rivals = tuple(name for name in result.learners if name not in (*ours, NO_PROXY, *PARTS))
    own, rival = result.leader(ours), result.leader(rivals or ours)
    if not (result.beats_guess(own) or result.beats_guess(rival)):
        return (
            f"Use none of these yet: by {result.rule.title}, no learner clearly beats a constant "
            "guess with so few labels."
        )
    other = "a tuned linear model" if rival == "linear" else rival
    tool = "your pretrained learner" if own_learner else "`jaxpretrain fit`"
    if result.clear(lead := result.lead(rival, own)):
        return f"Use {other}: it beats {tool} by {change(lead, result)}."
    if not result.clear(result.lead(own, rival)):
        return f"Use {other} or {tool}, whichever is handier: neither is clearly better here."
    if result.clear(result.lead(PRETRAINED, NO_PROXY)):
        return f"Use {tool}, and give it the unlabeled rows and their proxy."
    if result.clear(result.from_pretraining):
        head = result.lead(LABELS_ONLY, rival)["mean"] > result.from_pretraining["mean"]
        credit = " Most of its lead comes from its head." if head else ""
        return f"Use {tool}, and give it the unlabeled rows.{credit}"
    if result.clear(result.lead(LABELS_ONLY, PRETRAINED)):
        return f"Use {tool} on the labeled rows alone: here the unlabeled rows do harm."
    return f"Use {tool}. Its lead comes from its head; the unlabeled rows add nothing clear."


def needs(budgets: list[int], estimate: float, low: float, high: float) -> str:
    """The labels that a baseline needs. 0 and infinity stand for outside the budgets."""
    least, most = budgets[0], budgets[-1]
    if estimate == math.inf:
        bound = "too unsure to bound" if low == 0 else f"at least {low:.0f}"
        return f"over {most}" if low == math.inf else f"probably over {most}; {bound}"
    if estimate == 0:
        bound = "too unsure to bound" if high == math.inf else f"at most {high:.0f}"
        return f"under {least}" if high == 0 else f"probably under {least}; {bound}"
    if (low, high) == (0, math.inf):
        return f"about {estimate:.0f}; too unsure to bound"
    if low == 0 or high == math.inf:
        return f"about {estimate:.0f}; " + (f"at least {low:.0f}" if low else f"at most {high:.0f}")
    return (
        f"{estimate:.0f}"
        if round(low) == round(high)
        else f"{estimate:.0f} ({low:.0f} to {high:.0f})"
    )
