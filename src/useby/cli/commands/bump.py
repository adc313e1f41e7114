"""Make every earlier entry unreachable, as after a deploy."""

from useby.cli.options import AsJson, Url, existing_cache, print_json


def command(url: Url = None, as_json: AsJson = False) -> None:
    with existing_cache(url) as cache:
        cache.bump()
    if as_json:
        print_json({"bumped": True})
    else:
        print("Every earlier entry is now unreachable.")
