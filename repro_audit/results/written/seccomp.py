"""Has Linux pause a process whenever it is about to create or change a file, and tell us.

This is seccomp's user notification (see `man 2 seccomp_unotify`). Unlike a hook in Python it sees native code and every
descendant, and unlike a scan of folders it sees no other process. Opening a file for reading is not paused.
"""

import ctypes
import errno
import fcntl
import os
import struct
import sys
from contextlib import suppress
from typing import NamedTuple

WRITING = os.O_WRONLY | os.O_RDWR
_AT_FDCWD = -100


class Call(NamedTuple):
    """Which of a system call's arguments hold what. A path is a pair: its folder's descriptor, if any, and its text."""

    action: str
    path: tuple[int | None, int]
    # An `open`'s flags, or a `mkdir`'s mode.
    flags: int | None = None
    source: tuple[int | None, int] | None = None


_OPENAT, _MKDIRAT = Call("open", (0, 1), 2), Call("mkdir", (0, 1), 2)
_MOVEAT, _MOVE = Call("move", (2, 3), source=(0, 1)), Call("move", (None, 1), source=(None, 0))
# Its flags are in a structure, which a filter cannot read.
_OPENAT2 = Call("openat2", (0, 1), 2)
_TRUNCATE = Call("truncate", (None, 0))
# These change no file's content. They are watched only in a run from which the user's files are protected.
_ENTER, _NAME, _NAMEAT = Call("enter", (None, 0)), Call("name", (None, 0)), Call("name", (0, 1))
_SYMLINK, _SYMLINKAT = Call("name", (None, 1)), Call("name", (1, 2))
# For each machine: its AUDIT_ARCH, the number of `seccomp`, and the calls to watch. `link` counts as a move.
_MACHINES = {
    "x86_64": (
        0xC000003E,
        317,
        {2: Call("open", (None, 0), 1), 85: Call("creat", (None, 0)), 257: _OPENAT, 437: _OPENAT2, 76: _TRUNCATE}
        | {82: _MOVE, 86: _MOVE, 264: _MOVEAT, 265: _MOVEAT, 316: _MOVEAT}
        | {83: Call("mkdir", (None, 0), 1), 258: _MKDIRAT}
        | {80: _ENTER, 84: _NAME, 87: _NAME, 263: _NAMEAT, 88: _SYMLINK, 266: _SYMLINKAT},
    ),
    "aarch64": (
        0xC00000B7,
        277,
        {56: _OPENAT, 437: _OPENAT2, 45: _TRUNCATE, 37: _MOVEAT, 38: _MOVEAT, 276: _MOVEAT, 34: _MKDIRAT}
        | {49: _ENTER, 35: _NAMEAT, 36: _SYMLINKAT},
    ),
}
_LOAD, _AND, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER = 38, 1
# SPEC_ALLOW keeps older kernels from slowing the process with Spectre mitigations.
_SPEC_ALLOW, _NEW_LISTENER, _WAIT_KILLABLE_RECV = 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_SET_FLAGS, _SYNC_WAKE_UP = 0x40082104, 1
_MACHINE = os.uname().machine
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")


class Event(NamedTuple):
    # "open", "move", "mkdir", "enter" for a change of working folder, or "name" where one is added or removed.
    action: str
    path: str
    flags: int = 0
    mode: int = 0
    source: str = ""


def open_mark() -> int:
    """See `Job.open_mark`. It is this process's own, so an audit that this one runs inside still sees those files."""
    return (os.getpid() % 0x7FFF + 1) << 16


def install(protects_files: bool = False) -> int | None:
    """Watch the calling thread, and the processes that it starts. Returns the descriptor to listen on, if it can."""
    system = os.uname()
    release = tuple(int(part) for part in system.release.replace("-", ".").split(".")[:2] if part.isdigit())
    # Before Linux 5.5, a paused call could not be told to go on.
    if sys.platform != "linux" or system.machine not in _MACHINES or release < (5, 5):
        return None
    architecture, seccomp, calls = _MACHINES[system.machine]
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), (_RETURN, 0, 0, _ALLOW), (_LOAD, 0, 0, 0)]
    for number, call in calls.items():
        body = [(_RETURN, 0, 0, _NOTIFY)]
        if call.action == "open" and call.flags:
            writes = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 4, WRITING)]
            unmarked = [(_LOAD, 0, 0, 24 + 8 * call.flags), (_AND, 0, 0, 0xFFFF0000), (_IF_EQUAL, 1, 0, open_mark())]
            body = [*writes, *unmarked, *body, (_RETURN, 0, 0, _ALLOW)]
        if protects_files or call.action not in ("enter", "name"):
            code += [(_IF_EQUAL, 0, len(body), number), *body]
    code.append((_RETURN, 0, 0, _ALLOW))
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *line) for line in code))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    libc, long = ctypes.CDLL(None), ctypes.c_long
    libc.prctl(_PR_SET_NO_NEW_PRIVS, long(1), long(0), long(0), long(0))
    flags = _NEW_LISTENER | _SPEC_ALLOW | (_WAIT_KILLABLE_RECV if release >= (5, 19) else 0)
    listener: int = libc.syscall(long(seccomp), long(_SET_MODE_FILTER), long(flags), program)
    if listener < 0:
        return None
    if release >= (6, 6):
        # The paused process and the listener then take turns on one core, and neither waits for the scheduler.
        with suppress(OSError):
            fcntl.ioctl(listener, _SET_FLAGS, _SYNC_WAKE_UP)
    return listener


class Paused(NamedTuple):
    """One paused call."""

    cookie: int
    thread: int
    call: Call
    arguments: list[int]

    @classmethod
    def receive(cls, listener: int) -> Paused:
        buffer = bytearray(_NOTIFICATION.size)
        fcntl.ioctl(listener, _RECEIVE, buffer)
        cookie, thread, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return cls(cookie, thread, _MACHINES[_MACHINE][2][number], arguments)

    def event(self) -> Event:
        """Raises OSError if the process has gone, or may not be inspected."""
        call = self.call
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            path = self._path(memory, *call.path)
            if call.source:
                return Event("move", path, source=self._path(memory, *call.source))
            if call.action in ("enter", "name"):
                return Event(call.action, path)
            if call.flags is None:
                return Event("open", path, os.O_WRONLY | os.O_TRUNC * (call.action == "creat"))
            flags, mode = self.arguments[call.flags : call.flags + 2]
            if call is _OPENAT2:
                return Event("open", path, *struct.unpack("=QQ", os.pread(memory, 16, flags)))
        finally:
            os.close(memory)
        return Event("mkdir", path, mode=flags & 0o777) if call.action == "mkdir" else Event("open", path, flags, mode)

    def resume(self, listener: int, permitted: bool = True) -> None:
        """A call that is not permitted fails as on a read-only file system."""
        outcome = (0, _CONTINUE) if permitted else (-errno.EROFS, 0)
        with suppress(FileNotFoundError):
            fcntl.ioctl(listener, _SEND, struct.pack("=QqiI", self.cookie, 0, *outcome))

    def _path(self, memory: int, folder: int | None, text: int) -> str:
        path = os.fsdecode(os.pread(memory, 4096, self.arguments[text]).partition(b"\0")[0])
        if not path.startswith("/"):
            descriptor = _AT_FDCWD if folder is None else ctypes.c_int(self.arguments[folder]).value
            link = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
            path = os.path.join(os.readlink(f"/proc/{self.thread}/{link}"), path)
        return path
