"""Float64 forms of the ops that need more than wider operands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from repro_audit.frameworks.torch.shadow import convolution
from repro_audit.frameworks.torch.shadow.memory import WIDE
from repro_audit.frameworks.torch.shadow.op_metadata import Plan

Named = dict[str, Any]
_KEYS = torch._C.DispatchKey


def prepare(plan: Plan, wide: Named, result: Any) -> None:
    """Change the shadow's arguments where torch would otherwise choose its default dtype."""
    if wide.get("half_to_float"):
        wide["half_to_float"] = False
    if not (result.is_floating_point() or result.is_complex()) or plan.written:
        return
    if plan.takes_dtype and wide.get("dtype") is None:
        wide["dtype"] = WIDE.get(result.dtype)
    elif not any(isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) for x in wide.values()):
        for name in ("self", "other", "exponent"):
            if isinstance(wide.get(name), torch.Tensor):
                wide[name] = wide[name].double()


def _attend(wide: Named, query: Any, key: Any, value: Any, bias: Any = None) -> list[Any]:
    if wide.get("dropout_p"):
        raise NotImplementedError("the kernel draws a mask of its own")
    grouped = query.shape[-3] != key.shape[-3]
    options = {"is_causal": wide.get("is_causal", False), "scale": wide.get("scale"), "enable_gqa": grouped}
    return [torch.ops.aten._scaled_dot_product_attention_math(query, key, value, bias, **options)[0]]


def _attention(wide: Named) -> list[Any]:
    return _attend(wide, wide["query"], wide["key"], wide["value"], wide.get("attn_bias"))


def _attention_backward(wide: Named) -> list[Any]:
    operands, bias = [wide["query"], wide["key"], wide["value"]], wide.get("attn_bias")
    gradient = wide["grad_out" if "grad_out" in wide else "grad_out_"]
    if wide.get("grad_input_mask", [False])[-1]:
        return _gradients(functools.partial(_attend, wide), [*operands, bias], [gradient])
    return _gradients(functools.partial(_attend, wide, bias=bias), operands, [gradient])


def _lstm_layer(wide: Named, x: Any, w_ih: Any, w_hh: Any, b_ih: Any, b_hh: Any, h: Any, c: Any) -> list[Any]:
    """One layer in one direction, with time as the first axis."""
    from_input = x @ w_ih.T + (b_ih + b_hh if wide["has_biases"] else 0)
    outputs = []
    for step in from_input.flip(0) if wide["reverse"] else from_input:
        enter, forget, candidate, leave = (step + h @ w_hh.T).chunk(4, -1)
        c = forget.sigmoid() * c + enter.sigmoid() * candidate.tanh()
        h = leave.sigmoid() * c.tanh()
        outputs.append(h)
    return [torch.stack(outputs[::-1] if wide["reverse"] else outputs), h.clone(), c]


def _lstm(wide: Named) -> list[Any]:
    return _lstm_layer(wide, *list(wide.values())[:7])


def _lstm_backward(wide: Named) -> list[Any]:
    gradients = [wide["grad_output"], wide["grad_hy"], wide["grad_cy"]]
    found = _gradients(functools.partial(_lstm_layer, wide), list(wide.values())[:7], gradients)
    if not wide["has_biases"]:
        # The kernel returns gradients for the biases that the layer does not have.
        found[3:5] = [found[1].new_zeros(len(found[1])) for _ in range(2)]
    return found


def _gradients(forward: Callable[..., list[Any]], operands: Sequence[Any], gradients: Sequence[Any]) -> list[Any]:
    """A dispatch mode runs below autograd, which this turns back on."""
    excluded = torch._C._dispatch_tls_local_exclude_set()
    for key in (_KEYS.AutogradFunctionality, _KEYS.AutogradOther, _KEYS.AutogradNestedTensor, _KEYS.ADInplaceOrView):
        excluded = excluded.remove(key)
    with torch._C._ForceDispatchKeyGuard(torch._C._dispatch_tls_local_include_set(), excluded), torch.enable_grad():
        leaves = [operand.detach().requires_grad_() for operand in operands]
        pairs = [pair for pair in zip(forward(*leaves), gradients, strict=True) if pair[1] is not None]
        results, given = zip(*pairs, strict=True)
        return [x.detach().clone() for x in torch.autograd.grad(results, leaves, given, materialize_grads=True)]


_GPU_ATTENTION = [f"_scaled_dot_product_{kernel}_attention" for kernel in ("flash", "efficient", "cudnn")]
# From the shadows of an op's arguments, a formula gives those of its results.
_FORMULAS: dict[str, Callable[[Named], list[Any]]] = {
    **dict.fromkeys(_GPU_ATTENTION, _attention),
    **dict.fromkeys((f"{name}_backward" for name in _GPU_ATTENTION), _attention_backward),
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": _lstm_backward,
}
_CONVOLUTIONS = {"convolution": convolution.forward, "convolution_backward": convolution.backward}


def formula_for(plan: Plan, wide: Named) -> Callable[[Named], list[Any]] | None:
    """None if the op itself is to run on the shadows."""
    if plan.base in _CONVOLUTIONS and not plan.written and convolution.is_worthwhile(wide):
        return _CONVOLUTIONS[plan.base]
    return _FORMULAS.get(plan.base)
