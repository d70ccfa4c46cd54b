"""A wrong wall clock never advances expiry."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from interlock_common.database import retention_clock
from interlock_common.database.retention_clock import RetentionClock

DAY_NS = 86400 * 10**9


@pytest.fixture
def days(monkeypatch):
    """The readings of the two system clocks."""
    days = SimpleNamespace(wall=100, monotonic=0)
    clocks = SimpleNamespace(time_ns=lambda: days.wall * DAY_NS, monotonic_ns=lambda: days.monotonic * DAY_NS)
    monkeypatch.setattr(retention_clock, "time", clocks)
    return days


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "readings",
    [
        pytest.param([(160, 0, 100), (161, 1, 101), (101, 1, 101)], id="corrected"),
        pytest.param([(160, 0, 100), (162, 2, 102), (163, 3, 163)], id="lasting"),
        pytest.param([(102, 0, 102), (104, 0, 104)], id="weekend"),
        pytest.param([(40, 0, 40), (100, 0, 40), (103, 3, 103)], id="backward"),
    ],
)
async def test_get_time_ignores_jump_until_it_has_lasted(tmp_path, days, readings, restarts):
    clock = RetentionClock(tmp_path / "clock.json", timedelta(days=30))
    await clock.get_time_ns()
    for wall, monotonic, expected in readings:
        days.wall = wall
        if restarts:
            clock = RetentionClock(tmp_path / "clock.json", timedelta(days=30))
        days.monotonic = monotonic
        assert await clock.get_time_ns() == expected * DAY_NS


async def test_get_time_with_damaged_file_follows_wall_clock(tmp_path, days):
    (tmp_path / "clock.json").write_text("{")
    assert await RetentionClock(tmp_path / "clock.json", timedelta(days=30)).get_time_ns() == 100 * DAY_NS
