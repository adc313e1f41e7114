"""Finds the secrets inside a text's URLs and connection strings: passwords, and parameters that are named as secrets.

Every argument is searched, and may be a long conversation. So a text with no `=` and no `@` costs two scans in C, and
no pattern looks further than a fixed distance, except through a value that it then takes.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_NAME_ENDING = re.compile(r"=(?<=(?i:key|ken|ret|ord|pwd|swd|ass|ase|ure|sig|ial|als|uth|ion|jwt|ode|mac)=)", re.ASCII)
_NAME = re.compile(r"[\w.\[\]-]*", re.ASCII)
_LONGEST_NAME = 64
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|pwd|secret|token|signature|credentials?|authorization|jwt|hmac"
    r"|(api|access|secret|private|account|auth|app|subscription|license|shared)[_.-]?key)$|(^|[_.-])(auth|pass|sig)$",
    re.IGNORECASE,
)
_PLACE_IN_LISTING = re.compile(r"(page|paging|pagination|next|prev|continuation|cursor|sync|resume|skip).?token$", re.I)
_PASSWORD_NAME = re.compile(r"(password|pwd)$", re.IGNORECASE)
# `?key=` is Google's API key, and `?code=` OAuth's. A short value is more likely a column or a country.
_SECRET_IF_LONG = ("key", "code")
_SHORTEST_RANDOM = 20

_IN_QUERY = re.compile(r"""[^\s&#"'<>\\]+""", re.ASCII)
_IN_SETTINGS = re.compile(
    r"""'[^'\n<]{1,256}'|"[^"\n<]{1,256}"|\{[^}\n<]{1,256}\}|[^\s;"'<=][^;\n"<=]{0,256}(?=;)|[^\s;"'<][^\s;"]*""",
    re.ASCII,
)
_SERVER_SETTINGS = ("host=", "dbname=", "server=", "database=", "source=", "dsn=", "uid=")
_NEARBY = 256
# A port is not a password, as in `http://host:80/@ann`. Before the `@`, a long word alone is a token.
_BEFORE_HOST = re.compile(
    r"""://(?:[^\s/:@"<>\[]{0,256}:(?!\d+[/?#])([^\s"<>@]{1,2048}+(?:@[^\s"<>@/]{1,64}(?=@)){0,4})|([\w-]{20,256}))@""",
    re.ASCII,
)


def secret_spans(text: str) -> list[Span]:
    """Where each secret begins and ends, in order. They do not overlap."""
    found = list(_parameters(text)) if "=" in text else []
    if "@" in text:
        found += [match.span(match.lastindex or 0) for match in _BEFORE_HOST.finditer(text)]
    spans: list[Span] = []
    for start, end in sorted(found):
        if spans and start < spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        else:
            spans.append((start, end))
    return spans


def _parameters(text: str) -> Iterator[Span]:
    position = 0
    while match := _NAME_ENDING.search(text, position):
        position = match.end()
        if (span := _secret_after(text, match.start())) is not None:
            yield span
            position = span[1]


def _secret_after(text: str, equals: int) -> Span | None:
    """The value after the `=` at this index, if it is a secret."""
    backwards = text[max(equals - _LONGEST_NAME, 0) : equals][::-1]
    length = next(_NAME.finditer(backwards)).end()
    name = text[equals - length : equals]
    before = backwards[length:]
    is_in_query = before.startswith(("?", "&", "#", ";pma&"))  # the last is `&amp;`

    if is_in_query and name.lower() in _SECRET_IF_LONG:
        value = _IN_QUERY.match(text, equals + 1)
        return value.span() if value and len(value[0]) >= _SHORTEST_RANDOM else None
    if not _SECRET_NAME.search(name) or _PLACE_IN_LISTING.search(name):
        return None
    if is_in_query:
        value = _IN_QUERY.match(text, equals + 1)
    elif before.startswith(";") or _is_password_of_server(text, name, equals):
        value = _IN_SETTINGS.match(text, equals + 1)
    else:
        return None
    return value.span() if value else None


def _is_password_of_server(text: str, name: str, equals: int) -> bool:
    """As in `host=db password=x`, where only the other settings show that it is a connection string."""
    if not _PASSWORD_NAME.search(name):
        return False
    nearby = text[max(equals - _NEARBY, 0) : equals + _NEARBY].lower()
    return any(setting in nearby for setting in _SERVER_SETTINGS)
