"""Run a program behind a gateway, and say what it spent, lost and saved.

It knows Codex, Claude Code, opencode and aider, and sets the usual variables for any other: useby launch -- codex
"""

import logging
import os
import sys
from logging.handlers import MemoryHandler
from typing import Annotated

import typer

from useby.cli.commands import gateway
from useby.cli.ledgers import LedgerUrl
from useby.cli.options import Url
from useby.gateway.programs import check_env_file, program_for
from useby.gateway.settings import load_settings

SETTINGS = {"allow_interspersed_args": False}
# A gateway for one program is private, whatever useby.toml says of a shared one.
_PRIVATE = {"host": "127.0.0.1", "port": 0, "workers": 1, "grace": 5}
_MOST_WARNINGS = 1_000


def command(
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...", help="The program, with its arguments.")],
    upstream: gateway.Upstream = None,
    volatility: gateway.Volatility = None,
    ttl: gateway.Ttl = None,
    semantic: gateway.Semantic = None,
    verify: gateway.Verify = None,
    verify_later: gateway.VerifyLater = None,
    stable_prefix: gateway.StablePrefix = None,
    prefix_lifetime: gateway.PrefixLifetime = None,
    compact: gateway.Compact = None,
    record: gateway.Record = None,
    replay: gateway.Replay = None,
    url: Url = None,
    ledger: LedgerUrl = None,
) -> None:
    options = gateway.options_in(locals())
    gateway.require_extra()
    from useby.gateway.launch import launch
    from useby.gateway.summary import summary

    program = program_for(words, os.environ)
    settings = load_settings(options | _PRIVATE, program.upstreams)
    if settings.replay is None:  # a replay sends nothing on
        check_env_file(os.environ, settings.upstreams)
    # The terminal is the program's until it ends, and standard output is its alone.
    warnings = MemoryHandler(_MOST_WARNINGS, flushLevel=logging.CRITICAL, target=logging.StreamHandler())
    logging.getLogger().addHandler(warnings)
    with gateway.open_cache(url, ledger) as cache:
        status, stopped = launch(settings, cache, program)
    warnings.flush()
    print("", *summary(stopped.meter, stopped.replay), sep="\n", file=sys.stderr)
    # An agent may swallow the error of a request that was not recorded, and a test must not pass for that.
    if status == 0 and stopped.replay is not None and stopped.replay.misses:
        status = 1
    raise typer.Exit(status)
