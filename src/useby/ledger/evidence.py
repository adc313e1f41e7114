"""Exports: runs, or a whole ledger, as one file of JSON lines that can be verified and loaded anywhere.

The first line gives the format. Each run is followed by its steps. The last line seals all that is before it.
"""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec
from msgspec import Struct

from useby.core.errors import Error
from useby.core.ledger import Action, ChainedStep, KeptSnapshot, Ledger, Run, Snapshot, Step
from useby.ledger.chain import Checker, all_steps
from useby.ledger.portable import Malformed, from_document, to_document
from useby.ledger.signing import is_signed, sign

T = TypeVar("T")
Item = Run | ChainedStep | KeptSnapshot | Action
Watch = Callable[[Iterable[Item], str], Iterable[Item]]  # passes the items on, and may show what is being done to them

FORMAT, VERSION = "useby export", 1
MAX_LINE_BYTES = 2**31
_PAGE, _PAGE_BYTES = 200, 32 * 2**20
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"

_encode, _decode = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode


class BadEvidence(Error):
    """An export or a run that does not verify, or a file that this release cannot read."""


class Summary(Struct):
    runs: int = 0
    steps: int = 0
    snapshots: int = 0
    actions: int = 0
    signature: str = "none"  # "valid", or "unchecked" when no key is set

    def count(self, item: Item) -> None:
        name = {Run: "runs", ChainedStep: "steps", KeptSnapshot: "snapshots", Action: "actions"}[type(item)]
        setattr(self, name, getattr(self, name) + 1)


def items_of_run(ledger: Ledger, run: Run) -> Iterator[Item]:
    yield run
    yield from all_steps(ledger, run)


def all_runs(ledger: Ledger) -> Iterator[Run]:
    return _paged(lambda last: ledger.runs(after=last and (last.started_at, last.key), limit=_PAGE))


def all_actions(ledger: Ledger, *, unsettled: bool = False) -> Iterator[Action]:
    return _paged(lambda last: ledger.actions(last.id if last else "", _PAGE, unsettled=unsettled))


def items_of_ledger(ledger: Ledger) -> Iterator[Item]:
    for run in all_runs(ledger):
        yield from items_of_run(ledger, run)
    yield from _paged(lambda last: ledger.snapshots(last.snapshot.cache_id if last else "", _PAGE))
    yield from all_actions(ledger)


def _paged(page_after: Callable[[Any], list[T]]) -> Iterator[T]:
    page = page_after(None)
    while page:
        yield from page
        page = page_after(page[-1])


def checked(items: Iterable[Item], summary: Summary) -> Iterator[Item]:
    """Passes the items on, and raises BadEvidence at the end of a run whose chain is broken."""
    checker: Checker | None = None

    def close_run() -> None:
        if checker is not None and (fault := checker.fault()):
            raise BadEvidence(f"The run {checker.run.id!r} does not verify: {fault}.")

    for item in items:
        if not isinstance(item, ChainedStep):
            close_run()
            checker = Checker(item) if isinstance(item, Run) else None
        elif checker is None:
            raise BadEvidence(f"Step {item.position} does not verify: it belongs to no run.")
        else:
            checker.add(item)
        summary.count(item)
        yield item
    close_run()


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A private file that takes the place of `path` only once it is whole."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=".useby-")
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    finally:
        Path(temporary).unlink(missing_ok=True)


def write_export(items: Iterable[Item], file: IO[bytes], keys: Sequence[str]) -> Summary:
    """A run that does not verify is refused, so a signature never vouches for one."""
    summary, hashed = Summary(signature="valid" if keys else "none"), sha256()

    def write(document: object) -> None:
        hashed.update(line := _encode(document) + b"\n")
        file.write(line)

    write({"format": FORMAT, "version": VERSION})
    for item in checked(items, summary):
        write(_to_line(item))
    digest = hashed.hexdigest()
    write({"sha256": digest} | ({"signature": sign(keys[0], "export", digest)} if keys else {}))
    return summary


def _unwatched(items: Iterable[Item], doing: str) -> Iterable[Item]:
    return items


def verify_export(
    path: Path, keys: Sequence[str], *, may_be_unsigned: bool = False, watch: Watch = _unwatched
) -> Summary:
    summary = Summary()
    for _ in watch(_read(path, keys, may_be_unsigned, summary), "Verifying"):
        pass
    return summary


def import_export(
    path: Path,
    ledger: Ledger,
    now: float,
    keys: Sequence[str],
    *,
    may_be_unsigned: bool = False,
    watch: Watch = _unwatched,
) -> Summary:
    """Nothing is written unless all of the file verifies, and agrees with the runs that are already here."""
    verify_export(path, keys, may_be_unsigned=may_be_unsigned, watch=watch)
    _check_agreement(watch(_read(path, keys, may_be_unsigned, Summary()), "Comparing"), ledger)
    summary, loader = Summary(), _Loader(ledger, now)
    for item in watch(_read(path, keys, may_be_unsigned, summary), "Importing"):
        loader.add(item)
    loader.flush()
    return summary


def _check_agreement(items: Iterable[Item], ledger: Ledger) -> None:
    here, shared = None, 0
    for item in items:
        if isinstance(item, Run):
            here = ledger.run(item.key)
            shared = 0 if here is None else min(here.steps, item.steps)
        elif isinstance(item, ChainedStep) and here is not None and item.position == shared:
            if [each.hash for each in ledger.steps(here.key, shared - 1, 1, longest=0)] != [item.hash]:
                raise BadEvidence(
                    f"The ledger {ledger.where} already has a run {here.id!r}, with other steps. Nothing was "
                    "imported. Name another ledger with --ledger."
                )


class _Loader:
    def __init__(self, ledger: Ledger, now: float) -> None:
        self._ledger, self._now = ledger, now
        self._run: Run | None = None
        self._steps: list[ChainedStep] = []
        self._snapshots: list[KeptSnapshot] = []
        self._bytes = 0

    def add(self, item: Item) -> None:
        if isinstance(item, Action):
            self._ledger.claim_action(item)
        elif isinstance(item, Run):
            self.flush()
            self._run = item
        elif isinstance(item, ChainedStep):
            self._steps.append(item)
            self._bytes += len(item.step.value) + len(item.step.arguments)
        else:
            self._snapshots.append(item)
            self._bytes += len(item.snapshot.value) + len(item.snapshot.arguments)
        if len(self._steps) + len(self._snapshots) >= 10 * _PAGE or self._bytes > _PAGE_BYTES:
            self.flush(is_last=False)

    def flush(self, *, is_last: bool = True) -> None:
        if self._run is not None and (self._steps or is_last):
            self._ledger.restore(self._run, self._steps, self._now)
        if self._snapshots:
            self._ledger.put_snapshots(self._snapshots)
        self._steps, self._snapshots, self._bytes = [], [], 0


def _to_line(item: Item) -> dict[str, Any]:
    if isinstance(item, Run):
        return {"run": item}
    fields = msgspec.structs.asdict(item)
    if isinstance(item, KeptSnapshot):
        return fields | {"snapshot": to_document(item.snapshot)}
    fields["step"] = to_document(item.step)
    return {"action": fields} if isinstance(item, Action) else fields


def _from_line(line: dict[str, Any]) -> Item:
    if "run" in line:
        return msgspec.convert(line["run"], Run)
    if "snapshot" in line:
        return msgspec.convert(line | {"snapshot": from_document(line["snapshot"], Snapshot)}, KeptSnapshot)
    fields = line.get("action", line)
    fields = fields | {"step": from_document(fields["step"], Step)}
    return msgspec.convert(fields, Action) if "action" in line else msgspec.convert(fields, ChainedStep)


def _read(path: Path, keys: Sequence[str], may_be_unsigned: bool, summary: Summary) -> Iterator[Item]:
    """The seal is checked after the last item, so trust none of them until then."""
    hashed = sha256()
    seal: dict[str, str] = {}

    def items(file: IO[bytes]) -> Iterator[Item]:
        # Line endings and blank lines are not part of it: mail and git change them.
        lines = enumerate(iter(lambda: file.readline(MAX_LINE_BYTES), b""), 2)
        first = file.readline(1000).removeprefix(_BYTE_ORDER_MARK).strip()
        check_version(first, FORMAT, VERSION, path)
        hashed.update(first + b"\n")
        for number, raw in lines:
            if not (line := raw.strip()):
                continue
            if seal:
                raise BadEvidence(f"{path} does not verify: line {number} comes after its seal.")
            try:
                if "sha256" in (document := _decode(line)):
                    seal.update(msgspec.convert(document, dict[str, str]))
                    continue
                item = _from_line(document)
            except (Malformed, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise BadEvidence(f"{path} does not verify: line {number} is damaged ({error}).") from None
            hashed.update(line + b"\n")
            yield item

    try:
        with path.open("rb") as file:
            yield from checked(items(file), summary)
    except OSError as error:
        raise BadEvidence(f"{path} cannot be read: {error.strerror}.") from None
    if not seal:
        raise BadEvidence(f"{path} does not verify: it was cut short, since its seal is missing.")
    if seal["sha256"] != hashed.hexdigest() or seal.keys() - {"sha256", "signature"}:
        raise BadEvidence(f"{path} does not verify: it was changed after it was sealed.")
    if "signature" in seal:
        if keys and not is_signed(keys, "export", seal["sha256"], seal["signature"]):
            raise BadEvidence(f"{path} does not verify: its signature was not made with USEBY_SIGNING_KEY.")
        summary.signature = "valid" if keys else "unchecked"
    elif keys and not may_be_unsigned:  # or a forger would only have to drop the signature
        raise BadEvidence(f"{path} is not signed, but USEBY_SIGNING_KEY is set. Pass --unsigned to accept it.")


def check_version(header: bytes, format: str, version: int, path: Path) -> None:
    try:
        found = msgspec.json.decode(header, type=_Header)
    except (ValueError, RecursionError) as error:
        raise BadEvidence(f"{path} is damaged, or is not a {format}: {error}.") from None
    if found.format != format or found.version < 1:
        raise BadEvidence(f"{path} is not a {format}.")
    if found.version > version:
        raise BadEvidence(
            f"{path} has format version {found.version}, which is newer than this useby's ({version}). Upgrade useby."
        )


class _Header(Struct):
    format: str
    version: int
