"""What the model can see so far."""

from collections.abc import Iterator
from itertools import pairwise

from useby.context.names import names_in, with_parts


class View:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.outputs: dict[str, str] = {}  # by reference, the id of the call that gave it
        self._pairs: dict[tuple[str, str], tuple[list[str], int]] = {}

    def add(self, text: str) -> set[str]:
        """Returns the names in it."""
        if "\n" in text:
            lines = [line for line in text.split("\n") if line.strip() and not _is_number(line)]
            self._pairs.update({pair: (lines, at) for at, pair in enumerate(pairwise(lines))})
        names = with_parts(names_in(text))
        self.names |= names
        return names

    def repeats(self, texts: list[str]) -> Iterator[tuple[int, int]]:
        """The ranges of `texts` that stand, line for line, in one earlier text."""
        at = 0
        while at < len(texts) - 1:
            source, start = self._pairs.get((texts[at], texts[at + 1]), ((), 0))
            length, longest = 0, min(len(texts) - at, len(source) - start)
            while length < longest and texts[at + length] == source[start + length]:
                length += 1
            if length:
                yield at, at + length
            at += length or 1


def _is_number(line: str) -> bool:
    return line[-1] == "]" and line[1:-1].isdigit()
