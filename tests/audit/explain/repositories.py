import subprocess
import time


class Repository:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")

    def git(self, *args):
        options = ["user.name=t", "user.email=t@example.org", "protocol.file.allow=always", "maintenance.auto=false"]
        command = ["git", *(word for option in options for word in ("-c", option)), *args]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def commit(self, files=None):
        self.write(files or {})
        self.git("add", "--", *(files or {}))
        self.git("commit", "-q", "--allow-empty", "-m", f"Change {time.monotonic_ns()}")
        return self.git("rev-parse", "HEAD")

    def state(self):
        """Every file, those of .git too, with its content and its time."""
        paths = self.folder.rglob("*")
        return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
