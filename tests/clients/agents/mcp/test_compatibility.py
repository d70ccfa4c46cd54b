"""The same scenarios against Interlock and the official filesystem server, with the official client."""

import base64
import json
import os
import shutil
from pathlib import Path

import pytest
from mcp import StdioServerParameters

from support.checks import require_available
from support.mcp_client import connect_client

OFFICIAL_VERSION = "2026.8.31"


@pytest.fixture(scope="module")
def official_model(shared_server):
    program = shutil.which("mcp-server-filesystem")
    package = program and json.loads((Path(program).resolve().parents[1] / "package.json").read_text())
    require_available(
        package and package["version"] == OFFICIAL_VERSION, f"mcp-server-filesystem {OFFICIAL_VERSION}"
    )
    server = StdioServerParameters(command=program, args=[str(shared_server.root.with_name("alias"))])
    with connect_client(server, mode="legacy") as model:
        yield model


@pytest.fixture(params=["model", "official_model"])
def any_model(request, clean_server):
    clean_server.write_files(
        {"a.txt": b"one\ntwo\nthree", "src/B.py": b"x" * 2048, "src/deep/c.py": b"", "src/a.md": b"#\n"}
    )
    return request.getfixturevalue(request.param)


def test_tool_schemas_and_hints_match_official_server(model, official_model):
    interlock_tools = model.list_tools()
    for name, official_tool in official_model.list_tools().items():
        schema = interlock_tools[name].input_schema
        assert schema.get("required", []) == official_tool.input_schema.get("required", []), name
        for argument, property_schema in official_tool.input_schema["properties"].items():
            assert (
                schema["properties"][argument]["type"].replace("integer", "number") == property_schema["type"]
            )
        assert (
            interlock_tools[name].output_schema["properties"]["content"]["type"]
            == official_tool.output_schema["properties"]["content"]["type"]
        )
        for hint, value in official_tool.annotations.model_dump(exclude_none=True).items():
            assert getattr(interlock_tools[name].annotations, hint) == value, (name, hint)
    assert "$ref" not in json.dumps([tool.input_schema for tool in interlock_tools.values()])


def test_read_accepts_equivalent_paths(any_model, clean_server):
    (clean_server.root / "link").symlink_to("a.txt")
    for path in (
        "a.txt",
        "./src/../a.txt",
        "link",
        clean_server.root / "a.txt",
        clean_server.root.parent / "alias/a.txt",
    ):
        result = any_model.call_tool("read_text_file", path=str(path))
        assert result.content[0].text == result.structured_content["content"] == "one\ntwo\nthree"
    assert any_model("read_file", path="a.txt", head=2) == "one\ntwo"
    assert any_model("read_text_file", path="a.txt", tail=2) == "two\nthree"
    assert any_model("read_text_file", path="a.txt", head=9) == "one\ntwo\nthree"
    assert any_model("read_text_file", path="src/deep/c.py") == ""
    assert any_model("list_allowed_directories").splitlines()[-1] == str(clean_server.root)


def test_read_multiple_files_continues_after_missing_path(any_model):
    first, missing, last = any_model("read_multiple_files", paths=["a.txt", "no", "src/a.md"]).split(
        "\n---\n"
    )
    assert (first, last) == ("a.txt:\none\ntwo\nthree\n", "src/a.md:\n#\n\n")
    assert missing.startswith("no: Error - ")


def test_read_media_file_returns_block_for_extension(any_model, clean_server):
    data = bytes(range(256))
    encoded = base64.b64encode(data).decode()
    clean_server.write_files({"p.PNG": data, "s.wav": data, "x.bin": data})
    resource = {
        "uri": (clean_server.root / "x.bin").as_uri(),
        "mimeType": "application/octet-stream",
        "blob": encoded,
    }
    for path, block in {
        "p.PNG": {"type": "image", "data": encoded, "mimeType": "image/png"},
        "s.wav": {"type": "audio", "data": encoded, "mimeType": "audio/wav"},
        "x.bin": {"type": "resource", "resource": resource},
    }.items():
        result = any_model.call_tool("read_media_file", path=path)
        assert result.structured_content == {"content": [block]}
        assert result.content[0].model_dump(by_alias=True, exclude_none=True) == block


def test_create_write_and_move_change_files_and_report_success(any_model, clean_server):
    def get_first_line(tool, **arguments):
        return any_model(tool, **arguments).splitlines()[0]

    for path in ("x/y", "x/y", "."):
        assert get_first_line("create_directory", path=path) == f"Successfully created directory {path}"
    for content in ("é\r\n", '{"a": 1}'):
        assert (
            get_first_line("write_file", path="x/y/new", content=content) == "Successfully wrote to x/y/new"
        )
        assert (clean_server.root / "x/y/new").read_bytes() == content.encode()
    assert get_first_line("move_file", source="x", destination="src/z") == "Successfully moved x to src/z"
    any_model("write_file", path="src/z/y/new", content="moved")
    any_model("read_text_file", path="a.txt")
    any_model("write_file", path=str(clean_server.root / "a.txt"), content="replaced")
    assert clean_server.read_files().items() >= {"a.txt": b"replaced", "src/z/y/new": b"moved"}.items()
    assert not (clean_server.root / "x").exists()


def test_edits_apply_in_order_and_show_a_diff(any_model, clean_server):
    clean_server.write_files({"f": b"one\n```\nthree\n"})
    edits = [{"oldText": "one", "newText": "1 $&"}, {"oldText": "1", "newText": "uno"}]
    for dry_run, content in ((True, b"one\n```\nthree\n"), (False, b"uno $&\n```\nthree\n")):
        text = any_model("edit_file", path="f", edits=edits, dryRun=dry_run)
        assert text.startswith("````diff\n")
        assert "\n@@ -1,3 +1,3 @@\n-one\n+uno $&\n ```\n three\n````\n" in text
        assert clean_server.read_files()["f"] == content


def test_listings_and_file_info_use_official_format(any_model, clean_server):
    assert any_model("list_directory", path="src") == "[FILE] B.py\n[FILE] a.md\n[DIR] deep"
    assert any_model("list_directory_with_sizes", path="src").split("\n") == [
        f"[FILE] {'a.md':30}        2 B",
        f"[FILE] {'B.py':30}    2.00 KB",
        f"[DIR] {'deep':30} ",
        "",
        "Total: 2 files, 1 directories",
        "Combined size: 2.00 KB",
    ]
    by_size = any_model("list_directory_with_sizes", path="src", sortBy="size")
    assert by_size.index("B.py") < by_size.index("a.md")

    (clean_server.root / "a.txt").chmod(0o640)
    os.utime(clean_server.root / "a.txt", (0, 1_000_000_000))
    info = dict(line.split(": ") for line in any_model("get_file_info", path="a.txt").splitlines())
    assert list(info) == ["size", "created", "modified", "accessed", "isDirectory", "isFile", "permissions"]
    assert (info["size"], info["isFile"], info["isDirectory"], info["permissions"]) == (
        "13",
        "true",
        "false",
        "640",
    )
    assert info["modified"].split()[1::2][:2] == ["Sep", "2001"]
    assert "isDirectory: true" in any_model("get_file_info", path=".")


def test_directory_tree_applies_exclude_patterns(any_model):
    def make_file_node(name):
        return {"name": name, "type": "file"}

    def get_tree(*excluded):
        return json.loads(any_model("directory_tree", path="src", excludePatterns=excluded))

    deep = {"name": "deep", "type": "directory", "children": [make_file_node("c.py")]}
    assert json.loads(any_model("directory_tree", path="src")) == [
        make_file_node("B.py"),
        make_file_node("a.md"),
        deep,
    ]
    assert get_tree("*.py") == [make_file_node("a.md"), deep]
    assert get_tree("c.py", "a.md") == [make_file_node("B.py"), deep | {"children": []}]
    assert get_tree("deep") == [make_file_node("B.py"), make_file_node("a.md")]


@pytest.mark.parametrize(
    ("pattern", "excluded", "expected"),
    [
        ("*.txt", [], ["a.txt"]),
        ("**/*.py", [], ["src/.hidden.py", "src/B.py", "src/deep/c.py"]),
        ("**/*.py", ["**/deep", "**/.*"], ["src/B.py"]),
        ("src/?.{py,md}", [], ["src/B.py", "src/a.md"]),
        ("src/**", ["**/*.py"], ["src/a.md", "src/deep"]),
        ("src/[a-c].*", [], ["src/a.md"]),
        ("*.py", [], []),
    ],
)
def test_search_files_matches_globs(any_model, clean_server, pattern, excluded, expected):
    clean_server.write_files({"src/.hidden.py": b""})
    text = any_model("search_files", path=str(clean_server.root), pattern=pattern, excludePatterns=excluded)
    assert text.splitlines() == ([str(clean_server.root / name) for name in expected] or ["No matches found"])


def test_invalid_calls_fail_and_change_nothing(any_model, clean_server, tmp_path):
    (tmp_path / "theirs").write_text("theirs")
    (clean_server.root / "out").symlink_to(tmp_path)
    before = clean_server.read_files()
    partly_matching_edits = [{"oldText": "one", "newText": "1"}, {"oldText": "four", "newText": "4"}]
    calls = [
        ("edit_file", {"path": "a.txt", "edits": partly_matching_edits}),
        ("move_file", {"source": "a.txt", "destination": "src/a.md"}),
        ("move_file", {"source": "a.txt", "destination": "out/a.txt"}),
        ("read_text_file", {"path": "a.txt", "head": 1, "tail": 1}),
        ("read_text_file", {"path": "src"}),
        ("read_text_file", {"path": "a\0"}),
        ("list_directory", {"path": "a.txt"}),
        ("list_directory", {"path": "missing"}),
        ("write_file", {"path": "a.txt"}),
    ]
    for outside in (str(tmp_path), "out", "..", f"{clean_server.root}-next-door"):
        calls += [(tool, {"path": f"{outside}/theirs"}) for tool in ("read_text_file", "get_file_info")]
        calls += [(tool, {"path": outside}) for tool in ("list_directory", "directory_tree")]
        calls.append(("write_file", {"path": f"{outside}/new", "content": ""}))
    assert [call for call in calls if not any_model.call_tool(call[0], **call[1]).is_error] == []
    assert clean_server.read_files() == before
    assert os.listdir(tmp_path) == ["theirs"]
    assert any_model("search_files", path=".", pattern="**/{out,theirs}") == "No matches found"
    assert "theirs" not in any_model("directory_tree", path=".")
