"""Error messages and suggested remedies for users familiar with glmmTMB."""

import pytest

import akaike as ak

COUNT_DATA = {"y": [0, 0, 1, 4, 0, 2], "g": list("aabbcc")}


@pytest.mark.parametrize(("name", "family"), [("zip", "poisson"), ("zinb", "negbin")])
def test_zero_inflated_family_name_suggests_zero_part(name, family):
    with pytest.raises(ak.InputError, match=f"family='{family}' with zero"):
        ak.fit("y ~ 1", COUNT_DATA, family=name)


def test_random_effects_in_part_are_rejected():
    with pytest.raises(ak.InputError, match="Only the mean takes random effects"):
        ak.fit("y ~ zero((1 | g))", COUNT_DATA, family="poisson")


@pytest.mark.parametrize(
    ("function", "option", "remedy"),
    [
        (ak.fit, "ziformula", r"zero\(terms\)"),
        (ak.select, "max_term", "Did you mean 'max_terms'"),
        (ak.compare, "REML", "maximum likelihood"),
        (ak.distributions, "xyz", "It takes values, candidates"),
    ],
)
def test_unknown_keyword_error_includes_remedy(function, option, remedy):
    with pytest.raises(ak.InputError, match=f"has no option '{option}'.*{remedy}"):
        function("y ~ x", {"y": [1, 2], "x": [2, 1]}, **{option: 1})


@pytest.mark.parametrize(
    ("family", "extra_values", "remedy"),
    [
        ("binomial", [], "their trials; otherwise family='beta' takes the"),
        ("binomial", [0], r"their trials; otherwise family='beta' with hurdle\(1\) takes the"),
        ("beta", [1], r"family='beta' with hurdle\(1\) takes 1 minus the"),
        ("beta", [0, 1], r"give family='binomial' their trials\)"),
        ("beta", [7], "family='gamma' takes it"),
    ],
)
def test_proportion_response_error_suggests_bounded_family(family, extra_values, remedy):
    with pytest.raises(ak.InputError, match=remedy):
        ak.fit("y ~ 1", {"y": [0.2, 0.5, 0.7, *extra_values]}, family=family)


@pytest.mark.parametrize(
    ("family", "part", "remedy"),
    [("tweedie", "hurdle", "poisson, beta, gamma"), ("gamma", "zero", "negbin1.*takes hurdle")],
)
def test_unsupported_part_error_lists_supporting_families(family, part, remedy):
    with pytest.raises(ak.InputError, match=remedy):
        ak.fit(f"y ~ {part}(1)", COUNT_DATA, family=family)


def test_measure_mismatch_error_describes_mixed_measure():
    with pytest.raises(ak.InputError, match="is a mixture of a probability at 0 and a density, so"):
        ak.compare(
            [ak.Model("y ~ 1", family=family) for family in ("poisson", "tweedie")], COUNT_DATA
        )


def test_missing_criterion_note_gives_cause_for_one_model_only():
    ranking = ak.distributions([1.0, 2, 3, 4, 5, 6, 7], ["t", "laplace", "normal"], also=["tic"])
    (note,) = (text for text in ranking.notes if "no tic" in text)
    assert note.endswith(". It is also missing for 1 other model.")
    assert ("laplace" in note) == ("kink" in note)
