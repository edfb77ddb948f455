import numpy as np
import pytest


@pytest.fixture(params=["numpy", "torch", "torch in small blocks"], scope="module")
def xp(request):
    from tests.arithmetic.exact.oracle import LIBRARIES

    with np.errstate(all="ignore"):
        yield LIBRARIES[request.param]
