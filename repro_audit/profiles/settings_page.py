"""Writes docs/settings.md from the settings table and the built-in profiles."""

from collections.abc import Iterable, Sequence

from repro_audit.profiles.export.sol import FLAGS
from repro_audit.profiles.layers import built_in_names, load_profile
from repro_audit.profiles.settings import describe_values, meanings_of, settings_text
from repro_audit.profiles.table import TABLE
from repro_audit.profiles.vendors.ascend_options import MAPPED
from repro_audit.registry import FRAMEWORKS

COMMAND = "python -m repro_audit.profiles.settings_page > docs/settings.md"

_INTRODUCTION = f"""\
# Settings

<!-- Generated. To change it, edit the table or a spec, then run: {COMMAND} -->

A profile is a TOML file of the keys below. A key that it leaves out is left alone.

```toml
description = "What we ship"
extends = "deterministic"    # a built-in profile or a file, or a list of them

threads = 4
passes.ConvBNFusion = false
env.CUDA_VISIBLE_DEVICES = "0"
```

Later layers win: first what a file extends, then the file, then the next `--profile`, then each `--set KEY=VALUE`.
A path in `extends` starts at the file that names it. Within one layer, an `isa_*` key wins over `isa`.
`repro-audit profile show` takes the same layers and prints each value with its origin.
[Exports and vendors](vendors.md) covers `profile export` and Ascend's files."""

_OTHER_ASCEND = {
    "overflow": "`set_device_sat_mode`",
    "fusion": "`ALL` in `fusion_switch.cfg`",
    "passes.NAME": "a pass in `fusion_switch.cfg`",
    "ascend.NAME": "the `ge.*` option of that name",
}


def settings_page() -> str:
    sections = [
        _INTRODUCTION,
        "## Keys",
        _table(["Key", "Values", "Meaning"], ([f"`{k}`", describe_values(k), r.summary] for k, r in TABLE.items())),
        "## By framework",
        "An empty cell means that the key has nothing to act on there. `unsupported` means that the framework\n"
        "computes what the key is about, and has no way to change it.",
        _by_framework(),
        "## In SOL and Ascend",
        _by_vendor(),
        "## Built-in profiles",
        _table(["Profile", "Purpose", "Settings"], map(_profile_row, built_in_names())),
        "## Pass names",
        _passes(),
    ]
    return "\n\n".join(sections) + "\n"


def _by_framework() -> str:
    rows = []
    for key, row in TABLE.items():
        meanings = meanings_of(key)
        if meanings or row.process:
            rows.append(
                [f"`{key}`", *(meanings[name].text if name in meanings else "" for name in FRAMEWORKS), row.process]
            )
    return _table(["Key", *(spec.title for spec in FRAMEWORKS.values()), "Whole process"], rows)


def _by_vendor() -> str:
    sol = {key: f"`{flag}` for `{settings_text({key: value})}`" for key, (value, flag) in FLAGS.items()}
    sol["autotune"] += ', and `sol.config["autotune"]`'
    ascend = {row.key: f"`{option}`" for option, row in MAPPED.items()} | _OTHER_ASCEND
    rows = ([f"`{key}`", sol.get(key, ""), ascend.get(key, "")] for key in TABLE if key in sol or key in ascend)
    return _table(["Key", "SOL", "Ascend"], rows)


def _profile_row(name: str) -> list[str]:
    profile = load_profile(name)
    return [f"`{name}`", profile.description, _codes(settings_text(profile.settings).split())]


def _passes() -> str:
    rows = ([spec.title, _codes(spec.passes)] for spec in FRAMEWORKS.values() if spec.passes)
    return _table(["Framework", "`NAME` in `passes.NAME`"], rows)


def _codes(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def _table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (titles, ["---"] * len(titles), *rows))


if __name__ == "__main__":
    print(settings_page(), end="")
