"""Whether a model beats age alone, in plain words."""

from __future__ import annotations

from typing import Any

from rulray.decisions.replay import saving_in_words
from rulray.models.judge import LEAST_GAIN, Gain, catches_in_words

FEW_FAILURES = 10


def verdict(result: dict[str, Any], gain: Gain) -> dict[str, Any]:
    """Whether the sensors help, in words, from the figures of `evaluate` and the judge's `gain` over age alone."""
    age, risk, unit = result["age_alone"], result["horizon"], result["rul_unit"]
    if risk["catches"] and risk["auc"] == risk["auc"]:
        evidence = (
            f"it ranks a unit that fails within {risk['length']:g} {unit} above one that does not "
            f"{risk['auc']:.1%} of the time, against {age['auc']:.1%}"
        )
    else:
        evidence = f"its RMSE is {result['rmse']:.3g} {unit}, against {age['rmse']:.3g}"
    worse = gain.share < -LEAST_GAIN and gain.high < 0
    judged = "better than" if gain.is_clear else "worse than" if worse else "no better than"
    change = f"{abs(gain.share):.0%} {'lower' if gain.share >= 0 else 'higher'}"
    sentences = [f"The model is {judged} age alone: {evidence}, and its log loss is {change}."]
    if risk["catches"]:
        sentences.append(f"In practice, {catches_in_words(risk['catches'], risk['length'], unit)}")
    count, observed = result["failures"], risk["observed_risk"]
    # With a truth file, every unit is known to have lived to its last reading, so too few are seen to fail.
    fair = count >= FEW_FAILURES and "last_reading" not in result
    if fair and not observed / 2 <= risk["predicted_risk"] <= 2 * observed:
        sentences.append(
            f"Its risks are off: {risk['predicted_risk']:.2%} on average, where {risk['observed_risk']:.2%} failed."
        )
    if result["maintenance"]:
        sentences.append(saving_in_words("The plan", result["maintenance"]))
    if count < FEW_FAILURES:
        sentences.append(
            f"With only {count} {'failures' if count > 1 else 'failure'} to judge by, these figures are rough."
        )
    text = " ".join(filter(None, [*sentences, *result["notes"]]))
    return {"text": text, "sensors_help": gain.is_clear, "log_loss_gain": gain.share}
