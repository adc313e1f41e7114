"""The gateway's options, from the `[gateway]` table of useby.toml and from the command line, which wins."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from msgspec import Struct, field

from useby.core.errors import ContractError
from useby.core.ext import CLASSES, one_of, project, units

PrefixLifetime = Literal["auto", "5m", "1h"]

PROVIDERS = {
    "openai": "https://api.openai.com",
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com",
}
_OWN_PATHS = ("health", "metrics")
_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)


class Settings(Struct, frozen=True, kw_only=True):
    """What a gateway does. `docs/gateway.md` describes each option. Sizes are in bytes, and durations in seconds."""

    host: str = "127.0.0.1"
    port: int = 8766
    workers: int = 1
    upstreams: dict[str, str] = field(default_factory=PROVIDERS.copy)
    volatility: str | None = None
    ttl: float | None = None
    semantic: bool = False
    verify: str | None = None
    verify_later: bool = False
    stable_prefix: bool = False
    prefix_lifetime: PrefixLifetime = "auto"
    compact: bool = False
    record: str | None = None
    replay: str | None = None
    max_body: int = 64 * 2**20
    max_connections: int = 2_000
    grace: float = 300.0

    def __post_init__(self) -> None:
        if self.record and self.replay:
            raise ContractError("Choose one of --record and --replay.")
        if (self.record or self.replay) and self.workers > 1:
            raise ContractError("A recording belongs to one process. Use --record and --replay with --workers 1.")
        if (self.semantic or self.ttl is not None) and not self.volatility:
            raise ContractError("--semantic and --ttl need a volatility, such as --volatility hours-fresh.")
        if self.verify and not self.semantic:
            raise ContractError("--verify needs --semantic.")
        if self.verify_later and not self.verify:
            raise ContractError("--verify-later needs a judge in --verify.")
        if self.prefix_lifetime != "auto" and not (self.stable_prefix or self.compact):
            raise ContractError("--prefix-lifetime needs --stable-prefix.")


def load_settings(given: Mapping[str, Any], found_upstreams: Mapping[str, str] | None = None) -> Settings:
    """The settings in useby.toml, under those of the command line. In `given`, None means that an option was not.

    `found_upstreams` are where a launched program would have sent its requests. They replace only the defaults.
    """
    path = project.default_contract_file()
    sections = {} if path is None else project.read_toml(path)
    table: object = next((table for name, table in sections.items() if name.strip().lower() == "gateway"), {})
    if not isinstance(table, dict):
        raise ContractError(f"{path}: write the gateway's options as one table, under [gateway].")
    in_file = _checked(table, f"{path} [gateway]: ", Path(path or ".").parent)
    on_line = _checked({name: value for name, value in given.items() if value is not None}, "", Path())
    if "record" in on_line or "replay" in on_line:
        in_file = {name: value for name, value in in_file.items() if name not in ("record", "replay")}
    found = _upstreams(found_upstreams or {}, "The upstream that the command is set to use")
    upstreams = PROVIDERS | found | in_file.get("upstreams", {}) | on_line.get("upstreams", {})
    return Settings(**(in_file | on_line | {"upstreams": upstreams}))


def upstreams_in(arguments: Iterable[str]) -> dict[str, str]:
    """The values of `--upstream NAME=URL`, by name."""
    upstreams = {}
    for argument in arguments:
        name, has_name, url = argument.partition("=")
        if not has_name or "/" in name:
            raise ContractError("Write an upstream as NAME=URL, as in --upstream local=http://127.0.0.1:11434.")
        upstreams[name.strip()] = url
    return upstreams


def _checked(options: Mapping[str, Any], where: str, folder: Path) -> dict[str, Any]:
    checked: dict[str, Any] = {}
    for written, value in options.items():
        name = one_of(written, _READERS, f"{where}the key")
        if name in checked:
            raise ContractError(f"{where}{name} is set twice. Keep one.")
        checked[name] = _READERS[name](value, where + name)
        if name in ("record", "replay"):
            checked[name] = str(folder / os.path.expanduser(checked[name]))
    return checked


def _text(value: object, what: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ContractError(f"{what} must be text, not {value!r}.")
    return value.strip()


def _flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise ContractError(f"{what} must be true or false, without quotes, not {value!r}.")
    return value


def _number_from(least: int, most: int) -> Callable[[object, str], int]:
    def read(value: object, what: str) -> int:
        if type(value) is not int or not least <= value <= most:
            raise ContractError(f"{what} must be a whole number from {least} to {most}, not {value!r}.")
        return value

    return read


def _word_of(words: Iterable[str]) -> Callable[[object, str], str]:
    return lambda value, what: one_of(value, list(words), what)


def _upstreams(table: object, what: str) -> dict[str, str]:
    if not isinstance(table, Mapping):
        raise ContractError(f'{what} must be a table of names and URLs, as in {{ local = "http://127.0.0.1:11434" }}.')
    for name in table:
        if not _NAME.fullmatch(name) or name in _OWN_PATHS:
            raise ContractError(
                f"{what}: {name!r} cannot be a name. Use letters, digits and hyphens, other than health and metrics."
            )
    return {name: _base_url(url, f"{what}: {name}") for name, url in table.items()}


def _base_url(value: object, what: str) -> str:
    """The URL is never quoted in an error, since it may hold a password."""
    url = _text(value, what).rstrip("/")
    try:
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_http = False
    if not is_http or not re.fullmatch("[!-~]+", url):
        raise ContractError(f"{what} needs a URL such as https://api.example.com, in ASCII and with no spaces.")
    if "@" in parts.netloc or "?" in url or "#" in url:
        raise ContractError(f"{what} must have no user, password or query. Each caller sends its own credential.")
    return url


_READERS: dict[str, Callable[[Any, str], Any]] = {
    "host": _text,
    "port": _number_from(0, 65_535),
    "workers": _number_from(1, 256),
    "upstreams": _upstreams,
    "volatility": _word_of(CLASSES),
    "ttl": units.seconds,
    "semantic": _flag,
    "verify": _text,
    "verify_later": _flag,
    "stable_prefix": _flag,
    "prefix_lifetime": _word_of(get_args(PrefixLifetime)),
    "compact": _flag,
    "record": _text,
    "replay": _text,
    "max_body": units.size_in_bytes,
    "max_connections": _number_from(1, 1_000_000),
    "grace": units.seconds,
}
