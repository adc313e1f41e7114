"""The prefix doctor: says why a provider did not reuse a prompt."""

import logging
import re
import threading
from collections import Counter, deque
from collections.abc import Callable, Mapping
from os.path import commonprefix
from time import time
from typing import Any, Literal

from msgspec import Struct

from useby.context.compaction import RECOVERY_TOOL
from useby.context.formats import FormatName, checked, format_named
from useby.context.identity import owner
from useby.context.prefix import model_of
from useby.context.providers import CHARS_PER_TOKEN, Pricing, pricing_of
from useby.context.sections import Prompt, Section, prompt_of
from useby.context.usage import Usage, usage_in, usd_per_token

log = logging.getLogger("useby")

Cause = Literal["prefix changed", "expired", "provider missed"]
MOST_PROMPTS, MOST_CHARS, MOST_BREAKS = 128, 32 * 2**20, 1_000
# Providers cache in steps of some tokens, and sizes here are estimates.
_EXPECTED_SHARE = 0.75
_EXCERPT = 40
_WORTH_A_WARNING = 256  # tokens
_EVICTED = re.compile(rf"(?:[Rr]emoved|Outdated)[^\]\n]*{RECOVERY_TOOL} id=\w+")


class Break(Struct, frozen=True, kw_only=True):
    """One request that read less from the provider's cache than it might have."""

    request: int  # counted from 1
    cause: Cause
    detail: str
    section: str | None = None
    before: str | None = None  # the first changed text, as it was and as it is
    after: str | None = None
    tokens_lost: int
    usd_lost: float | None = None

    def __str__(self) -> str:
        where = f" in {self.section}" if self.section else ""
        money = "" if self.usd_lost is None else f" (${self.usd_lost:.4f})"
        change = f": {self.before!r} became {self.after!r}" if self.before != self.after else ""
        lost = f"About {self.tokens_lost:,} tokens lost{money}"
        return f"Request {self.request}: {self.cause}{where}, {self.detail}{change}. {lost}."


class _Sent(Struct):
    owner: str
    prompt: Prompt
    at: float
    tokens: float


class PrefixDoctor:
    """Give it each request with its reply. It finds the earlier request that each one continues."""

    def __init__(self, *, pricing: Pricing | None = None, clock: Callable[[], float] = time, warn: bool = True) -> None:
        self.breaks: deque[Break] = deque(maxlen=MOST_BREAKS)
        self._pricing, self._clock, self._warn = pricing, clock, warn
        self._sent: list[_Sent] = []
        self._totals: Counter[str] = Counter()
        self._usd_lost = 0.0
        self._warned: set[tuple[str | None, str]] = set()
        self._lock = threading.Lock()

    def observe(
        self, format: FormatName, request: Mapping[str, Any], reply: object = None, *, at: float | None = None
    ) -> Break | None:
        """`reply` is the provider's reply or its usage. Without one, a provider's miss cannot be seen."""
        prompt = prompt_of(format_named(format), checked(request))
        usage, model = usage_in(reply), model_of(request)
        tokens = usage.input if usage else prompt.chars / CHARS_PER_TOKEN
        now = _Sent(owner(), prompt, self._clock() if at is None else at, tokens)
        pricing = self._pricing or pricing_of(model, format)
        with self._lock:
            self._totals.update(requests=1, input_tokens=round(tokens), cached_tokens=usage.cached if usage else 0)
            earlier = self._continued_by(now)
            found = None if earlier is None else self._diagnose(earlier, now, usage, pricing, model)
            self._remember(now, earlier)
            if found is not None:
                self._note(found)
        return found

    def report(self) -> dict[str, Any]:
        with self._lock:
            totals = self._totals
            return {
                **{name: totals[name] for name in ("requests", "input_tokens", "cached_tokens", "tokens_lost")},
                "usd_lost": self._usd_lost,
                "causes": {cause: totals[cause] for cause in ("prefix changed", "expired", "provider missed")},
                "breaks": [{name: getattr(found, name) for name in Break.__struct_fields__} for found in self.breaks],
            }

    def _continued_by(self, now: _Sent) -> _Sent | None:
        """The request whose history this one carries on, or else the last with nearly the same tools and system."""
        mine = [sent for sent in reversed(self._sent) if sent.owner == now.owner]
        history, best, most = now.prompt.message_keys, None, 0
        for sent in mine:
            shared = len(sent.prompt.message_keys & history)
            if shared > most and shared >= len(sent.prompt.message_keys) / 4:
                best, most = sent, shared
        if best is not None:
            return best
        alike = [sent for sent in mine if _heads_are_alike(sent.prompt, now.prompt)]
        return next((sent for sent in alike if sent.prompt.head == now.prompt.head), alike[0] if alike else None)

    def _diagnose(self, earlier: _Sent, now: _Sent, usage: Usage | None, pricing: Pricing, model: str) -> Break | None:
        old, new = earlier.prompt, now.prompt
        # A new conversation owes an old one nothing but the tools and the system prompt.
        is_continued = bool(old.message_keys & new.message_keys) and (new.has_reply or not old.has_reply)
        before = old.head + old.messages if is_continued else old.head
        after = new.head + new.messages
        if is_continued and not new.has_reply and len(old.messages) > 1:
            before.pop()  # another question about the same documents
        per_char = earlier.tokens / max(1, old.chars)
        could = sum(section.chars for section in before) * per_char
        changed = next((at for at, (a, b) in enumerate(zip(before, after, strict=False)) if a.text != b.text), None)
        if changed is not None and changed > len(old.head) and _is_branch(before[changed:], after[changed:]):
            return None
        idle, lifetime = now.at - earlier.at, max(pricing.lifetime, old.lifetime)
        lost = could - (usage.cached if usage else 0)
        fields: dict[str, Any]
        if changed is not None and (idle <= lifetime or before[changed] in old.head):
            fields = {"cause": "prefix changed", **_describe(before, after, changed)}
            intact = sum(section.chars for section in before[:changed]) * per_char
            lost = max(0, min(could, now.tokens) - (usage.cached if usage else intact))
            if could < pricing.minimum_tokens and not (usage and usage.cached):
                lost = 0
        elif could < pricing.minimum_tokens or (usage and usage.cached >= could * _EXPECTED_SHARE):
            return None
        elif idle > lifetime:
            fields = {"cause": "expired", "detail": f"idle for {idle:,.0f} s, and the provider keeps {lifetime:,.0f} s"}
        elif usage is None:
            return None
        else:
            unmarked = "" if old.is_cacheable else ", but the last request had no breakpoint"
            fields = {"cause": "provider missed", "detail": f"stable prefix{unmarked}"}
        price = usd_per_token(model, pricing)
        usd = None if price is None else lost * price * (pricing.write - pricing.read)
        return Break(request=self._totals["requests"], tokens_lost=round(lost), usd_lost=usd, **fields)

    def _remember(self, now: _Sent, earlier: _Sent | None) -> None:
        if earlier is not None and earlier.prompt.message_keys <= now.prompt.message_keys:
            self._sent = [sent for sent in self._sent if sent is not earlier]
        self._sent.append(now)
        chars = sum(sent.prompt.chars for sent in self._sent)
        while len(self._sent) > MOST_PROMPTS or (chars > MOST_CHARS and len(self._sent) > 1):
            chars -= self._sent.pop(0).prompt.chars

    def _note(self, found: Break) -> None:
        self.breaks.append(found)
        self._totals.update({found.cause: 1, "tokens_lost": found.tokens_lost})
        self._usd_lost += found.usd_lost or 0.0
        is_worth_it = found.tokens_lost >= _WORTH_A_WARNING and found.detail != "eviction"
        kind = (found.section and found.section.partition("[")[0], found.detail)
        if self._warn and found.cause == "prefix changed" and is_worth_it and kind not in self._warned:
            self._warned.add(kind)
            # Without the changed text, which may be a user's.
            message = "The prompt's prefix changed in %s (%s), and about %d tokens were not read from the cache."
            log.warning(message, found.section, found.detail, found.tokens_lost)


def _heads_are_alike(old: Prompt, new: Prompt) -> bool:
    if not old.head or not new.head or old.head[0] != new.head[0]:
        return False
    shared = sum(map(len, old.head_lines & new.head_lines))
    if shared >= 0.8 * sum(map(len, old.head_lines)):
        return True
    a, b = old.head[-1].text, new.head[-1].text
    return _agreement(a, b) + _agreement(a[::-1], b[::-1]) >= 0.8 * max(len(a), len(b))


def _is_branch(old: list[Section], new: list[Section]) -> bool:
    """Two conversations that began alike and have parted. An edited one goes further, or keeps something later."""
    texts = {section.text for section in old}
    return len(new) <= len(old) and not any(section.text in texts for section in new)


def _describe(before: list[Section], after: list[Section], at: int) -> dict[str, str]:
    old, new = before[at], after[at]
    # When one section has grown or shrunk, the two sides are in different ones.
    section = min(old, new, key=lambda section: section.rank)
    olds, news = ([s.text for s in side[at:] if s.rank == section.rank] for side in (before, after))
    is_old_kept, is_new_known = bool(olds) and olds[0] in news, bool(news) and news[0] in olds
    if {*_EVICTED.findall(" ".join(news))} - {*_EVICTED.findall(" ".join(olds))}:
        detail = "eviction"
    elif is_old_kept and is_new_known:
        detail = "reordering"
    elif is_old_kept or not olds:
        detail, section = "insertion", new
    elif is_new_known or not news or (len(news) > 1 and news[1] in olds[2:]):
        detail = "truncation" if section.name.startswith(("messages", "input")) else "removal"
    else:
        detail = "reordering" if _is_shuffled(old.text, new.text) else "edit"
    start = max(0, _agreement(old.text, new.text) - _EXCERPT // 2)
    excerpts = {"before": old.text[start : start + 2 * _EXCERPT], "after": new.text[start : start + 2 * _EXCERPT]}
    return {"section": section.name, "detail": detail, **excerpts}


def _agreement(a: str, b: str) -> int:
    return len(commonprefix([a, b]))  # noqa: RUF071  (these are not paths)


def _is_shuffled(old: str, new: str) -> bool:
    return len(old) == len(new) and Counter(old.split()) == Counter(new.split())
