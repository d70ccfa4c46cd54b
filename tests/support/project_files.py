"""Direct access to the files of a test's workspace."""

from support.checks import read_tree


class ProjectFiles:
    """A mixin for classes that have a workspace `root`."""

    def write_files(self, files):
        """Writes `files` directly to disk, as a person's editor would."""
        for name, content in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_bytes(content)

    def read_files(self):
        """Returns the bytes of every regular file outside `.git`, by path."""
        return {name: body for name, (mode, body) in read_tree(self.root).items() if mode.startswith("-")}
