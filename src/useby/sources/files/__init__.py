"""Files and collections of documents, versioned by their content."""

from useby.sources.files.corpus import async_corpus_version, corpus_version
from useby.sources.files.reader import async_file_reader, file_reader

__all__ = ["async_corpus_version", "async_file_reader", "corpus_version", "file_reader"]
