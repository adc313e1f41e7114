"""What the semantic benchmarks share: GPTCache, and an embedder whose work is done beforehand."""

import os
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

# GPTCache would run pip for these if they were missing, so they fail here first.
import faiss
import sqlalchemy  # noqa: F401
from gptcache import Cache, Config
from gptcache.adapter.api import init_similar_cache
from gptcache.manager import manager_factory

from useby.semantic.embedder import load_model

WIDTH = 384
VECTORS = {}


def embed(text):
    """The default model, which every contestant is given. Each text is embedded once."""
    if text not in VECTORS:
        VECTORS[text] = load_model().text(text)
    return VECTORS[text]


def embed_all(texts):
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(embed, {" ".join(text.split()) for text in texts}))


def gptcache(folder, embedder=embed):
    """At its defaults (SQLite, FAISS, a threshold of 0.8), but with room for every entry."""
    faiss.omp_set_num_threads(1)
    settings = {"vector_params": {"dimension": WIDTH}, "eviction_params": {"max_size": 10**7}}
    manager = manager_factory("sqlite,faiss", data_dir=str(folder), **settings)
    embedding = SimpleNamespace(to_embeddings=lambda text, **_: embedder(text), dimension=WIDTH)
    # Its token counter would download a vocabulary.
    config = Config(enable_token_counter=False, auto_flush=10**9)
    init_similar_cache(cache_obj=(cache := Cache()), embedding=embedding, data_manager=manager, config=config)
    manager.close = lambda: None  # at exit it would write to a folder that has gone
    return cache
