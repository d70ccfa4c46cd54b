"""The backup before a command includes writes through a memory map."""

import mmap
import tempfile
from pathlib import Path

import pytest

from interlock_file_mutation.capture.directory_cache import has_stable_timestamp
from support.checks import wait_until


@pytest.fixture(params=["default", "tmpfs"])
def mapping_harness(request, harness):
    if request.param == "default":
        yield harness
        return
    if not Path("/dev/shm").is_dir():
        pytest.skip("needs a tmpfs at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        yield type(harness)(harness.server, Path(directory))


def scan_until_trusted(harness, path):
    wait_until(lambda: has_stable_timestamp(path.stat()))
    for _ in range(2):
        harness.run_captured("true")


@pytest.mark.parametrize("size", [100, 70_000, 1_500_000])
@pytest.mark.parametrize("stays_mapped", [True, False])
def test_undo_restores_bytes_written_to_dirty_mapped_page(mapping_harness, size, stays_mapped):
    harness, path = mapping_harness, mapping_harness.root / "data"
    path.write_bytes(bytes(size))
    scan_until_trusted(harness, path)
    with path.open("r+b") as file:
        mapping = mmap.mmap(file.fileno(), 0)
    with mapping:
        mapping[0] += 1
        scan_until_trusted(harness, path)
        mapping[1] = 2
        if not stays_mapped:
            mapping.close()
        action_id, _ = harness.run_captured("rm data")
    harness.undo_actions(action_id)
    assert path.read_bytes()[:3] == b"\1\2\0"


def test_capture_includes_write_through_new_mapping(mapping_harness):
    harness, path = mapping_harness, mapping_harness.root / "data"
    path.write_bytes(bytes(100))
    scan_until_trusted(harness, path)
    action_id = harness.begin_capture()
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[0] += 1
    assert harness.format_paths(harness.end_capture(action_id)) == ["data"]
