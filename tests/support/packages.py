"""Small workflow packages."""

import io
import tarfile

STEP = """
[[steps]]
kind = "agent"
id = "work"
role = "worker"
prompt = "prompts/work.md"
paths = ["src/"]
"""


def make_package_files(name="tidy", version="1.0.0", prompt="Tidy up.\n", more=""):
    document = f'name = "{name}"\nversion = "{version}"\n[roles.worker]\n[roles.judge]\n{STEP}{more}'
    return {"prompts/work.md": prompt.encode(), "workflow.toml": document.encode()}


def write_package(directory, contents):
    for path, data in contents.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_bytes(data)
    return directory


def build_tar(contents, *members, mode="w"):
    """Returns a tar of `contents` written by `tarfile`.

    Each of `members` is a name or a header's attributes.
    """
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for path, data in contents.items():
            header = tarfile.TarInfo(path)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
        for member in members:
            header = tarfile.TarInfo()
            for key, value in ({"name": member} if isinstance(member, str) else member).items():
                setattr(header, key, value)
            archive.addfile(header)
    return buffer.getvalue()


def build_archive(*arguments, **options):
    return build_tar(make_package_files(*arguments, **options))
