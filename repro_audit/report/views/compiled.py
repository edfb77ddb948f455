"""What was found inside compiled code: a group of ops, or why the function as a whole is still an origin."""

from typing import Any

from repro_audit.align.origins import Origin
from repro_audit.protocol.trace import COMPILATIONS_PER_GRAPH, COMPILATIONS_PER_RUN, Group, Inside, Member
from repro_audit.report.text import count, library_line, some

_MULTIPLY = ("mul", "square", "integer_pow", "pow")
_ADD = ("add", "addv2", "add_any", "addn", "biasadd", "sub", "rsub")


def lines(origin: Origin) -> list[str]:
    if origin.group and origin.within:
        return _group_lines(origin, origin.group, origin.within)
    if (inside := origin.inside) is None:
        return []
    found = [_ending(inside, origin.side.upper())]
    if other := origin.other_inside:
        found.append(_ending(other, "A" if origin.side == "b" else "B"))
    if inside.untested:
        found.append(f"these ops cannot be compiled and compared alone: {some(list(map(_at, inside.untested)), 3)}")
    if origin.differs_op_by_op:
        found.append("the sides differ op by op too, so explain them with compiling off to find that op")
    if inside.groups:
        groups = [
            " + ".join(_at(op) for op in group.ops if op.rounds or op is group.ops[-1]) for group in inside.groups
        ]
        found.append(f"these differ from op by op, but were not shown to differ between the sides: {some(groups, 3)}")
    return list(filter(None, found))


def data(origin: Origin) -> dict[str, Any] | None:
    if (inside := origin.inside) is None:
        return None
    function, group = origin.within or origin, origin.group
    return {
        "function": function.op,
        "source": function.source or None,
        "calls": function.count,
        "side": origin.side,
        "ops": list(map(_member_data, group.ops if group else ())),
        "skipped_rounding": (group and group.skipped_rounding) or None,
        "fma": bool(group and _is_fma(group)),
        "search": inside.ending,
        "compilations": inside.compilations,
        "untested": list(map(_member_data, inside.untested)),
        "unconfirmed": [] if group else [list(map(_member_data, each.ops)) for each in inside.groups],
    }


def _member_data(member: Member) -> dict[str, Any]:
    return {"op": member.op, "source": member.source or None, "inner_source": member.inner_source or None}


def _group_lines(origin: Origin, group: Group, function: Origin) -> list[str]:
    side, ops = origin.side.upper(), [op for op in group.ops if op.rounds] or group.ops
    if _is_fma(group):
        effect = f"{side} fuses these into one FMA, which rounds once"
    elif group.skipped_rounding:
        effect = f"{side} skips the {group.skipped_rounding} rounding between these ops"
    elif len(group.ops) > 1:
        effect = f"{side} gives other bits for these ops together than one by one"
    else:
        effect = f"{side}'s compiler computes this op otherwise than the op's own kernel"
    found = [f"inside {function.op}{f' ({function.source})' * bool(function.source)}, {effect}"]
    if len({(op.source, op.inner_source) for op in ops}) == 1:
        found += [f"run by {library_line(ops[0].inner_source)}"] * bool(ops[0].inner_source)
    else:
        steps = [_at(op) + f" ({op.inner_source})" * bool(op.source and op.inner_source) for op in ops]
        found.append(", then ".join(steps) if len(steps) <= 4 else some(steps, 4))
    return found


def _at(op: Member) -> str:
    place = op.source or op.inner_source
    return op.op + f" at {place}" * bool(place)


def _is_fma(group: Group) -> bool:
    names = [op.op.rpartition(".")[2].lower().rstrip("_") for op in group.ops if op.rounds]
    return group.skipped_rounding == "float32" and len(names) == 2 and names[0] in _MULTIPLY and names[1] in _ADD


def _ending(inside: Inside, side: str) -> str:
    spent = f"{count(inside.compilations, 'compilation')} of parts of its {count(inside.ops, 'op')}"
    match inside.ending:
        case "complete":
            return ""
        case "same":
            return f"in {side}, it gives the same bits as its ops do one by one"
        case "irreducible":
            return f"in {side}, {spent} found no smaller group that accounts for the rest"
        case "budget":
            limits = f"{COMPILATIONS_PER_GRAPH} for a graph and {COMPILATIONS_PER_RUN} in all"
            return f"in {side}, the search for smaller groups stopped after {spent}; the limits are {limits}"
        case "too-large":
            return "it has too many ops or values to be searched for a smaller group"
        case "failed":
            return f"in {side}, the search for smaller groups failed with {inside.error}"
