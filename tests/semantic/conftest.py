import pytest

import useby


@pytest.fixture
def memory(clock):
    """For what does not depend on the store."""
    with useby.Cache("memory://", clock=clock) as cache:
        yield cache


@pytest.fixture
def make_ask():
    """A semantic answer. By default each one that is made is different."""

    def make(cache, body=None, **options):
        made = []
        options = {"volatility": "days-fresh", "model": "m", "prompt": "p", "versions": {}} | options

        @cache.answer(question="question", semantic=True, **options)
        def ask(question: str, language: str = "en") -> str:
            made.append(question)
            return body(question) if body else f"Answer {len(made)}"

        return ask

    return make
