"""Signing a browser in and out. Its cookie only reads, and is not the token."""

import re
from urllib.parse import parse_qsl

from msgspec import Struct
from starlette.responses import RedirectResponse, Response

from useby.server.render import page
from useby.server.routing import Endpoint, is_from_another_site
from useby.server.site import Ask, Refusal
from useby.server.tokens import SESSION_SECONDS

_A_PAGE = re.compile(r"[a-z]*(\?[!-~]*)?")


class TokenQuery(Struct, frozen=True):
    token: str = ""


async def sign_in_by_link(ask: Ask[TokenQuery]) -> Response:
    return _sign_in(ask, ask.query.token, "")


async def sign_in(ask: Ask[TokenQuery]) -> Response:
    form = dict(parse_qsl(ask.body.decode("latin-1")))
    return _sign_in(ask, form.get("token", ""), form.get("next", ""))


def _sign_in(ask: Ask[TokenQuery], token: str, next: str) -> Response:
    tokens, request = ask.site.tokens, ask.request
    next = next if _A_PAGE.fullmatch(next) else ""
    if is_from_another_site(request):
        raise Refusal(403, "Another site cannot sign you in. Open the dashboard yourself.")
    if (viewer := tokens.bearer(token.strip())) is None:
        return page("sign_in", None, 401, next=next, was_wrong=bool(token))
    response = RedirectResponse(f"./{next}", 303)
    is_https = request.url.scheme == "https" or request.headers.get("x-forwarded-proto") == "https"
    response.set_cookie(tokens.cookie, tokens.session_for(viewer), int(SESSION_SECONDS), httponly=True, secure=is_https)
    return response


async def sign_out(ask: Ask[None]) -> Response:
    if is_from_another_site(ask.request):
        raise Refusal(403, "Another site cannot sign you out.")
    response = RedirectResponse("./", 303)
    response.delete_cookie(ask.site.tokens.cookie)
    return response


ENDPOINTS = [
    Endpoint("GET", "/sign-in", "anyone", sign_in_by_link, TokenQuery, is_page=True),
    Endpoint("POST", "/sign-in", "anyone", sign_in, is_page=True),
    Endpoint("POST", "/sign-out", "anyone", sign_out, is_page=True),
]
