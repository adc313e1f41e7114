"""Keep a run, and all that it saw, for ever."""

from typing import Annotated

import typer

from useby.cli.ledgers import LedgerUrl, RunId, Tenant, existing_ledger, named_run
from useby.cli.options import AsJson, Url, print_json


def command(
    run: RunId,
    release: Annotated[bool, typer.Option("--release", help="End the hold: its retention applies again.")] = False,
    tenant: Tenant = None,
    url: Url = None,
    ledger: LedgerUrl = None,
    as_json: AsJson = False,
) -> None:
    with existing_ledger(url, ledger) as opened:
        found = named_run(opened, run, tenant)
        opened.hold(found.key, not release)
    if as_json:
        print_json({"id": found.id, "held": not release})
    else:
        print(f"The run {found.id!r} is {'no longer held' if release else 'kept for ever'}.")
