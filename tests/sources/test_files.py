import builtins
import os

import pytest

import useby
from useby.sources import Refused
from useby.sources.files import async_corpus_version, async_file_reader, corpus_version, file_reader


@pytest.fixture
def root(tmp_path):
    (folder := tmp_path / "docs").mkdir()
    (folder / "oslo.txt").write_text("office in Oslo")
    (folder / "lima.txt").write_text("office in Lima")
    return folder


@pytest.fixture
def opened(monkeypatch):
    paths, real = [], builtins.open
    monkeypatch.setattr(builtins, "open", lambda path, *a, **k: paths.append(path) or real(path, *a, **k))
    return paths


def rewrite_unnoticed(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


def summariser(cache, read):
    @cache.answer(volatility="static", model="m", prompt="p")
    def summarise(path):
        return read(path).upper()

    return summarise


def test_an_answer_lapses_with_the_content_of_the_one_file_that_it_read(cache, root):
    summarise = summariser(cache, file_reader(cache, root))
    summarise("oslo.txt")
    (root / "lima.txt").write_text("closed")
    (root / "oslo.txt").touch()
    kept = summarise.result("oslo.txt")
    assert kept.source == "renewed"
    assert [source["url"] for source in kept.envelope()["sources"]] == [(root / "oslo.txt").as_uri()]
    rewrite_unnoticed(root / "oslo.txt", "office in Rome")
    assert summarise("oslo.txt") == "OFFICE IN ROME"


async def test_the_async_tools(cache, root):
    read, version = async_file_reader(cache, root), async_corpus_version(cache, root)

    @cache.answer(volatility="static", model="m", prompt="p")
    async def ask():
        await version()
        return await read("oslo.txt")

    assert [(await ask.result()).source for _ in range(2)] == ["live", "renewed"]
    (root / "new.txt").write_text("x")
    assert (await ask.result()).source == "live"


def test_caches_share_what_was_made_from_one_root_and_nothing_else(shared_url, root, tmp_path):
    (other := tmp_path / "other").mkdir()
    (other / "oslo.txt").write_text("office in Oslo")
    sources = []
    for folder in (root, other, root):
        with useby.Cache(shared_url) as cache:
            summarise = summariser(cache, file_reader(cache, folder))
            sources.append(summarise.result("oslo.txt").source)
    assert sources == ["live", "live", "renewed"]


@pytest.mark.parametrize("path", ["../docs-private/key", "{outside}/key", "link", "folder/key", "a\0b", None])
def test_nothing_outside_the_root_is_read(cache, root, tmp_path, path):
    (outside := tmp_path / "docs-private").mkdir()
    (outside / "key").write_text("secret")
    (root / "link").symlink_to(outside / "key")
    (root / "folder").symlink_to(outside)
    with pytest.raises(Refused):
        file_reader(cache, root)(path and path.format(outside=outside))


def test_a_link_put_in_after_the_check_is_not_followed(cache, root, tmp_path, monkeypatch):
    (tmp_path / "key").write_text("secret")
    (root / "link").symlink_to(tmp_path / "key")
    monkeypatch.setattr(os.path, "realpath", os.fspath)
    with pytest.raises(OSError, match="symbolic links"):
        file_reader(cache, root)("link")


def test_what_is_not_text_is_named(cache, root):
    read = file_reader(cache, root)
    (root / "wide.txt").write_text("café", encoding="utf-16")
    os.mkfifo(root / "pipe")
    with (root / "huge").open("wb") as file:
        file.truncate(17 * 2**20)
    for path, cause in {"wide.txt": "UTF-8", "pipe": "ordinary", "huge": "16 MiB", ".": "a folder"}.items():
        with pytest.raises(Refused, match=cause):
            read(path)
    with pytest.raises(FileNotFoundError, match="'sub/none'"):
        read("sub/none")


def test_a_file_saved_on_windows_or_linked_within_the_root_reads_the_same(cache, root):
    (root / "a.txt").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    (root / "b.txt").symlink_to("a.txt")
    read = file_reader(cache, root)
    assert read("a.txt") == read("b.txt") == read(root / "a.txt") == "one\ntwo"


def test_a_search_depends_on_its_whole_collection_and_no_other(cache, root, tmp_path):
    def asker(folder):
        version = corpus_version(cache, folder)

        @cache.tool(volatility="static")
        def search():
            version()
            return sorted(path.name for path in folder.iterdir())

        @cache.answer(volatility="static", model="m", prompt="p")
        def ask():
            return len(search())

        return ask

    (other := tmp_path / "other").mkdir()
    offices, unrelated = asker(root), asker(other)
    assert (offices(), unrelated()) == (2, 0)
    (root / "rome.txt").write_text("office in Rome")
    assert offices() == 3
    (root / "lima.txt").unlink()
    assert offices() == 2
    assert unrelated.result().source == "renewed"


def test_a_version_follows_content_and_names_only(cache, root):
    version = corpus_version(cache, root)
    (root / "loop").symlink_to(root)
    (root / "broken").symlink_to("nowhere")
    first = version()
    (root / "oslo.txt").write_text("office in Oslo")
    (root / ".git").mkdir()
    (root / ".git/index").write_text("x")
    assert version() == first
    seen = {first}
    for number in range(5):
        rewrite_unnoticed(root / "oslo.txt", f"office in {number:04}")
        seen.add(version())
    (root / "oslo.txt").rename(root / "bergen.txt")
    assert len(seen | {version()}) == 7


def test_a_pattern_picks_files_at_any_depth(cache, root):
    version = corpus_version(cache, root, pattern="*.txt")
    first = version()
    (root / "index.bin").write_text("x")
    assert version() == first
    (root / "sub").mkdir()
    (root / "sub/NEW.TXT").write_text("x")
    assert version() != first


@pytest.mark.parametrize("pattern", ["**/*.txt", "./*.txt", "o*.txt", "oslo.txt", "**/oslo.txt", "**"])
def test_a_pattern_picks_all_that_a_glob_would(cache, root, pattern):
    version = corpus_version(cache, root, pattern=pattern)
    seen = {version()}
    for path in (root / "oslo.txt", root / "sub/oslo.txt"):
        path.parent.mkdir(exist_ok=True), path.write_text("closed")
        seen.add(version())
    assert len(seen) == 3


@pytest.mark.parametrize("pattern", ["*.{md,txt}", ["*.md"], "/docs/*.md", ""])
def test_a_pattern_that_would_pick_nothing_is_refused(cache, root, pattern):
    with pytest.raises(useby.ContractError, match="one glob"):
        corpus_version(cache, root, pattern=pattern)


async def test_hashes_may_come_from_an_async_function(cache):
    async def indexed():
        return hashes

    hashes, version = {"a": "1"}, async_corpus_version(cache, indexed)
    assert await version() == corpus_version(cache, {"a": "1"})()
    hashes = {"a": "2"}
    assert await version() == corpus_version(cache, {"a": "2"})()
    with pytest.raises(useby.ContractError, match="async_corpus_version"):
        corpus_version(cache, indexed)


def test_only_changed_files_are_read_even_by_a_new_cache(shared_url, root, opened):
    with useby.Cache(shared_url) as cache:
        first = corpus_version(cache, root)()
    with useby.Cache(shared_url) as cache:
        version = corpus_version(cache, root)
        opened.clear()
        assert version() == version() == first
        (root / "lima.txt").write_text("closed")
        assert version() != first
    assert [path for path in opened if isinstance(path, bytes)] == [os.fsencode(root / "lima.txt")]


def test_hashes_from_an_ingestion_count_in_any_order(cache):
    hashes = {"a": "1", "b": "2"}
    by_document, alone = corpus_version(cache, hashes), corpus_version(cache, lambda: iter(hashes.values()), name="kb")
    first = by_document(), alone()
    hashes["a"] = hashes.pop("a")
    assert (by_document(), alone()) == first
    hashes["c"] = "2"
    assert by_document() != first[0] and alone() != first[1]


def test_bad_collections_are_named(cache, tmp_path):
    with pytest.raises(FileNotFoundError):
        corpus_version(cache, tmp_path / "none")()
    with pytest.raises(useby.ContractError, match="not a list_iterator"):
        corpus_version(cache, iter([]))
    with pytest.raises(useby.ContractError, match="plain data"):
        corpus_version(cache, [object()])()
