"""Remove every entry from the store. Statistics stay."""

from useby.cli.options import AsJson, Url, existing_cache, print_json
from useby.cli.tables import counted


def command(url: Url = None, as_json: AsJson = False) -> None:
    with existing_cache(url) as cache:
        removed = cache.clear()
    if as_json:
        print_json({"removed": removed})
    else:
        print(f"Removed {counted(removed, 'entry', 'entries')}.")
