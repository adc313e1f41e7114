"""Remove the runs and snapshots that are past their retention or the size cap."""

import time

from useby.cli.ledgers import LedgerUrl, amounts, existing_ledger
from useby.cli.options import AsJson, Url, print_json


def command(url: Url = None, ledger: LedgerUrl = None, as_json: AsJson = False) -> None:
    with existing_ledger(url, ledger) as opened:
        removed = opened.collect_all(time.time())
    if as_json:
        print_json({"removed": removed})
    else:
        print(f"Removed {amounts(removed)}.")
