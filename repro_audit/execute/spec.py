"""Everything that decides what one worker computes."""

import os

from msgspec import Struct

from repro_audit.profiles.settings import Settings
from repro_audit.protocol.job import Checkout, Tracing
from repro_audit.protocol.manifest import Entry, Target
from repro_audit.protocol.outside import OtherDay, Watch
from repro_audit.protocol.shadow import NO_HINTS, ShadowHints


class RunSpec(Struct, frozen=True, kw_only=True):
    target: Target
    settings: Settings = {}
    # The names of the profiles that the settings came from, for the manifest.
    profiles: tuple[str, ...] = ()
    # cpu, cuda or cuda:N. Empty leaves it to the workload; the op suite and model files then use the CPU.
    device: str = ""
    python: str = ""
    launcher: str = ""
    # A QEMU CPU model.
    cpu: str = ""
    timeout: float | None = None
    tracing: Tracing | None = None
    # If it is traced, digest large tensors whole, as the stored trace that it will be paired with does.
    whole_digests: bool = False
    # Keep a float64 shadow of every tensor, and store those of the outputs.
    shadow: bool = False
    shadow_hints: ShadowHints = NO_HINTS
    # Fill fresh heap memory with this byte, so that reading it before writing it cannot go unseen. 0: leave it.
    poison: int = 0
    # Pass on what the workload prints, to stderr.
    verbose: bool = False
    # Run another revision of the project, in this copy of it.
    checkout: Checkout | None = None
    # Log the reads of outside state, and replay some of them.
    watch: Watch | None = None
    other_day: OtherDay | None = None
    # Which of the numbers that look like timings are results, by earlier runs. None if no other run will keep to it.
    lookalikes: dict[str, bool] | None = None
    # Keep stopping the workload for about this many seconds, which changes its timings and not its results.
    pause: float = 0
    # For a `Listing.id`, the `Listing.order` to give that listing.
    listing_orders: dict[str, str] = {}
    # A file in which to list the libraries that it imports, for a fork server.
    import_log: str = ""
    # As in `Job`.
    stored_outputs: tuple[Entry, ...] = ()

    @property
    def protects_files(self) -> bool:
        """Whether each call that could change the user's files has to be paused, so that they can be copied first."""
        return bool(self.other_day or (self.checkout and self.checkout.linked))

    @property
    def folder(self) -> str:
        """The workload's working folder, where the relative paths of the files that it writes start."""
        return self.checkout.moved(os.getcwd()) if self.checkout else os.getcwd()
