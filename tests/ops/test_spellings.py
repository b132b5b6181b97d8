import re

import pytest

import dsl
from dsl._core.spellings import _SPELLINGS


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("cumsum", "dsl.cumulative_sum"),
        ("float32", "dsl.f32"),
        ("pinv", "dsl.linalg.pinv"),
        ("sofmax", "did you mean `dsl.softmax`"),
    ],
)
def test_a_name_that_dsl_lacks_leads_to_ours(name, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)):
        getattr(dsl, name)


@pytest.mark.parametrize(("name", "advice"), [("at", "x.set(index, value)"), ("softmax", "`dsl.softmax(x, ...)`")])
def test_a_method_that_tensors_lack_leads_to_ours(name, advice):
    with pytest.raises(AttributeError, match=re.escape(advice)):
        getattr(dsl.ones(2), name)


def test_all_advice_names_what_exists():
    advice = " ".join(_SPELLINGS.values())

    assert [name for name in re.findall(r"\bdsl\.(\w+)", advice) if not hasattr(dsl, name)] == []
    assert [name for name in re.findall(r"\bx\.(\w+)", advice) if not hasattr(dsl.ones((1, 1)), name)] == []


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda x: x.sum(dim=1), "axis"),
        (lambda x: x.mean(1, keepdim=True), "keepdims"),
        (lambda x: dsl.softmax(x, dim=1), "axis"),
        (lambda x: dsl.sum(x.astype(dsl.f64), dim=1), "axis"),
        (lambda x: dsl.permute_dims(x, dims=(1, 0)), "axes"),
    ],
)
def test_an_unknown_keyword_is_given_our_spelling(call, ours):
    with pytest.raises(TypeError, match=f"unexpected keyword argument '\\w+'; write `{ours}=`$"):
        call(dsl.ones((2, 3)))


def test_no_keyword_is_suggested_that_the_operator_lacks():
    with pytest.raises(TypeError, match=r"unexpected keyword argument 'dim'$"):
        dsl.exp(dsl.ones(2), dim=0)
