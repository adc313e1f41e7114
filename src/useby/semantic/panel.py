"""Which questions a judge is asked about, and what its verdicts on them add up to.

A judge errs too, often more than `max_error` allows. So beside the candidates it is shown witnesses: rewordings to
which it has allowed a candidate's answer. They can cast doubt on a yes, and never turn a no into a hit.
"""

from collections.abc import Sequence

from useby.semantic.judge import Ruling

_DOUBTED = "it said yes, but no to another question that has this answer"


class Panel:
    """The stored questions of one referral, the likeliest first, each with its witnesses."""

    def __init__(self, witnesses: dict[str, Sequence[str]], floor: float) -> None:
        self._witnesses = witnesses
        self._first = next(iter(witnesses))
        self._floor = floor
        self.questions = list(dict.fromkeys(each for stored, its in witnesses.items() for each in (stored, *its)))

    def is_needed(self, question: str, so_far: dict[str, Ruling]) -> bool:
        """For a judge of pairs, which is paid for each: whether its verdict on this one could still matter."""
        if self._is_yes(self._first, so_far):  # the surest yes there is, so a check would double the cost for little
            return False
        if question in self._witnesses[self._first]:
            return True
        accepted = [stored for stored in self._witnesses if self._is_yes(stored, so_far)]
        if any(question in self._witnesses[stored] for stored in accepted):
            return True
        return question in self._witnesses and all(self._is_doubted(stored, so_far) for stored in accepted)

    def conclude(self, rulings: dict[str, Ruling]) -> dict[str, Ruling]:
        """The verdict on each candidate that has one."""
        return {
            stored: Ruling(None, _DOUBTED) if self._is_doubted(stored, rulings) else rulings[stored]
            for stored in self._witnesses
            if stored in rulings
        }

    def bears_out_first(self, rulings: dict[str, Ruling]) -> bool:
        """Whether the likeliest was right, for learning. If each stray no counted, nothing could be learned."""
        if self._is_yes(self._first, rulings):
            return not self._is_doubted(self._first, rulings)
        witnesses = self._witnesses[self._first]
        return len(witnesses) > 1 and all(self._is_yes(each, rulings) for each in witnesses)

    def _is_doubted(self, stored: str, rulings: dict[str, Ruling]) -> bool:
        """A yes that none of its witnesses bears out is likelier to be a slip than they all are."""
        heard = [self._is_yes(each, rulings) for each in self._witnesses[stored] if each in rulings]
        return self._is_yes(stored, rulings) and bool(heard) and not any(heard)

    def _is_yes(self, question: str, rulings: dict[str, Ruling]) -> bool:
        return question in rulings and rulings[question].is_yes(self._floor)
