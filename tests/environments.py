"""Makes other Python environments, with uv."""

import os
import subprocess
import sys

import pytest


def uv(*args, **env):
    command = [sys.executable, "-m", "uv", *map(str, args)]
    env = os.environ | {name: str(value) for name, value in env.items()}
    done = subprocess.run(command, cwd="/", env=env, capture_output=True, text=True)
    if done.returncode and args[0] == "venv":
        pytest.skip(f"uv cannot find or download this Python: {done.stderr.strip()[-200:]}")
    assert done.returncode == 0, done.stdout + done.stderr


def environment(folder, python, *requirements):
    uv("venv", "--python", python, folder)
    if requirements:
        uv("pip", "install", "--python", folder, *requirements)
    return folder


def files_in(folder):
    return {path: (path.lstat().st_size, path.lstat().st_mtime_ns) for path in folder.rglob("*")}
