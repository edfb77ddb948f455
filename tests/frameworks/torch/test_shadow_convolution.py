"""The shadows' own float64 convolution, against torch's."""

import pytest

torch = pytest.importorskip("torch")

from repro_audit.frameworks.torch.shadow import convolution  # noqa: E402


@pytest.mark.parametrize(
    ("image", "kernel", "stride", "padding", "dilation", "groups"),
    [
        ((40, 37), (3, 3), [1, 1], [1, 1], [1, 1], 1),
        ((19, 12), (4, 2), [2, 3], [0, 2], [2, 1], 1),
        ((9, 9), (1, 1), [2], [0], [1], 1),
        ((1500,), (5,), [1], [3], [2], 1),
        ((5, 6, 7), (2, 3, 1), [1, 2, 1], [1, 0, 1], [1, 1, 1], 1),
        ((11, 10), (3, 5), [2, 1], [1, 2], [1, 2], 4),
    ],
)
@pytest.mark.parametrize("wanted", [[True, True, True], [False, True, False], [True, False, False]])
@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.medium
def test_it_is_torchs_convolution(image, kernel, stride, padding, dilation, groups, wanted, channels_last):
    torch.manual_seed(0)
    filters = 4 if groups > 1 else 5
    x, weight, bias = (
        torch.randn(shape).double() for shape in ((3, 4, *image), (filters, 4 // groups, *kernel), filters)
    )
    x = x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x
    options = {"stride": stride, "padding": padding, "dilation": dilation, "transposed": False}
    options |= {"output_padding": [0], "groups": groups, "input": x, "weight": weight}
    expected = torch.ops.aten.convolution(bias=bias, **options)
    torch.testing.assert_close(convolution.forward(options | {"bias": bias}), [expected], rtol=0, atol=1e-13)

    options |= {"grad_output": torch.randn_like(expected), "bias_sizes": [filters], "output_mask": wanted}
    gradients = torch.ops.aten.convolution_backward(**options)
    expected = [gradient for gradient, is_wanted in zip(gradients, wanted, strict=True) if is_wanted]
    torch.testing.assert_close(convolution.backward(options), expected, rtol=0, atol=1e-11)
