"""The gradient of `sum(forward(x) * upstream)` with respect to x, by each framework's own differentiation."""

from collections.abc import Callable
from typing import Any


def torch_gradient(torch: Any, forward: Callable[[Any], Any], x: Any, upstream: Any) -> Any:
    # Passing `upstream` to autograd instead would import SymPy, which takes longer than all of torch's ops here.
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        return torch.autograd.grad((forward(x) * upstream).sum(), x)[0]


def tensorflow_gradient(tf: Any, forward: Callable[[Any], Any], x: Any, upstream: Any) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = forward(x)
    return tape.gradient(y, x, tf.cast(upstream, y.dtype))
