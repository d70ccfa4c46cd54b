"""Validation of settings as they are loaded."""

import pytest

from interlock.errors import InterlockError
from interlock.home import SETTINGS_FILE
from interlock_host.admin.config_loader import load_settings


@pytest.mark.parametrize("address", ["127.0.0.1:0", "localhost:7433", "[::1]:65535"])
def test_load_settings_accepts_loopback_address(address, tmp_path):
    assert load_settings(tmp_path, {"listen": address}).listen == address


@pytest.mark.parametrize(
    "address", ["0.0.0.0:1", "[::]:1", "192.0.2.1:1", "box.invalid:1", ":1", "localhost", "localhost:65536"]
)
def test_load_settings_without_tls_rejects_other_address(address, tmp_path):
    with pytest.raises(InterlockError, match=r"loopback|HOST:PORT"):
        load_settings(tmp_path, {"listen": address})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('capture.skip_directories = ["target\\\\"]', "capture.skip_directories"),
        ('files.open_directories = ["[z-a]"]', "files.open_directories"),
        ('web_origins = ["http://localhost:99999"]', "web_origins"),
    ],
)
def test_load_settings_invalid_value_error_names_key(text, cause, tmp_path):
    (tmp_path / SETTINGS_FILE).write_text(text)
    with pytest.raises(InterlockError, match=cause):
        load_settings(tmp_path, {})
