"""The -W option, which selects a workspace by name."""


def test_workspace_option_overrides_current_directory(cli, tmp_path):
    other = tmp_path / "other"
    other.mkdir()
    name = cli.reviewer.add_workspace(other).name
    assert cli.run_cli("-W", name, "mkdir", "./made").returncode == 0
    assert [path.name for path in other.iterdir()] == ["made"]
    assert b"made" in cli.run_cli("log", "-W", name, "made").stdout
    assert b"INVALID_PATH" in cli.run_cli("-W", name, "mkdir", "../project/made").stderr
    assert cli.run_cli("-W", "", "mkdir", "made").returncode == 2
    assert list(cli.root.iterdir()) == []
