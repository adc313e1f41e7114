"""The search of a function that has a judge, which has the last word.

A candidate is served on the judge's yes, or where the judge has agreed with matches like it often enough for
`max_error` to hold. Nothing is served against a verdict.

When the judge says yes to an answer whose inputs have changed, the body runs, and its answer replaces the old one as
the latest of that group. What the judge has said of the group's rewordings then leads to the new answer.
"""

import math
from collections.abc import Sequence
from functools import cached_property

from useby.core.ext import Entry, Notes, codec, finder, tenant_prefix
from useby.semantic import verifier
from useby.semantic.index import Index, IndexedQuestion, Neighbours, StoredQuestion
from useby.semantic.judge import CheckedJudge, Wait
from useby.semantic.learning import Features
from useby.semantic.panel import Panel
from useby.semantic.search import SemanticSearch
from useby.semantic.verdicts import Verdicts
from useby.semantic.votes import VOTERS, Votes, as_stored

LONGEST_QUESTION = 8_000  # characters
DEFAULT_TIMEOUT = 5.0

_MOST_UNDECIDED = 12
_MOST_SUPPORTERS_TRIED = 12
_WITNESSES = 2  # for the likeliest candidate. Each other has one


class JudgedSearch(SemanticSearch):
    """One call's search, by its judge. It is its own `Referral`."""

    _unruled: Sequence[StoredQuestion] = ()
    _referred: Sequence[finder.Candidate] = ()

    def _why_unreadable(self) -> str | None:
        return "it is too long" if len(self._question) > LONGEST_QUESTION else None

    @cached_property
    def _judge(self) -> CheckedJudge:
        assert self._resources.judge is not None
        return self._resources.judge

    @cached_property
    def _rewordings(self) -> Index:
        """The questions to which the judge allowed another's answer."""
        return self._index_named(self._judge.identity)

    @cached_property
    def _reworded(self) -> Neighbours:
        return self._others(self._nearest_in(self._rewordings, VOTERS)) if self._neighbours else []

    @cached_property
    def _gone(self) -> set[str]:
        return set()

    @cached_property
    def _votes(self) -> Votes:
        return Votes(self._neighbours, self._reworded, self._latest.get)

    @cached_property
    def _latest(self) -> Notes[StoredQuestion]:
        """By group, the question that has its newest answer."""
        space = f"{tenant_prefix(self._call.key_scope.tenant)}latest:{codec.digest(self._scope)}"
        return self._engine.notes(space, StoredQuestion)

    @cached_property
    def _ranked(self) -> list[StoredQuestion]:
        return [match for match in self._votes.ranked if match.key != self._key]

    @cached_property
    def _verdicts(self) -> Verdicts:
        return Verdicts(self._call, self._judge.identity, self._question)

    def _choose(self) -> list[finder.Candidate]:
        if not self._ranked:
            return []
        self.refusals.clear()
        self._verdicts.read()
        accepted = []
        for match in self._ranked:
            if (ruling := self._verdicts.on(match.question)) is None:
                continue
            words = ruling.in_words(self.floor)
            if ruling.is_yes(self.floor):
                accepted.append(finder.Candidate(match.key, match.question, ruling.chance or 0.0, words))
            else:
                self.refusals.append(f"It does not match {match.question!r}: {words}.")
        self._unruled = [each for each in self._ranked if not self._verdicts.on(each.question)][:_MOST_UNDECIDED]
        if not (accepted or self.refusals) and (found := self._learned() or self._same_as_a_rewording()):
            return [] if found.key in self._outdated else [found]
        if not accepted and (waiting := self.undecided()):
            self.refusals.append(f"The judge has not yet been asked about {waiting[0].question!r}.")
        untried = [candidate for candidate in accepted if candidate.key not in self._outdated]
        return sorted(untried, key=lambda candidate: -candidate.chance)

    def undecided(self) -> list[finder.Candidate]:
        if not self._unruled or self._is_barred:
            return []
        return [finder.Candidate(each.key, each.question, 1.0) for each in self._unruled if each.key not in self._gone]

    def is_gone(self, candidate: finder.Candidate) -> None:
        super().is_gone(candidate)
        self._gone.add(candidate.key)

    @cached_property
    def _leader(self) -> StoredQuestion | None:
        """The answer with most votes, if it might be served unasked: it has witnesses, and the rules have no veto."""
        if not self._resources.max_error or not self._ranked:
            return None
        leader = self._ranked[0]
        # Inherited votes do not count here, or one stray yes would hand all of them to another question's answer.
        supporters = self._votes.direct_supporters(leader.key)[:_MOST_SUPPORTERS_TRIED]
        if len(supporters) <= _WITNESSES or all(verifier.forbids(self._question, each.question) for each in supporters):
            return None
        return leader

    def _learned_from(self) -> Features | None:
        return None if self._leader is None else self._votes.features(self._leader.key)

    def _learned(self) -> finder.Candidate | None:
        if (chance := self._learned_chance()) is None or self._leader is None:
            return None
        reason = f"the judge was not asked, having agreed with such matches ({chance:.2f})"
        return finder.Candidate(self._leader.key, self._leader.question, chance, reason)

    def _same_as_a_rewording(self) -> finder.Candidate | None:
        """Where nobody waits for the judge, its yes covers the same words again, such as with a "please"."""
        if self.seconds or not self._resources.max_error or not self._reworded:
            return None
        similarity, known = self._reworded[0]
        chance = verifier.compare_questions(self._question, known.question, None).chance
        if similarity < verifier.LEAST_SIMILARITY or chance < max(verifier.SAME_WORDS, self.floor):
            return None
        match = known.matches[0]
        return finder.Candidate(match.key, match.question, chance, f"the judge said yes to {known.question!r}")

    def referral(self, candidates: Sequence[finder.Candidate]) -> finder.Referral:
        self._referred = candidates
        return self

    @property
    def is_async(self) -> bool:
        return self._judge.is_async

    @property
    def seconds(self) -> float:
        contract = self._resources.contract
        return 0.0 if contract.verify_later else contract.verify_timeout or DEFAULT_TIMEOUT

    @cached_property
    def _panel(self) -> Panel:
        witnesses: dict[str, Sequence[str]] = {}
        for candidate in self._referred:
            supporters = self._votes.supporters(candidate.key)
            others = [voter.question for voter in supporters if voter.question != candidate.question]
            witnesses[candidate.question] = others[: 1 if witnesses else _WITNESSES]
        return Panel(witnesses, self.floor)

    async def ask(self, wait: Wait) -> None:
        self._rulings = await self._judge.ask(self._question, self._panel.questions, self._panel.is_needed, wait)
        if usd := sum(ruling.usd for ruling in self._rulings.values()):
            self._call.tally.counts["semantic:judge_usd"] += usd

    def keep(self) -> None:
        assert self._embedded is not None
        verdicts = self._panel.conclude(self._rulings)
        self._verdicts.add(verdicts)
        if self._leader is not None and self._leader.key == self._referred[0].key:
            self._record(self._votes.features(self._leader.key), self._panel.bears_out_first(self._rulings))
        allowed = {question for question, ruling in verdicts.items() if ruling.is_yes(self.floor)}
        keys = {candidate.key for candidate in self._referred if candidate.question in allowed}
        if matches := tuple(match for match in self._ranked if match.key in keys):
            # Its vote lasts as long as the others for those answers do.
            until = max(voter.until for match in matches for voter in self._votes.supporters(match.key))
            known = IndexedQuestion(self._key, self._question, until, "", (), matches)
            self._rewordings.add(known, self._embedded[1], self._engine.clock())

    def _groups(self, entry: Entry) -> tuple[str, ...]:
        """Make the new answer the latest of this question's own group, and of the outdated ones that matched it."""
        own = [as_stored(known) for _, known in self._nearest if known.key == self._key]
        groups = [each.group for each in own]
        # An answer about the present soon ends, and the votes would end with it.
        if self._outdated and self.deadline(entry.made_at, has_read_tool=True) == math.inf:
            for match in self._ranked:
                ruling = self._verdicts.on(match.question)
                if match.key in self._outdated and ruling is not None and ruling.is_yes(self.floor):
                    groups += [match.group, *self._votes.groups(match.key)]
        for group in set(groups):
            latest = StoredQuestion(self._key, self._question, groups[0])
            self._latest.put(group, latest, entry.own_until - self._engine.clock())
        return tuple(groups[:1])
