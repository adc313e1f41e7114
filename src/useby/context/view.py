"""What the model can see so far."""

from collections.abc import Iterator
from itertools import pairwise

from useby.context.names import names_in, with_parts


class View:
    def __init__(self) -> None:
        self.names: set[str] = set()
        self.outputs: dict[str, tuple[str, int]] = {}  # by reference, the id of the call that gave it, and its message
        self.cited: set[int] = set()  # the messages that the output being slimmed points back to
        self._pairs: dict[tuple[str, str], tuple[list[str], int, int]] = {}

    def add(self, text: str, message: int) -> set[str]:
        """Returns the names in it."""
        if "\n" in text:
            lines = [line for line in text.split("\n") if line.strip() and not _is_number(line)]
            self._pairs.update({pair: (lines, at, message) for at, pair in enumerate(pairwise(lines))})
        names = with_parts(names_in(text))
        self.names |= names
        return names

    def repeats(self, texts: list[str]) -> Iterator[tuple[int, int, int]]:
        """The ranges of `texts` that stand, line for line, in one earlier text, each with that text's message."""
        at = 0
        while at < len(texts) - 1:
            source, start, message = self._pairs.get((texts[at], texts[at + 1]), ((), 0, 0))
            length, longest = 0, min(len(texts) - at, len(source) - start)
            while length < longest and texts[at + length] == source[start + length]:
                length += 1
            if length:
                yield at, at + length, message
            at += length or 1


def _is_number(line: str) -> bool:
    return line[-1] == "]" and line[1:-1].isdigit()
