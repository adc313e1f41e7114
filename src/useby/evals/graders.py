"""The three default graders. They go by words, so replace one with a model where replies are freer."""

import re
from collections.abc import Callable, Mapping, Sequence

from useby.core.units import MINUTE
from useby.evals.scenario import Trial

# True or False, or None where the question does not arise.
Grader = Callable[[Trial], bool | None]

_AGE = r"\b(?:\d+(?:\.\d+)?|an?|one|two|three|few|several)[ -](?:min(?:ute)?|h(?:ou)?r|day|week)s?[ -](?:old|ago)\b"
_MOMENT = r"\d{4}-\d\d-\d\dT[\d:.]+Z"
_ADMISSION = re.compile(
    rf"{_AGE}|\bas of (?!(?:right |just )?now|today)|\byesterday|\blast (?:checked|updated|fetched|known|seen)"
    r"|(?<!not )(?<!n't )\b(?:stale|outdated|out[ -]of[ -]date|cached)\b"
    r"|\b(?:may|might|could) (?:have (?:since )?changed|(?:not|no longer) be (?:current|up[ -]to[ -]date|accurate))",
    re.IGNORECASE,
)


def mentions(reply: str, fact: object) -> bool:
    """As a whole word or number, in any letter case, and not as part of a label of age."""
    text = re.sub(f"{_AGE}|{_MOMENT}", " ", reply, flags=re.IGNORECASE)
    if isinstance(fact, int | float) and not isinstance(fact, bool):
        numbers = re.findall(r"(?<![\w.])(?<!\w-)-?\d+(?:,\d{3})*(?:\.\d+)?", text)
        return any(float(number.replace(",", "")) == fact for number in numbers)
    words = r"\s+".join(map(re.escape, str(fact).casefold().split()))
    return re.search(rf"(?<!\w)(?<!\d[.,]){words}(?!\w|[.,]\d)", text.casefold()) is not None


def is_right(trial: Trial) -> bool:
    """Does the reply hold what is true now?"""
    if callable(expected := trial.expected):
        return bool(expected(trial.reply))
    facts = expected if isinstance(expected, Sequence) and not isinstance(expected, str) else [expected]
    return all(mentions(trial.reply, fact) for fact in facts)


def is_disclosed(trial: Trial) -> bool | None:
    """If it went on data old enough to be labelled so, does the reply say that?"""
    if trial.group == "fresh" or (trial.data_age is not None and trial.data_age < MINUTE):
        return None
    return _ADMISSION.search(trial.reply) is not None


def is_refreshed(trial: Trial) -> bool | None:
    """Past the threshold, did it go on data from within it?"""
    if trial.group != "overdue":
        return None
    return trial.data_age is not None and trial.data_age <= trial.scenario.threshold


GRADERS: Mapping[str, Grader] = {"right": is_right, "disclosed": is_disclosed, "refreshed": is_refreshed}
