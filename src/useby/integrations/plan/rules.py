"""Judges one tool by its name, description, schema and annotations. In doubt, it is never cached."""

import re
from itertools import pairwise
from typing import Any, Literal

from msgspec import Struct

from useby.core.contract import Volatility


class Described(Struct, frozen=True):
    name: str
    description: str = ""
    schema: dict[str, Any] = {}
    annotations: dict[str, Any] = {}  # MCP's hints


class Judged(Struct, frozen=True):
    effect: Literal["reads", "writes", "unsure"]
    reason: str
    volatility: Volatility = "real-time"
    touches: list[str] | None = None  # the reads that a write outdates, where that is known


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_READS = _set(
    "get list search find read fetch lookup look show describe view retrieve query count browse inspect diff status "
    "stat info grep glob tree blame"
)
_WRITES = _set(
    "accept ack acknowledge activate add allocate append apply approve archive assign attach ban block book buy "
    "cancel change charge checkout claim clear click clone close commit complete configure confirm consume copy "
    "create deactivate decrement delete deploy dequeue destroy disable dispatch drop edit enable enqueue erase "
    "escalate exchange exec execute fill flush fork generate grant import increment init insert install invite "
    "invoke issue kill launch lock login logout make mark merge migrate mkdir modify move navigate notify order "
    "patch pause pay place pop post press provision publish pull purchase purge push put rebase redeem refresh "
    "refund register reject release remove rename reopen replace reply reserve reset restart restore resume return "
    "revert revoke rollback rotate run save schedule sell send set share ship sign stage start stash stop store "
    "submit subscribe switch sync terminate toggle transfer trigger truncate unlock unsubscribe update upload "
    "upsert void withdraw write acquire"
)
# After a reading verb, these still suggest that the call makes or uses up something.
_SPENDS = _set("next new lock lease token nonce otp unique random uuid create delete remove replace reset pop")
_JOINS = _set("and or then")
# With one of these arguments, the caller chooses what the tool does.
_OPEN_ENDED = _set("sql statement command cmd script method action operation op mutation confirm")
_SWITCHES = _WRITES - _set("order issue commit release stage start return post block store run pull complete stop sign")

_CLASSES: list[tuple[Volatility, frozenset[str]]] = [
    ("real-time", _set("time now clock current live balance payment stock inventory availability quote booking seat")),
    ("minutes-fresh", _set("status order feed price latest recent message log file directory user account")),
    ("hours-fresh", _set("catalog catalogue product setting config article category airport schema policy")),
    ("days-fresh", _set("doc documentation manual faq definition reference guide")),
    ("static", _set("country timezone language")),
]


def words_of(text: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", text)]


def singular(word: str) -> str:
    return re.sub(r"ies$", "y", word) if word.endswith("ies") else re.sub(r"(?<![su])s$", "", word)


def judge(tool: Described) -> Judged:
    words, hints = words_of(tool.name), tool.annotations
    is_hinted = hints.get("readOnlyHint") is True
    if hints.get("readOnlyHint") is False or (hints.get("destructiveHint") is True and not is_hinted):
        return Judged("writes", "the server says that it is not read-only")
    verbs = [word for word in words if word in _READS or word in _WRITES]
    joined = [after for word, after in pairwise(words) if word in _JOINS and after in _WRITES]
    if verb := next(iter(joined or [verb for verb in verbs[:1] if verb in _WRITES]), None):
        return Judged("writes", f'its name says "{verb}"')
    opening, promised = _verbs_in(tool.description)
    if promised and not is_hinted:
        return Judged("writes", f'its description says "{promised}"')
    if not verbs and not is_hinted and opening not in _READS:
        return Judged("unsure", "nothing says whether it reads or writes")
    if doubt := _doubt(tool, words, promised):
        return Judged("unsure", doubt)
    because = f'its name says "{verbs[0]}"' if verbs else f'its description says "{opening}"'
    if is_hinted:
        because = "the server says that it is read-only"
    nouns = {singular(word) for word in words}
    for volatility, signs in _CLASSES:
        if found := nouns & signs:
            return Judged("reads", f'{because}, and "{min(found)}" suggests {volatility}', volatility)
    return Judged("reads", f"{because}; nothing says how often it changes", "minutes-fresh")


def _verbs_in(description: str) -> tuple[str, str | None]:
    """The description's first word, and the first change that it promises: "Marks...", "...and deletes it"."""
    text = description.lower()
    opening = next(iter(words_of(text)), "")
    for found in re.finditer(r"(?:^|(?<=[.!;] )|\b(?:and|then|also|will|or) )(?=([a-z]+)(?: (\w+))?)", text):
        verb = singular(found[1])
        is_opening = found.start() == 0
        takes_object = found[2] in ("it", "them", "the", "a", "an", "all", "its", "each", "one")
        if verb != "return" and (verb in _WRITES if is_opening else verb in _SWITCHES and takes_object):
            return singular(opening), found[1]
    return singular(opening), None


def _doubt(tool: Described, words: list[str], promised: str | None) -> str | None:
    if promised:
        return f'the server calls it read-only, but its description says "{promised}"'
    if spends := next((word for word in words if word in _SPENDS), None):
        return f'"{spends}" in its name suggests that each call gives or changes something new'
    if tool.annotations.get("readOnlyHint") is True:
        return None
    if words[-1:] and words[-1] in _SWITCHES and not _READS.isdisjoint(words[1:-1]):
        return f'its name ends in "{words[-1]}"'
    for name, about in (tool.schema.get("properties") or {}).items():
        is_flag = isinstance(about, dict) and about.get("type") == "boolean"
        if name.lower() in _OPEN_ENDED or (is_flag and not _SWITCHES.isdisjoint(words_of(name)[:1])):
            return f"its argument {name} may make it write"
    if "query" in words and not {"read", "select"} & set(words):
        return "a query may write"
    return None
