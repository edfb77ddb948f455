"""TensorFlow's seeds, the seeds that Keras takes from Python, and parallel `tf.data` maps."""

import sys
from dataclasses import replace
from typing import Any

from repro_audit.protocol.outside import Read, Stage
from repro_audit.worker.outside.call_site import Callers, Place, frames, locate
from repro_audit.worker.outside.hooks import Function, Hook, replace_argument, wrap
from repro_audit.worker.outside.log import Log, Reader, Site
from repro_audit.worker.user_code import is_users, shown

_NAME = "TensorFlow's global generator"


def watch(log: Log) -> None:
    log.seeding_calls["keras"] = "keras.utils.set_random_seed"
    log.after_import("tensorflow", lambda: _Watcher(log).start())


class _Watcher:
    def __init__(self, log: Log) -> None:
        self._log = log
        # The parallel maps whose functions are being traced, innermost last.
        self._maps: list[Site | None] = []

    def start(self) -> None:
        from tensorflow.python.data.ops.dataset_ops import DatasetV2
        from tensorflow.python.framework import random_seed
        from tensorflow.python.ops import stateful_random_ops

        # AutoGraph calls an object that has this attribute as it is, without converting its code.
        Hook.autograph_info__ = None  # type: ignore[attr-defined]
        if _NAME in self._log.watch.seeded:
            random_seed.set_seed(self._log.watch.variants.get(_NAME, 0))
        wrap(random_seed, "get_seed", self._get_seed)
        if not self._log.all_seeded:
            wrap(stateful_random_ops, "non_deterministic_ints", self._non_deterministic_ints)
        for method in ("map", "interleave"):
            self._watch_map(DatasetV2, method)

    def _get_seed(self, original: Function, /, op_seed: Any) -> Any:
        """Each stateful random op asks for its seeds here, as it is built."""
        seeds, watch = original(op_seed), self._log.watch
        if not (place := _locate()):
            return seeds
        if self._maps and (parallel := self._maps[-1]):
            self._maps[-1] = None
            advice = "Use a stateless random op with a seed for each element, or remove num_parallel_calls."
            what = "a stateful random op, for whose numbers the calls of a parallel tf.data map race"
            parallel.amend(
                what=what, advice=advice, source=place.source, called_at=parallel.read.source, setting="deterministic"
            )
        if seeds[0] is not None:
            return seeds
        advice = "Call tf.random.set_seed(0) once, at the start of the program."
        site = self._log.site_at(Reader("entropy", f"{_NAME}, which is not seeded", advice, describe=_of_global), place)
        return (1, site.seed() >> 1) if _NAME in watch.held else seeds

    def _non_deterministic_ints(self, original: Function, /, *args: Any, **named: Any) -> Any:
        tf, live = sys.modules["tensorflow"], original(*args, **named)
        advice = "Use tf.random.Generator.from_seed(0)."
        site = self._log.site(
            Reader("entropy", "a tf.random.Generator with no seed", advice, setting="seed"), Callers.ANY
        )
        return tf.fill(tf.shape(live), tf.cast(site.seed() >> 1, live.dtype)) if site and site.held else live

    def _watch_map(self, dataset: Any, method: str) -> None:
        what = f"the calls of a parallel tf.data {method}, which race"
        reader = Reader("workers", what, "Remove num_parallel_calls.", Stage.POOLS, _of_map)

        def choose(calls: Any) -> Any:
            site = self._maps[-1] = None if calls is None else self._log.site(reader)
            return None if site and site.held else calls

        def building(original: Function, /, *args: Any, **named: Any) -> Any:
            self._maps.append(None)
            try:
                return original(*args, **named)
            finally:
                self._maps.pop()

        replace_argument(dataset, method, "num_parallel_calls", choose)
        wrap(dataset, method, building)


def _of_map(read: Read, place: Place) -> Read:
    if place.inner_source:
        return replace(read, advice="Call tf.config.experimental.enable_op_determinism().", verifiable=False)
    return read


def _of_global(read: Read, place: Place) -> Read:
    return replace(read, generator=_NAME, setting="seed")


def _locate() -> Place | None:
    """AutoGraph runs a converted copy of the user's function, and keeps a map from its lines to the user's."""
    place, generated = locate(Callers.ANY), []
    for frame in frames():
        filename = frame.f_code.co_filename
        if is_users(filename):
            break
        if "__autograph_generated_" in filename:
            generated.append((filename, frame.f_lineno))
        elif place and frame.f_code.co_name == "converted_call":
            lines = getattr(frame.f_locals.get("converted_f"), "ag_source_map", {})
            for origin in (lines[line].loc for line in generated if line in lines):
                if is_users(origin.filename):
                    return place._replace(source=f"{shown(origin.filename)}:{origin.lineno}")
    return place
