"""torch's global generator, and loaders that give batches in the order in which their workers finish."""

import sys
from typing import Any

from repro_audit.protocol.outside import Stage
from repro_audit.worker.outside.generators import GlobalGenerator
from repro_audit.worker.outside.hooks import Function, replace_argument, wrap
from repro_audit.worker.outside.log import Log, Reader


def watch(log: Log) -> None:
    if not log.all_seeded:
        log.after_import("torch", lambda: _watch_generator(log, sys.modules["torch"]))
    log.after_import("torch.utils.data.dataloader", lambda: _watch_loaders(log))


def _watch_generator(log: Log, torch: Any) -> None:
    from repro_audit.frameworks.torch.dispatch import Mode, OpFacts, hide_from_dynamo

    default = torch.default_generator
    # The seeds that leave it unseeded: the one that it started with, and those of held draws, which get this high word.
    first_seed, mark = default.initial_seed(), 0x5EED

    def reseed(seed: int) -> None:
        default.manual_seed(mark << 32 | seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed_all(seed)

    generator = GlobalGenerator(log, "torch's global generator", "torch.manual_seed", reseed)
    if default.initial_seed() != first_seed:
        # CUDA has not started yet. It takes this seed when it does.
        torch.cuda.manual_seed_all(default.initial_seed() & 0xFFFFFFFF)

    def before_draw() -> None:
        # The generator's own `manual_seed` and `set_state` are compiled, so only its seed shows that they were called.
        if default.initial_seed() == first_seed or default.initial_seed() >> 32 == mark:
            generator.before_draw()

    class Draws(Mode):
        def handle(self, func: Any, facts: OpFacts, args: Any, kwargs: dict[str, Any]) -> Any:
            if torch.Tag.nondeterministic_seeded in func.tags and _draws_from(default, func, args, kwargs):
                before_draw()
            return func(*args, **kwargs)

    def seeded() -> None:
        """From here on, ops run at their full speed."""
        generator.note_seeded()
        if torch.utils._python_dispatch._get_current_dispatch_mode() is mode:
            mode.__exit__(None, None, None)

    def manual_seed(original: Function, /, seed: Any) -> Any:
        result = original(seed)
        seeded()
        return result

    def seed(original: Function) -> Any:
        held = generator.seed_for_none("torch.seed()", setting="")
        result = original() if held is None else torch.manual_seed(held).initial_seed()
        seeded()
        return result

    def initial_seed(original: Function) -> Any:
        if generator.unseeded:
            before_draw()
        return original()

    mode = Draws()
    for around in (manual_seed, seed, initial_seed):
        wrap(torch.random, around.__name__, around)
        setattr(torch, around.__name__, getattr(torch.random, around.__name__))
    if generator.unseeded:
        log.after_import("torch._dynamo", lambda: hide_from_dynamo(Draws.handle.__code__))
        mode.__enter__()


def _draws_from(default: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Attention and dropout are marked as random even where they drop nothing."""
    given = {argument.name: value for argument, value in zip(func._schema.arguments, args, strict=False)} | kwargs
    if any(argument.name == "dropout_p" for argument in func._schema.arguments) and not given.get("dropout_p"):
        return False
    return given.get("generator") is None or given["generator"]._cdata == default._cdata


def _watch_loaders(log: Log) -> None:
    what = "a DataLoader with in_order=False, whose batches come as its workers finish them"
    reader = Reader("workers", what, "Pass in_order=True.", Stage.ORDER, orders_tasks=True)

    def choose(in_order: Any) -> Any:
        return True if not in_order and (site := log.site(reader)) and site.held else in_order

    replace_argument(sys.modules["torch.utils.data.dataloader"].DataLoader, "__init__", "in_order", choose)
