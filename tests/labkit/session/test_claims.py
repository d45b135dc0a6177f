import numpy as np
import pytest
import torch

import labkit
from labkit.session.figures import Claim
from labkit_teach.course.measurements import claim_of


@pytest.mark.parametrize("holds", [True, np.float64(2) > 1, torch.tensor(2.0) > 1])
def test_a_true_claim_is_shown(holds, capsys):
    labkit.start().claim("Two beats one", holds)
    assert "✓ Holds in this run: Two beats one" in capsys.readouterr().out


def test_a_false_claim_only_tells_the_student(capsys):
    labkit.start().claim("One beats two", 1 > 2)
    assert "✗ Does not hold in this run: One beats two" in capsys.readouterr().out


@pytest.mark.parametrize(
    "holds", [0.3, [False], (x for x in [False]), torch.tensor([True, False]), "no", None]
)
def test_what_would_always_pass_is_refused(holds):
    with pytest.raises(TypeError, match="one comparison"):
        labkit.start().claim("Anything", holds)


def test_its_words_stay_text_and_it_is_read_back():
    claim = Claim("<b>a</b> > b", False, ["starter data"], False)
    shown = claim._repr_mimebundle_()
    assert "<b>" not in shown["text/html"] and "[starter data]" in shown["text/html"]
    assert claim_of({"data": shown}) == claim
