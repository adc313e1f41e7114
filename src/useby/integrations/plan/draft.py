"""Ties writes to the reads that they outdate, and writes the contract out."""

import json
import re
import textwrap
from collections.abc import Mapping, Sequence

from msgspec import Struct

from useby.core.contract import Volatility
from useby.integrations.plan.rules import Described, Judged, judge, singular, words_of

_HEADING = """\
# A draft by `useby plan`. Check it before you rely on it: a tool under [tools] must change nothing.
# A write invalidates every cached read that it might touch. Remove the tags that you know it does not.
"""
_IDENTIFIER = re.compile(r"([a-z_]+?)_?(?:id|number|sku)|(sku)", re.IGNORECASE).fullmatch


class Planned(Struct):
    name: str
    effect: str
    reason: str
    volatility: Volatility | None  # None for a write
    tags: list[str] = []
    invalidates: list[str] = []


class Draft(Struct):
    tools: list[Planned]

    def toml(self) -> str:
        return "\n".join([_HEADING, *map(_table, self.tools)])


def draft(tools: Sequence[Described], opinions: Mapping[str, Judged] | None = None) -> Draft:
    """`opinions`, such as a model's, replace the rules' own, but never make a write into a read."""
    described = {tool.name: tool for tool in tools}
    judged = {name: judge(tool) for name, tool in described.items()}
    for name, opinion in (opinions or {}).items():
        if name in judged and (judged[name].effect != "writes" or opinion.effect == "writes"):
            judged[name] = opinion
    planned = {
        name: Planned(name, each.effect, each.reason, None if each.effect == "writes" else each.volatility)
        for name, each in judged.items()
    }
    writes = [each for each in planned.values() if each.effect == "writes"]
    for read in planned.values():
        if read.volatility in (None, "real-time"):
            continue
        subject = _subject(described[read.name])
        whole = read.name.replace("{", "{{").replace("}", "}}")
        read.tags = [whole] if subject is None else [subject[0], f"{subject[0]}:{{{subject[1]}}}"]
        for write in writes:
            is_about_one = subject is not None and _names_only(described[write.name], *subject)
            if is_about_one or _may_touch(described[write.name], judged[write.name], read):
                write.invalidates.append(read.name)
                write.tags = list(dict.fromkeys([*write.tags, read.tags[is_about_one]]))
    return Draft(sorted(planned.values(), key=lambda each: each.volatility is None))


def _subject(read: Described) -> tuple[str, str] | None:
    """The kind of thing that a read is about and the argument that says which, as in ("order", "order_id")."""
    required = [name for name in read.schema.get("required") or () if _is_scalar(read, name)]
    found = [(match[1] or match[2], name) for name in required if (match := _IDENTIFIER(name))]
    return (found[0][0].lower(), found[0][1]) if len(found) == 1 else None


def _is_scalar(tool: Described, name: str) -> bool:
    about = (tool.schema.get("properties") or {}).get(name)
    return isinstance(about, dict) and about.get("type") in ("string", "integer")


def _names_only(write: Described, noun: str, argument: str) -> bool:
    """Whether a write names one such thing, and no second, as a merge or a transfer would."""
    others = [name for name in write.schema.get("properties") or {} if name != argument and noun in name.lower()]
    return argument in (write.schema.get("required") or ()) and _is_scalar(write, argument) and not others


def _may_touch(write: Described, judged: Judged, read: Planned) -> bool:
    """Writes have effects that their names do not tell, so only slow data that they never mention is spared."""
    if judged.touches is not None:
        return read.name in judged.touches
    if read.volatility == "minutes-fresh":
        return True
    mentioned = words_of(f"{write.name} {write.description} {' '.join(write.schema.get('properties') or ())}")
    nouns = {singular(word) for word in words_of(read.name)[1:] or words_of(read.name)} - {"all", "by", "the"}
    return not nouns.isdisjoint(map(singular, mentioned))


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _table(tool: Planned) -> str:
    said = {
        "reads": f"Reads: {tool.reason}.",
        "writes": f"Writes: {tool.reason}. Invalidates {', '.join(tool.invalidates) or 'no cached read'}.",
        "unsure": f"Unsure: {tool.reason}. If it writes, move it to [actions].",
    }[tool.effect]
    printable = "".join(letter if letter.isprintable() else " " for letter in said)
    lines = textwrap.wrap(printable, 110, initial_indent="# ", subsequent_indent="# ", break_on_hyphens=False)
    name = tool.name if re.fullmatch(r"[A-Za-z0-9_-]+", tool.name) else _quoted(tool.name)
    tags = f"[{', '.join(map(_quoted, tool.tags))}]"
    if tool.volatility is None:
        lines += [f"[actions.{name}]", f"writes = {tags}"]
    else:
        lines += [f"[tools.{name}]", f'volatility = "{tool.volatility}"', *[f"reads = {tags}"] * bool(tool.tags)]
    return "\n".join(lines) + "\n"
