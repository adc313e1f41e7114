"""Decides whether the conversation has moved on from a task."""

import re
from collections.abc import Callable

from msgspec import Struct

from useby.context.names import names_in, with_parts


class Task(Struct, frozen=True, kw_only=True):
    """The work since the last finished task, as a judge sees it when the user next speaks."""

    request: str  # what the user asked for
    calls: tuple[str, ...]  # the names of the tools called, in order
    names: frozenset[str]  # the names, ids and paths in those calls and their results
    answer: str | None  # the assistant's last words, or None if a tool had the last word
    next_request: str

    def question(self) -> str:
        """A prompt for a model that is the judge."""
        return (
            "An assistant was given a task, and the user has now written again. Is the task finished, so that "
            "nothing that the tools returned for it is needed for the new message? Reply yes or no.\n\n"
            f"<task>\n{self.request[:2000]}\n</task>\n<tools>{', '.join(self.calls[-30:])}</tools>\n"
            f"<answer>\n{(self.answer or '')[-2000:]}\n</answer>\n<new>\n{self.next_request[:2000]}\n</new>"
        )


Judge = Callable[[Task], bool | str]

_SELF_CONTAINED = 600
_HANDS_IN = re.compile(r"(?i)submit|finish|complet|done|final")
_COURTESY = re.compile(r"(?i)[^.!?\n]*\b(?:anything|something) else\b[^.!?\n]*\?")
_UNFINISHED = re.compile(
    r"(?i)[?\uff1f]|\bplease (?:confirm|provide|specify|tell)|\b(?:could not|couldn't|unable|blocked)\b"
)
_ANNOUNCES = re.compile(r"(?i)\b(?:(?:new|next|different|another|separate) (?:task|topic|issue|question)|unrelated)\b")
_LOOKS_BACK = re.compile(
    r"(?i)\b(?:previous|earlier|above|continue|go on|carry on|go back|undo|revert|you (?:just|made|wrote|found|said)"
    r"|your (?:change|fix|patch|answer|edit|solution)s?)\b"
)
_REFERS = re.compile(
    r"(?i)\b(?:it|its|that|this|these|those|them|they|one|ones|again|also|too|still|same|instead|other|first|second"
    r"|last|yes|no|but|why|there|rest|more)\b"
)
_WORDS = re.compile(r"[^\W\d_]{4,}")
_ENGLISH = re.compile(r"(?i)\b(?:the|what|how|please|now|and|for|with)\b")


def has_moved_on(task: Task) -> bool:
    """The default judge: the task was closed, no question is open, and the new request stands without it."""
    request = task.next_request.strip()
    is_long = len(request) >= _SELF_CONTAINED
    opening = request[:200]
    if _LOOKS_BACK.search(opening) or request.startswith("<system"):
        return False
    is_announced = _ANNOUNCES.search(opening) is not None or (is_long and request[:40] == task.request.strip()[:40])
    if task.answer is None:
        is_closed = is_long or bool(task.calls and _HANDS_IN.search(task.calls[-1]))
    else:
        is_closed = not _UNFINISHED.search(_COURTESY.sub("", task.answer[-300:]))
    if is_announced or not is_closed:
        return is_announced

    named = with_parts(names_in(request))
    if is_long:  # a pasted error or review is long too, but it is mostly about what was just touched
        return len(named & task.names) <= 0.6 * len(named)
    if _REFERS.search(request) or named & task.names or not _ENGLISH.search(request):
        return False
    words = set(_WORDS.findall(request.lower()))
    earlier = set(_WORDS.findall(f"{task.request} {task.answer}".lower()))
    return bool(named) or (len(words) >= 3 and len(words & earlier) < len(words) / 3)


def verdict(reply: bool | str) -> bool:
    return reply.strip(" \n*\"'").lower().startswith("yes") if isinstance(reply, str) else bool(reply)
