"""Cited answers over a folder of documents. Partial answers and abstentions are never stored."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

import useby
from useby.sources.files import corpus_version, file_reader


@dataclass
class Answer:
    text: str
    citations: list[str]
    status: Literal["complete", "partial", "abstained"]


def topics(question: str) -> list[str]:
    return re.findall(r"(\w+) policy", question.lower())


def model(question: str, documents: dict[str, str]) -> Answer:
    """Call your model here, and have it say whether the documents covered the whole question."""
    if not documents:
        return Answer("The documents do not say.", [], "abstained")
    is_whole = all(any(topic in text.lower() for text in documents.values()) for topic in topics(question))
    return Answer(" ".join(documents.values()), list(documents), "complete" if is_whole else "partial")


with TemporaryDirectory() as home, useby.Cache("memory://") as cache:
    folder = Path(home)
    (folder / "refund.md").write_text("A refund takes 14 days.")
    version, read = corpus_version(cache, folder, name="handbook", pattern="*.md"), file_reader(cache, folder)

    @cache.tool(volatility="days-fresh")
    def search(question: str) -> list[str]:
        """Query your index here."""
        version()  # any document could be a better match, so this depends on them all
        texts = {path.name: path.read_text().lower() for path in sorted(folder.glob("*.md"))}
        return [name for name, text in texts.items() if any(topic in text for topic in topics(question))]

    @cache.answer(
        volatility="days-fresh",
        model="your-model",
        prompt="Answer from the documents, and cite them.",
        question="question",
        store_if=lambda answer: answer.status == "complete" and answer.citations,
    )
    def ask(question: str) -> Answer:
        return model(question, {name: read(name) for name in search(question)})

    def show(when: str, question: str = "What is the refund policy?") -> None:
        result = ask.result(question)
        print(f"{when}: {result.data.text} {result.data.citations} ({result.data.status}, {result.source})")

    show("at first")
    (folder / "refund.md").write_text("A refund takes 14 days.")
    show("after a re-index")
    (folder / "parking.md").write_text("Parking is free.")
    show("after another document")
    (folder / "refund.md").write_text("A refund takes 30 days.")
    show("after an edit")
    for _ in range(2):
        show("half covered", "What are the refund policy and the travel policy?")
        show("not covered", "What is the travel policy?")
