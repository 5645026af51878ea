"""A script that calls each kind of kernel once, and so compiles it."""

from cases import select_with_method
from conformance.catalogue import Case

for case in [
    Case("gaussian", "identity"),
    Case("binomial", "logit"),
    Case("negbin", "log", "zero"),
    Case("multinomial", "logit"),
    Case("weibull", "log", kind="censored"),
    Case("cox", "log", kind="strata"),
    Case("poisson", "log", kind="mixed"),
    Case("gaussian", "identity", kind="laplace"),
]:
    for method, n in (("tree", 61), ("list", 37)):
        options = {"top": 3, "also": ["tic", "loo"], **case.options}
        formula = case.build_formula("a + b + g")
        select_with_method(method, formula, case.make_data(n), **options).average()
