"""A scan that uses inotify gives the same result as one that calls `lstat` on every file."""

import ctypes
import mmap
import os
import random
import shutil
import sys
import time
from contextlib import suppress

import pytest

from interlock_file_mutation.capture import directory_cache
from interlock_file_mutation.capture.directory_cache import DirectoryCache
from interlock_file_mutation.capture.scanner import compute_signature, scan_paths, scan_tree, split_path
from interlock_file_mutation.fs.tree import Tree

NAMES = ["a", "b", "f", "g", "a/a", "a/b", "a/f", "a/g", "b/a", "b/f", "a/a/f", "a/b/f", "b/a/f", "skipped/f"]


class ScanComparator:
    """Scans `root` with and without inotify, against the same signatures."""

    def __init__(self, root):
        self.root, self.signatures = root, {}
        self._watching_cache, self._polling_cache = (
            DirectoryCache(str(root), watch=watch) for watch in (True, False)
        )

    def compare_scans(self, update_baseline=True):
        """Asserts that both scans find the same entries, and returns their paths."""
        time.sleep(0.035)  # Only timestamps older than a clock tick are trusted.
        watched_entries, polled_entries = (
            sorted(self._run_scan(cache), key=str) for cache in (self._watching_cache, self._polling_cache)
        )
        assert watched_entries == polled_entries
        for entry in polled_entries if update_baseline else ():
            directory, name = split_path(entry.path)
            self.signatures.setdefault(directory, {})[name] = entry.signature
            if entry.signature is None:
                del self.signatures[directory][name]
        return [entry.path for entry in polled_entries]

    def scan_until_unchanged(self):
        self.compare_scans()
        assert self.compare_scans() == []

    def _run_scan(self, lister):
        with Tree(str(self.root)) as tree:
            return list(scan_tree(tree, self.signatures, lambda path: path == "skipped", lister))


@pytest.fixture
def comparator(tmp_path):
    root = tmp_path.resolve() / "work"
    for name in NAMES:
        if name.endswith(("f", "g")):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(name)
    comparator = ScanComparator(root)
    comparator.scan_until_unchanged()
    return comparator


def append_text(path, _other=None):
    with open(path, "a") as file:
        file.write("more")


def write_through_temporary_link(path, other):
    os.link(path, other)
    append_text(other)
    os.unlink(other)


def write_through_mmap(path, _other):
    with open(path, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1


def swap_paths(path, other):
    temporary_path = path.with_name("aside")
    for source, destination in ((path, temporary_path), (other, path), (temporary_path, other)):
        os.rename(source, destination)


def exchange_paths(path, other):
    """Swaps the two paths atomically, so that neither name is ever missing."""
    at_fdcwd, rename_exchange = -100, 2
    assert ctypes.CDLL(None).renameat2(at_fdcwd, bytes(path), at_fdcwd, bytes(other), rename_exchange) == 0


def recreate_directory(path, _other):
    shutil.rmtree(path)
    path.mkdir()
    append_text(path / "f")


MUTATIONS = [
    *(
        append_text,
        append_text,
        write_through_temporary_link,
        write_through_mmap,
        swap_paths,
        recreate_directory,
        os.rename,
        os.link,
        os.symlink,
    ),
    lambda path, _: path.unlink(),
    lambda path, _: path.mkdir(parents=True),
    lambda path, _: path.chmod(path.stat().st_mode ^ 0o010),
    lambda path, _: os.truncate(path, 1),
    lambda path, _: os.utime(path, (1, 1)),
]


@pytest.mark.parametrize("seed", range(3))
def test_scan_random_mutations_match_full_scan(comparator, tmp_path, seed):
    rng, detected_count = random.Random(seed), 0
    candidate_paths = [
        *(comparator.root / name for name in NAMES),
        tmp_path / "outside",
        tmp_path / "outside too",
    ]
    for _ in range(45):
        for _ in range(rng.randrange(1, 5)):
            with suppress(OSError, ValueError):
                rng.choice(MUTATIONS)(*rng.sample(candidate_paths, 2))
        detected_count += len(comparator.compare_scans(update_baseline=rng.random() > 0.2))
        if rng.random() > 0.3:
            comparator.compare_scans()
    assert detected_count > 20


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux exchanges names")
def test_scan_exchanged_or_replaced_files_stay_watched(comparator):
    exchange_paths(comparator.root / "a/f", comparator.root / "b/f")
    exchange_paths(comparator.root / "a/a", comparator.root / "a/b")
    with (comparator.root / "f").open():  # Keeps the replaced file's watch alive.
        os.rename(comparator.root / "g", comparator.root / "f")
        assert comparator.compare_scans() == ["a/a/f", "a/b/f", "a/f", "b/f", "f", "g"]
        comparator.compare_scans()
        for name in ("a/a/f", "b/f", "f"):
            append_text(comparator.root / name)
        assert comparator.compare_scans() == ["a/a/f", "b/f", "f"]


def test_scan_moved_out_files_count_against_watch_limit(comparator, tmp_path, monkeypatch):
    if not comparator._watching_cache._inotify:
        pytest.skip("inotify is not used on this file system")
    monkeypatch.setattr(directory_cache, "_caches", [comparator._watching_cache])
    max_watches = comparator._watching_cache._max_watches = len(comparator._watching_cache._watched_files)
    os.rename(comparator.root / "a/f", tmp_path / "outside")
    append_text(comparator.root / "a/f")
    comparator.scan_until_unchanged()
    assert len(comparator._watching_cache._watched_files) == max_watches
    append_text(comparator.root / "a/f")
    assert comparator.compare_scans() == ["a/f"]


def test_scan_detects_write_through_removed_external_link(comparator, tmp_path):
    write_through_temporary_link(comparator.root / "a/a/f", tmp_path / "outside")
    assert comparator.compare_scans() == ["a/a/f"]


def test_scan_detects_write_at_both_hard_links(comparator):
    os.link(comparator.root / "a/f", comparator.root / "b/same")
    comparator.scan_until_unchanged()
    append_text(comparator.root / "a/f")
    assert comparator.compare_scans() == ["a/f", "b/same"]


def test_scan_concurrent_move_invalidates_both_paths(comparator, monkeypatch):
    def move_and_recreate():
        os.rename(comparator.root / "a/f", comparator.root / "b/moved")
        append_text(comparator.root / "a/f")

    with monkeypatch.context() as patch:
        patch.setattr(comparator._watching_cache, "begin_scan", move_and_recreate)
        comparator._run_scan(comparator._watching_cache)
    assert comparator.compare_scans() == ["a/f", "b/moved"]


def test_scan_concurrent_link_is_not_reported_as_removal(comparator, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            comparator._watching_cache,
            "begin_scan",
            lambda: os.link(comparator.root / "a/f", comparator.root / "a/same"),
        )
        exists_by_path = {
            entry.path: entry.signature is not None
            for entry in comparator._run_scan(comparator._watching_cache)
        }
    assert exists_by_path == {"a/f": True, "a/same": True}


@pytest.mark.parametrize(("retained", "removed"), [("f", "same"), ("same", "f")])
def test_scan_concurrent_unlink_keeps_other_link_watched(comparator, monkeypatch, retained, removed):
    os.link(comparator.root / "a/f", comparator.root / "a/same")
    comparator.scan_until_unchanged()
    append_text(comparator.root / "a/g")
    original_stat_entries = directory_cache._stat_entries

    def unlink_then_stat(descriptor, names):
        if "same" in names:
            os.unlink(comparator.root / "a" / removed)
            comparator.signatures["a"][retained] = compute_signature(
                os.stat(comparator.root / "a" / retained)
            )
        return original_stat_entries(descriptor, names)

    with monkeypatch.context() as patch:
        patch.setattr(directory_cache, "_stat_entries", unlink_then_stat)
        comparator._run_scan(comparator._watching_cache)
    append_text(comparator.root / "a" / retained)
    assert f"a/{retained}" in comparator.compare_scans()


@pytest.mark.parametrize("directory", ["a", "a/a"])
def test_scan_detects_file_whose_directory_moved_back(comparator, tmp_path, directory):
    os.rename(comparator.root / directory, tmp_path / "away")
    with Tree(str(comparator.root)) as tree:
        (removal,) = scan_paths(tree, comparator.signatures, ["a/a/f"], comparator._watching_cache)
    assert removal.signature is None
    del comparator.signatures["a/a"]["f"]
    os.rename(tmp_path / "away", comparator.root / directory)
    assert comparator.compare_scans() == ["a/a/f"]


def test_scan_detects_write_to_file_that_stays_mapped(comparator):
    (comparator.root / "a/f").write_bytes(bytes(8192))
    with (comparator.root / "a/f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        comparator.compare_scans()
        mapped[0] = 1
        assert comparator.compare_scans() == ["a/f"]
    comparator.scan_until_unchanged()


def test_scan_with_deferred_probes_detects_mapped_write(comparator, monkeypatch):
    if not comparator._watching_cache._inotify or comparator._watching_cache._has_untimed_mappings:
        pytest.skip("probes are not deferred on this file system")
    monkeypatch.setattr(directory_cache, "_MAX_PROBES_PER_SCAN", 1)
    files = [path for path in comparator.root.rglob("*") if path.is_file()]
    for path in files:
        path.read_bytes()
    assert comparator.compare_scans() == []
    with (comparator.root / "a/a/f").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] ^= 1
        assert comparator.compare_scans() == ["a/a/f"]
    for _ in files:
        comparator.compare_scans()
    assert not any(listed.has_deferred_probes for listed in comparator._watching_cache._listings.values())


def test_scan_after_event_queue_overflow_detects_all_changes(comparator):
    for _ in range(9000):
        os.utime(comparator.root / "f")
        os.utime(comparator.root / "g")
    append_text(comparator.root / "b/a/f")
    assert comparator.compare_scans() == ["b/a/f", "f", "g"]


@pytest.mark.parametrize("has_free_watches", [True, False])
def test_scan_skips_lstat_of_unchanged_files(comparator, monkeypatch, has_free_watches):
    if not comparator._watching_cache._inotify:
        pytest.skip("inotify is not used on this file system")
    if not has_free_watches:
        comparator._watching_cache._max_watches = 0
        append_text(comparator.root / "a/f")
        comparator.scan_until_unchanged()
    checked_names, original_stat_entries = [], directory_cache._stat_entries
    monkeypatch.setattr(
        directory_cache,
        "_stat_entries",
        lambda fd, names: checked_names.extend(names) or original_stat_entries(fd, names),
    )
    assert comparator._run_scan(comparator._watching_cache) == []
    assert set(checked_names) == {"a", "b", "skipped"}
    append_text(comparator.root / "a/new")
    append_text(comparator.root / "a/f")
    assert len(comparator._run_scan(comparator._watching_cache)) == 2
    assert set(checked_names) == {"a", "b", "skipped", "new", "f"}
