"""End every entry under these tags, in every process, tenant and version."""

from typing import Annotated

import typer

from useby.cli.options import AsJson, Url, existing_cache, print_json

Tags = Annotated[list[str], typer.Argument(metavar="TAG...", help="Whole tags, such as stock:A-1. No patterns.")]


def command(tags: Tags, url: Url = None, as_json: AsJson = False) -> None:
    tags = list(dict.fromkeys(tags))
    with existing_cache(url) as cache:
        cache.invalidate(*tags)
    if as_json:
        print_json({"invalidated": tags})
    else:
        print(f"Invalidated {', '.join(map(repr, tags))}.")
        if any("*" in tag for tag in tags):
            typer.echo("A * is part of a tag, not a pattern. To end every entry, run `useby bump`.", err=True)
