"""The promise Discreet: redaction of free text. Every secret here is fake."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from interlock_common.redaction import redact_text

VALUE = "Zq7Xw2Lk9Vb4Nm1Rt6Yp"
SECRETS = [
    "password={}",
    "PASSWORD: {}",
    "db_password = '{} and more'",
    '{{"apiKey": "{}"}}',
    '{{\\"password\\": \\"{}\\"}}',
    '{{"client_secret":"a\\"{}"}}',
    "'password' => '{}'",
    'token := "{}"',
    "secretKey: {}",
    "SecretAccessKey={}",
    "export AWS_SECRET_ACCESS_KEY={}",
    "STRIPE_KEY={}",
    "DB_PASS={}",
    "PGPASSWORD={} psql",
    "//registry.example/:_authToken={}",
    "AccountKey={};EndpointSuffix=example",
    "X-Api-Key: {}",
    "Authorization: Basic {}",
    "authorization: token {}",
    "Cookie: theme=dark; session={}",
    "sent Bearer {}",
    "login --password {}",
    "login --api-key={}",
    "curl -u ada:{} https://example.com",
    "postgres://ada:{}@db.example/shop",
    "redis://:p@{}@cache.example",
    "https://example.com/cb?access_token={}&x=1",
    "https://example.com/blob?sv=1&sig={}",
    "https://example.com/o?X-Amz-Signature={}",
    "https://hooks.slack.com/services/T000/B000/{}",
    "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhZGEifQ.{}",
    "-----BEGIN OPENSSH PRIVATE KEY-----\n{}\n-----END OPENSSH PRIVATE KEY-----",
    "-----BEGIN RSA PRIVATE KEY-----\n{}",
    *(prefix + "{}" for prefix in ["ghp_", "github_pat_", "glpat-", "xoxb-", "sk-ant-", "sk_live_", "AIza"]),
]
PATHS = [
    "/home/ada/shop/a.py",
    "can't open /home/ada/a.py: denied",
    'File "/home/ada/my shop/a.py", line 3',
    "in '/Users/ada/shop'",
    "(/home/ada)",
    "cwd=/home/ada",
    "sort </home/ada/a",
    "PATH=/usr/bin:/home/ada/bin",
    "cc -I/home/ada/include",
    "wrote\n/home/ada/a",
    "a->/home/ada/b",
    "see “/home/ada/a”",
    "**/home/ada/a.py**",
    "\x1b[31m/home/ada/a.py\x1b[0m",
    "open //home/ada/a",
    "~/ada/notes",
    "~ada/notes",
    "file:///home/ada/a",
    "sqlite:////home/ada/a.db",
    "unix:///home/ada/a.sock",
    "C:\\Users\\ada\\a.py",
    "at C:/Users/ada/a.py",
]
ORDINARY = [
    "Rename src/auth/token.py to src/auth/tokens.py",
    "Fix the password reset form",
    "Edited ./a.py and ../b/c.py",
    "Ignore **/build, **/node_modules/** and src/**/test_a.py",
    "3/4 passed, and/or 1 / 2 on 2026/01/04",
    "See https://example.com/docs/a?page=2#top",
    "git@example.com:team/shop.git",
    "Used max_tokens=4096; tokens: 12; tokenizer: bpe",
    "token.py:12: unused import",
    "tests/test_token.py::test_expiry PASSED",
    "pass: 3, second_pass=2, bypass=1",
    "Use auth::token::Claims",
    "Check that token == expected",
    "Add bearer authentication",
    "Update the task-runner-configuration-file",
    "Close the </div> and <br/> tags // soon",
    "commit 3c8458e9a1b2c3d4e5f60718293a4b5c6d7e8f90",
    "sort key=name, primary_key: id",
    "Änderung: 日本語のファイル名 ✓",
]


@pytest.mark.parametrize("template", SECRETS)
def test_redact_text_masks_secrets(template):
    redacted = redact_text("Step 2: " + template.format(VALUE))
    assert VALUE[:8] not in redacted
    assert redacted.startswith("Step 2: ")


@pytest.mark.parametrize("text", PATHS)
def test_redact_text_masks_absolute_paths(text):
    assert "ada" not in redact_text(text)


@pytest.mark.parametrize("text", ORDINARY)
def test_redact_text_keeps_ordinary_text(text):
    assert redact_text(text) == text


@pytest.mark.parametrize("template", SECRETS)
def test_redact_text_masks_secret_across_size_limit(template):
    for size in range(40, 100, 3):
        assert VALUE[:4] not in redact_text("word " * 6 + template.format(VALUE), size)


def test_redact_text_masks_secret_across_scan_limit():
    for length in range(340, 400):
        assert VALUE[:4] not in redact_text(f"/{'a' * length} https://ada:{VALUE}@example.com", 100)


@given(st.text() | st.text(st.sampled_from("/ =é\ud800'token")), st.integers(4, 60))
def test_redact_text_result_is_within_size_limit(text, size):
    assert len(redact_text(text, size).encode()) <= size
