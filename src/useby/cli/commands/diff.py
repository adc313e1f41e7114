"""Say whether the facts, the calls or only the model's output changed between two runs."""

from typing import Annotated

import msgspec
import typer

from useby.cli.ledgers import LedgerUrl, Tenant, existing_ledger, find_run, named_run
from useby.cli.options import AsJson, Url, print_json
from useby.core.errors import ContractError
from useby.core.ledger import Ledger, Step
from useby.ledger.chain import shelved_attempt
from useby.ledger.diff import diff

_HELP = "A run's last attempt, or RUN@N for attempt N. One run twice means its last two attempts."
_VERDICTS = {
    "facts": "The facts changed: the same call gave another result.",
    "calls": "The calls changed.",
    "model": "The model's output changed.",
}


def command(
    first: Annotated[str, typer.Argument(metavar="A", help=_HELP)],
    second: Annotated[str, typer.Argument(metavar="B", help=_HELP)],
    exit_code: Annotated[bool, typer.Option("--exit-code", help="Exit with 1 if they differ.")] = False,
    tenant: Tenant = None,
    url: Url = None,
    ledger: LedgerUrl = None,
    as_json: AsJson = False,
) -> None:
    with existing_ledger(url, ledger) as opened:
        found = diff(_attempt(opened, first, tenant, back=int(first == second)), _attempt(opened, second, tenant))
    if as_json:
        print_json(msgspec.to_builtins(found))
    elif found.first is None:
        print("No difference: the runs are identical.")
    else:
        print("Only the model's output changed." if found.changed == ["model"] else _VERDICTS[found.changed[0]])
        print(f"First difference of {found.differences}: {found.first.call}\n  {found.first.detail}")
    if exit_code and found.first is not None:
        raise typer.Exit(1)


def _attempt(ledger: Ledger, name: str, tenant: str | None, back: int = 0) -> list[Step]:
    """The steps of the attempt that `name` means. A run whose own id ends in @N comes first.

    A name with no number means the attempt that is `back` before the last.
    """
    id, _, number = name.rpartition("@")
    if id and number.isdecimal() and find_run(ledger, name, tenant) is None:
        run = named_run(ledger, id, tenant)
        attempt = int(number)
        if not 1 <= attempt <= run.attempts:
            raise ContractError(f"The run {id!r} has attempts 1 to {run.attempts}, and no attempt {attempt}.")
    else:
        run = named_run(ledger, name, tenant)
        attempt = run.attempts - back
        if attempt < 1:
            raise ContractError(
                f"The run {name!r} has only one attempt, so there is nothing to compare it with. Name another run, "
                "or make a second attempt by giving `retry` to cache.run."
            )
    return shelved_attempt(ledger, run, attempt)
