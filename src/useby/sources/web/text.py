"""A page's main text. What is left out is neither compared nor shown to a model, so it can make no answer stale."""

import re
from typing import Any

import trafilatura

VERSION = f"1 {trafilatura.__version__}"  # text that was extracted another way is not reused

_AROUND = {"nav", "aside", "footer", "script", "style", "template", "iframe"}
_AROUND_ROLES = {"navigation", "complementary", "contentinfo"}
_ADVERT = re.compile(
    r"(?:^|\s)(?:ads?|adverts?|advertisements?|advertising|adsbygoogle|sponsor(?:ed)?|promo"
    r"|(?:ads?|advert)[-_](?:banner|block|box|container|slot|unit|wrapper)\S*|(?:banner|google|sidebar)[-_]ads?)(?:\s|$)",
    re.IGNORECASE,
)
# A line that says only when the page was made. A time in any other line may be the very thing that was asked.
_STAMP = re.compile(
    r"\W*(?:this\s)?(?:page\s)?(?:was\s)?(?:last\s)?(?:updated|modified|refreshed|generated|rendered|retrieved)\b"
    r"(?:[\d\W]|(?:at|on|in|an?|ago|just|now|today|am|pm|utc|gmt|[ecmp][sd]t|ces?t|st|nd|rd|th|t|z|ms|s"
    r"|(?:milli)?sec(?:ond)?s?|min(?:ute)?s?|hours?|days?|(?:mon|tues?|wed(?:nes)?|thu(?:rs)?|fri|sat(?:ur)?|sun)(?:day)?"
    r"|jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|(?:sept?|nov|dec)(?:ember)?"
    r"|oct(?:ober)?)(?![a-z]))*+",
    re.IGNORECASE,
)
_A_MOMENT = re.compile(
    r"\d:\d\d|\d{4}-\d\d|\d[./]\d\d?[./]\d{4}|\b(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)"
    r"|\bago\b|just now|\bin [\d.]+ ?m?s",
    re.IGNORECASE,
)
_LONGEST_STAMP = 100


def title_and_text(body: bytes, media_type: str, charset: str | None) -> tuple[str, str]:
    if "html" not in media_type:
        return "", body.decode(charset or "utf-8-sig", "replace")
    page = body.decode(charset, "replace") if charset else body
    if (tree := trafilatura.load_html(page)) is None:  # a fragment, or no markup at all
        tree = trafilatura.load_html(b"<html><body>%b" % page if isinstance(page, bytes) else f"<html><body>{page}")
    if tree is None:
        return "", ""
    title = " ".join(tree.findtext(".//title", "").split())
    for element in [each for each in tree.iterfind(".//body//*") if _is_around_the_text(each)]:
        element.drop_tree()
    text = trafilatura.extract(tree, fast=True, favor_recall=True, include_comments=False) or trafilatura.html2txt(tree)
    return title, "\n".join(line for line in text.splitlines() if not _is_stamp(line))


def _is_around_the_text(element: Any) -> bool:
    if element.tag in _AROUND or element.get("role") in _AROUND_ROLES:
        return True
    names = f"{element.get('class', '')} {element.get('id', '')}"
    return element.tag not in ("main", "article") and bool(_ADVERT.search(names)) and element.find(".//h1") is None


def _is_stamp(line: str) -> bool:
    return len(line) <= _LONGEST_STAMP and bool(_STAMP.fullmatch(line) and _A_MOMENT.search(line))
