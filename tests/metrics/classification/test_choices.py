import pytest

import samescore as ss
from samescore.metrics import AccuracyNorm


@pytest.mark.parametrize(
    ("choices", "target", "problem"),
    [
        (["no", "surely"], 7, r"target\[0\] is 7, but the options are 0 to 1"),
        (["no", "surely", "never"], 1, r"choices\[0\] must hold up to 2 texts"),
        (["no", ""], 1, "none of them empty"),
    ],
)
def test_options_that_do_not_fit_their_likelihoods_are_refused(choices, target, problem):
    with pytest.raises(ss.InputError, match=problem):
        AccuracyNorm()([[-2.0, -3.0]], [target], inputs={"choices": [choices]})
