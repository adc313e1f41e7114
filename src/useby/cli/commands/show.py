"""Show a run's steps, or the value behind a cache_id."""

import json
import textwrap
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from useby.cli.ledgers import LedgerUrl, Tenant, amounts, existing_ledger, find_run
from useby.cli.options import AsJson, Url, print_json
from useby.core.errors import ContractError
from useby.core.ext import units
from useby.core.ledger import ChainedStep, KeptSnapshot, Run, Step, label
from useby.ledger.chain import all_steps, check
from useby.ledger.compare import brief, printable
from useby.ledger.diff import shown_call
from useby.ledger.model_calls import transcript_in
from useby.ledger.outline import conversation_lines, has_failed, lines_of, outline, source_of
from useby.ledger.reports import decoded, model_call_report, run_report, step_report, value_report
from useby.ledger.shelf import Shelf, whole_step
from useby.providers.transcripts import Transcript

_SHORT_WIDTH = 200  # characters of a value
_FULL_WIDTH = 2**31
_LEADS = {"value": "= ", "question": "user: ", "reply": "reply: ", "tool call": "asks for: "}


def command(
    what: Annotated[str, typer.Argument(metavar="RUN|CACHE_ID")],
    tenant: Tenant = None,
    full: Annotated[bool, typer.Option("--full", help="Do not shorten a run's values.")] = False,
    url: Url = None,
    ledger: LedgerUrl = None,
    as_json: AsJson = False,
) -> None:
    with existing_ledger(url, ledger) as opened:
        if (run := find_run(opened, what, tenant) or find_run(opened, what.strip(), tenant)) is not None:
            shelf = Shelf()
            steps = [replace(each, step=shelf.put(each.step)) for each in all_steps(opened, run)]
            if as_json:
                _print_run_as_json(run, steps)
            else:
                _print_run(run, steps, _FULL_WIDTH if full else _SHORT_WIDTH)
            check(opened, run, map(_as_recorded, steps))  # last, since what is left of a changed run is worth seeing
            return
        kept = opened.snapshot(label(what.strip()))
        if kept is None or (tenant is not None and kept.snapshot.tenant != label(tenant)):
            raise ContractError(f"The ledger {opened.where} has no run or snapshot {what!r}. `useby runs` lists runs.")
        report = _snapshot_report(kept, opened.runs(saw=kept.snapshot.cache_id))
    if as_json:
        print_json(report)
    else:
        _print_snapshot(kept, report)


def _as_recorded(chained: ChainedStep) -> ChainedStep:
    return replace(chained, step=whole_step(chained.step))


def _print_run_as_json(run: Run, steps: list[ChainedStep]) -> None:
    """A step at a time, since together they may hold a long conversation many times over."""
    opening, _, closing = json.dumps(run_report(run) | {"steps": []}, indent=2).rpartition("[]")
    print(f"{opening}[", end="")
    for number, chained in enumerate(steps):
        text = json.dumps(step_report(_as_recorded(chained)), indent=2)
        separator = "," if number else ""
        print(f"{separator}\n{textwrap.indent(text, '    ')}", end="")
    print(f"\n  ]{closing}")


def _print_run(run: Run, steps: list[ChainedStep], width: int) -> None:
    owner = f" of {run.tenant}" if run.tenant else ""
    held = ", held" if run.is_held else ""
    print(f"Run {run.id}{owner}: {amounts({'steps': run.steps})} from {units.iso(run.started_at)}{held}")
    attempt = 0
    is_any_cut = False
    for chained, depth, age in outline(steps):
        step = whole_step(chained.step)
        if step.attempt != attempt and run.attempts > 1:
            retry = f" ({step.retry})" if step.retry else ""
            print(f"\nAttempt {step.attempt}{retry}")
        attempt = step.attempt
        transcript = transcript_in(step)
        lines = lines_of(step, transcript, width)
        is_any_cut = is_any_cut or any(line.is_cut for line in lines)
        if step.name:
            head = _heading(step, transcript, age or 0.0, width)
        else:  # a note
            head = " ".join([step.kind, *(line.text for line in lines)])
            lines = []
        print(f"{units.iso(step.at)}  {'  ' * depth}{head}")
        for line in lines:
            print(f"{' ' * (24 + 2 * depth)}{_LEADS.get(line.kind, '')}{line.text}")
    if is_any_cut:
        print("\nLong texts were shortened. --full prints them whole.")


def _heading(step: Step, transcript: Transcript | None, age: float, width: int) -> str:
    if transcript is not None:
        call = f"{step.name} {printable(transcript.model)}"
    elif width > _SHORT_WIDTH:
        call = f"{step.name}({brief(decoded(step.arguments), width)})"
    else:
        call = shown_call(step)
    marks = [
        "" if step.role == "call" else step.role,
        "failed" if has_failed(step, transcript) else source_of(step),
        f"{units.roughly(age)} old" if age >= units.MINUTE else "",
        step.cache_id,
    ]
    return f"{step.kind} {call}" + (f"  [{', '.join(filter(None, marks))}]" if any(marks) else "")


def _snapshot_report(kept: KeptSnapshot, runs: list[Run]) -> dict[str, Any]:
    seen = {
        "first_seen": units.iso(kept.first_seen),
        "last_seen": units.iso(kept.last_seen),
        "runs": [run.id for run in runs],
        "model_call": model_call_report(kept.snapshot),
    }
    return value_report(kept.snapshot) | seen


def _print_snapshot(kept: KeptSnapshot, report: dict[str, Any]) -> None:
    print(f"{kept.snapshot.kind} {shown_call(kept.snapshot)}")
    for name in ("cache_id", "tenant", "principal", "as_of", "data_window", "first_seen", "last_seen"):
        if report[name]:
            print(f"{name:<12}{report[name]}")
    for name, items in (("source", report["sources"]), ("made from", report["inputs"])):
        for item in items:
            print(f"{name:<12}{label(', '.join(filter(None, item.values())))}")
    for run in report["runs"]:
        print(f"{'run':<12}{run}")
    print()
    if (transcript := transcript_in(kept.snapshot)) is not None:
        for line in conversation_lines(transcript, _FULL_WIDTH, was_paid=True):
            print(f"{_LEADS.get(line.kind, '')}{line.text}")
    else:
        print("\n".join(map(printable, json.dumps(report["data"], indent=2, ensure_ascii=False).split("\n"))))
