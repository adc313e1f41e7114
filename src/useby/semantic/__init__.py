"""Matches rewordings of a question. Importing this package loads no extra."""

from useby.core.contract import Contract
from useby.core.errors import missing_extra
from useby.core.finder import Finder


def make_finder(contract: Contract) -> Finder:
    try:
        from useby.semantic.finder import SemanticFinder
    except ImportError as error:
        raise missing_extra("semantic", error) from error
    return SemanticFinder(contract)
