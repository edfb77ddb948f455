"""The decision of `--allow-rounding`."""

from repro_audit.shadow.result import Judgement

_NOT_ROUNDING = {"logic": "a difference of logic", "random": "other random numbers", "data": "other data"}
# After a flipped decision, outputs that are further apart than this are not the same result with other last digits.
_FAR = 0.1
SMALL_ELEMENTS = " in elements that are far smaller than the rest of their output"


def refusal_of(found: Judgement, unseen: list[str], shadows_differ: bool) -> str:
    """Why the difference may not pass as rounding, or nothing. `unseen` lists what differs and has no shadow."""
    if found.nature is None:
        return ""
    if found.nature == "undecided":
        return f"The shadows cannot decide: {found.reason}."
    if found.nature != "rounding":
        size = f" by {found.shadow_gap:.1e}" if found.shadow_gap else ""
        size = SMALL_ELEMENTS if found.in_small_elements else size
        return f"It is {_NOT_ROUNDING[found.nature]}, not rounding: the float64 shadows differ{size}."
    if (worse := found.worse) and worse.side == "b":
        return (
            f"B is much less accurate: its {worse.output} is {worse.error:.1e} from its float64 shadow, "
            f"and A's is {worse.other_error:.1e} from its own."
        )
    if found.rearranged:
        return f"The {found.rearranged[0].axis} of {found.rearranged[0].output} changed sign or order."
    flipped = any(origin.reason == "tie" for origin in found.origins)
    if flipped and (shadows_differ or unseen or (found.step_kind == "token" and (found.gap or 0) > _FAR)):
        return "Rounding flipped a decision, and what follows from it cannot be checked."
    if shadows_differ:
        return (
            "Rounding has grown until the float64 shadows differ too, so a fault could hide in it. Audit fewer steps."
        )
    return ""
