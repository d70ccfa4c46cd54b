"""The rules that ListWriteRules gives a tracer, as its matcher applies them."""

import os
import time

import pytest
from google.protobuf.json_format import MessageToDict

from interlock.v1.file_mutation_pb2 import TakeSlotRequest
from interlock.v1.file_mutation_pb2_grpc import FileMutationServiceStub
from interlock.v1.guarded_action_pb2_grpc import GuardedActionServiceStub
from interlock.v1.identity_pb2 import ROLE_REVIEWER, Identity
from interlock.v1.write_rule_pb2 import ListWriteRulesRequest
from interlock_common.service.tracer_rules import build_tracer_rules
from interlock_common.tracer.write_rules import CREATE, DELETE, MODIFY, WriteRules
from support.checks import assert_raises_reason
from support.in_process_server import InProcessServer


async def load_rules(server, name="ada", role="agent", workspace="project", **fields):
    """Returns a function from a path relative to the root to the name of its blocking rule, or None."""
    stub = GuardedActionServiceStub(server.get_channel("guarded-action", name, role))
    response = await stub.ListWriteRules(ListWriteRulesRequest(workspace=workspace, **fields))
    data = build_tracer_rules(
        skip_paths=response.skip_paths,
        home=server.home,
        root=str(server.root),
        rules=map(MessageToDict, response.rules),
    )
    rules = WriteRules(data)

    def find_rule_name(path, effect=MODIFY, **options):
        rule = rules.find_blocking_rule(os.fsencode(os.path.normpath(server.root / path)), effect, **options)
        return rule and rule[0]

    return find_rule_name


@pytest.mark.parametrize(
    ("conditions", "blocked", "allowed"),
    [
        ('paths = ["db/", "!*.md"]', ["db", "src/DB/a", "db/a\nb", "db/\udcff"], ["dbx", "a.md", "../db/a"]),
        ('paths = ["*.lock", "!b.lock", "!b.lock/"]', ["a.lock"], ["b.lock", ".git/index.lock"]),
        ('paths = [".git/hooks/"]', [".git/hooks/pre-commit"], [".git/index"]),
        ('paths = ["src/"]', ["src/a.py"], ["src/__pycache__/a.pyc"]),
        ('flags = ["sensitive"]', [".env", "a/b.pem"], [".env.example", "a.py"]),
        ('flags = ["sensitive"]\npaths = ["a/"]', ["a/.env"], [".env", "a/b"]),
        ('paths = ["a"]\nwho = "ad*"\nworkspaces = "project"\nfamily = "file"', ["a"], []),
        ('paths = ["a"]\nfamily = "terminal"', ["a"], []),
        ('paths = ["a"]\nwho = "bob"', [], ["a"]),
        ('paths = ["a"]\nworkspaces = "other"', [], ["a"]),
        ('paths = ["a"]\neffects = "read"', [], ["a"]),
        ('paths = ["a"]\ncommands = "rm"', [], ["a"]),
        ('paths = ["a"]\nmin_size = "1MB"', [], ["a"]),
        ('flags = ["irreversible"]', [], ["a"]),
    ],
)
async def test_deny_rule_blocks_selected_paths(tmp_path, conditions, blocked, allowed):
    async with InProcessServer(tmp_path) as server:
        policy = f'[[rule]]\nname = "no"\ndecision = "deny"\n{conditions}\n'
        server.write_files({".interlock/policy.toml": policy.encode()})
        find_rule_name = await load_rules(server)
        assert [path for path in blocked + allowed if find_rule_name(path) == "no"] == blocked


async def test_deny_rule_blocks_only_its_effects_and_ask_rule_blocks_none(tmp_path):
    async with InProcessServer(tmp_path) as server:
        policy = b"""rule = [
            {name = "keep", decision = "deny", paths = "a", effects = "delete"},
            {name = "ask", decision = "ask", paths = "a"},
        ]"""
        server.write_files({".interlock/policy.toml": policy})
        find_rule_name = await load_rules(server)
        assert [find_rule_name("a", effect) for effect in (CREATE, MODIFY, DELETE)] == [None, None, "keep"]


async def test_intent_blocks_other_sessions_until_it_expires(tmp_path, monkeypatch):
    async with InProcessServer(tmp_path) as server:
        intent = await server.agent.claim(["src/api"], ttl=60)
        assert (await load_rules(server, session=intent.session))("src/api/a") is None
        assert (await load_rules(server, "rex", "reviewer"))("src/api/a") is None
        find_rule_name = await load_rules(server, session="other")
        assert find_rule_name("src/api/a") == find_rule_name("src", CREATE) == "(intent)"
        assert find_rule_name("src", CREATE, is_directory=True) is None
        assert find_rule_name("src/api2") is None
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: intent.expires_at.seconds + 1)
            assert find_rule_name("src/api/a") is None


async def test_delivery_lock_blocks_others_except_in_git_directory_and_own_nested_workspace(tmp_path):
    async with InProcessServer(tmp_path) as server:
        server.write_files({"inner/a": b""})
        await server.reviewer.add_workspace(server.root / "inner")
        stub = FileMutationServiceStub(server.get_channel("file-mutation", "delivery", "service"))
        await stub.TakeSlot(TakeSlotRequest(workspace="project", delivery_id="d1", holder="delivery-d1"))
        assert (await load_rules(server, "delivery-d1"))("a") is None
        find_rule_name = await load_rules(server, workspace="inner")
        assert [find_rule_name(path) for path in ("a", "inner/a", ".git/index")] == ["(delivery)", None, None]


async def test_freeze_blocks_every_path_only_if_requested(tmp_path):
    async with InProcessServer(tmp_path) as server:
        assert (await load_rules(server, with_freeze=True))("a") is None
        await server.reviewer.freeze()
        assert (await load_rules(server))("a") is None
        assert (await load_rules(server, with_freeze=True))("../a") == "(frozen)"


async def test_list_write_rules_agent_on_behalf_of_other_is_denied(tmp_path):
    async with InProcessServer(tmp_path) as server:
        with assert_raises_reason("PERMISSION_DENIED"):
            await load_rules(server, on_behalf_of=Identity(name="rex", role=ROLE_REVIEWER))
