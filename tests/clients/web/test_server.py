"""The server's console endpoints: static files, login and GetProposedFile. These tests need no browser."""

import json
import os
import pty
import re
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from support.browser import make_login_url
from support.checks import assert_raises_reason, wait_until
from support.subprocess_server import INTERLOCK


def fetch_url(url, body=None):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, body) as response:
            return response.status, response.headers, response.read()
    except urllib.error.HTTPError as error:
        return error.status, error.headers, error.read()


def redeem_login_link(link):
    web, _, code = link.partition("/#code=")
    return fetch_url(f"{web}/login", code.encode())


def test_page_csp_allows_only_same_origin(server):
    status, headers, page = fetch_url(server.web)
    directives = dict(part.split(" ", 1) for part in headers["content-security-policy"].split("; "))
    assert (status, directives["default-src"], directives["frame-ancestors"]) == (200, "'none'", "'none'")
    assert set(directives.values()) == {"'none'", "'self'"}
    paths = re.findall(r'(?:src|href)="(.*?)"', page.decode())
    assert [fetch_url(server.web + path)[0] for path in [*paths, "/licenses.txt"]] == [200] * 4
    assert (fetch_url(server.web, b"x")[0], fetch_url(f"{server.web}/login")[0]) == (405, 405)


def test_login_concurrent_redemptions_succeed_once(server):
    with ThreadPoolExecutor(8) as pool:
        responses = sorted(
            pool.map(redeem_login_link, [make_login_url(server)] * 8), key=lambda response: response[0]
        )
    assert [status for status, _, _ in responses] == [200] + [401] * 7
    assert server.create_client("rex", "reviewer", token=responses[0][2].decode()).grants() == []


def test_login_expired_or_invalid_code_returns_401(server):
    old, unused = make_login_url(server), make_login_url(server)
    for file in (server.home / "console-codes").iterdir():
        os.utime(file, (0, file.stat().st_mtime - 301))
    for code in (
        old,
        f"{server.web}/#code=",
        f"{server.web}/#code=../operator.token",
        f"{unused}{'é' * 500}",
    ):
        status, _, body = redeem_login_link(code)
        assert (status, json.loads(body)["code"]) == (401, "unauthenticated")
    make_login_url(server)
    assert len(list((server.home / "console-codes").iterdir())) == 1


def test_open_signs_in_as_caller_and_denies_agent(server):
    token = server.issue_token("rita", "reviewer")
    link = json.loads(server.run_cli("open", "--json", token=token).stdout)["link"]
    assert redeem_login_link(link)[2].decode() == token
    denied = server.run_cli("open", "--json", token=server.issue_token("ada", "agent"))
    assert (denied.stdout, json.loads(denied.stderr)["reason"]) == (b"", "PERMISSION_DENIED")


def test_serve_prints_login_code_only_to_terminal(server, tmp_path):
    wait_until(lambda: server.web in server.log.read_text())
    assert "code=" not in server.log.read_text()
    master_fd, slave_fd = pty.openpty()
    command = [INTERLOCK, "serve", "--listen", "127.0.0.1:0", "--web", "127.0.0.1:0"]
    env = os.environ | {"INTERLOCK_HOME": str(tmp_path), "NO_COLOR": "1"}
    with subprocess.Popen(command, env=env, stdout=slave_fd) as process, open(master_fd) as terminal:
        os.close(slave_fd)
        try:
            line = next(line for line in terminal if line.startswith("Console"))
            assert redeem_login_link(line.split()[1])[0] == 200
        finally:
            process.kill()


def test_get_proposed_file_requires_reviewer_and_current_digest(server):
    server.write_files({"file": b"\xffone\r\ntwo\r\n"})
    action = server.agent.edit("file", "two", "2")
    assert server.reviewer.proposed_file(action.id, action.digest, "file") == b"\xffone\r\n2\r\n"
    with assert_raises_reason("PERMISSION_DENIED"):
        server.agent.proposed_file(action.id, action.digest, "file")
    with assert_raises_reason("DIGEST_MISMATCH"):
        server.reviewer.proposed_file(action.id, "0" * 64, "file")
    for other, path in (
        (action, "other"),
        (action, ""),
        (server.agent.delete("file"), "file"),
        (server.agent.run("x"), "x"),
    ):
        with assert_raises_reason("INVALID_REQUEST"):
            server.reviewer.proposed_file(other.id, other.digest, path)
    server.write_files({"file": b"two\n"})
    with assert_raises_reason("FILE_CHANGED"):
        server.reviewer.proposed_file(action.id, action.digest, "file")
    server.reviewer.reject(action.id)
    with assert_raises_reason("ALREADY_DECIDED"):
        server.reviewer.proposed_file(action.id, action.digest, "file")

    empty = server.agent.write("empty", "")
    assert server.reviewer.proposed_file(empty.id, empty.digest, "empty") == b""
