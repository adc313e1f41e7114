"""Tells the name of an identity or a setting from the name of data.

`current["user"]` and `db["stock"]` are the same to the bytecode. The first must be in the key. The second is a source,
which may change within a lifetime as any other does. Only their names differ, so a doubtful name counts as a setting:
that costs at most a miss.
"""

from enum import Enum

from useby.core.base.secrets import words_of

_WHO_IS_ASKING = (
    "account actor auth authorization caller context credential ctx current customer group identity login member org"
    " organisation organization owner permission principal profile request role scope session team tenant token uid"
    " user username viewer workspace"
)
_HOW_TO_ANSWER = (
    "cfg conf config configuration country currency env environment feature flag header instruction kwarg lang language"
    " locale model opt option param parameter persona pref preference prompt region schema setting temperature template"
    " timezone tool tz"
)
_WORDS = frozenset(f"{word}{plural}" for word in f"{_WHO_IS_ASKING} {_HOW_TO_ANSWER}".split() for plural in ("", "s"))


def names_a_setting(name: object) -> bool:
    """Whether a variable, an attribute or a constant key has one of those words in it."""
    if isinstance(name, Enum):
        name = name.name
    return isinstance(name, str) and not _WORDS.isdisjoint(words_of(name).split())


def labels_a_setting(label: str) -> bool:
    """The same for a label of a walk, such as `shop.config:limits` or `shop:context.data`: by its last two names."""
    module, _, path = label.rpartition(":")
    names = path.split(".")
    if len(names) == 1 and module.rpartition(".")[2] in _WORDS:
        return True
    return any(map(names_a_setting, names[-2:]))
