"""Reads the public data sets that the semantic benchmarks and the training use. docs/semantic.md lists their fields."""

import gzip
import json
from pathlib import Path


def load(folder: Path, name: str, split: str | None = None) -> list[dict]:
    plain = folder / f"{name}.jsonl"
    content = plain.read_bytes() if plain.exists() else gzip.decompress(plain.with_suffix(".jsonl.gz").read_bytes())
    return [row for row in map(json.loads, content.splitlines()) if split in (None, row["split"])]
