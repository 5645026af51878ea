"""`honest_averaged`, compared with `predict` on a ranking fitted to each training set."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import akaike as ak
from akaike.criteria.bootstrap import draw_resample
from akaike.validation import averaged


def make_data(seed, row_count=90):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    data["site"], data["fold"] = np.arange(row_count) % 15, np.arange(row_count) % 3
    latent = 0.4 * data["a"] + 0.2 * data["b"] + rng.normal(size=row_count)
    data["y"], data["event"] = np.exp(latent / 2), (latent > 0).astype(int)
    data["grade"] = pd.cut(latent, [-9, -0.5, 0.5, 9], labels=list("lmh"))
    data["score"] = latent + rng.normal(size=15)[data["site"]]
    return data.assign(status=(rng.random(row_count) < 0.8).astype(int))


DATA, EXTERNAL_DATA = make_data(0), make_data(1, 60)
RANKING_FACTORIES = {
    "linear": lambda d: ak.select("y ~ a + b + c", d),
    "log": lambda d: ak.select("log(y) ~ a + b + c", d),
    "logistic": lambda d: ak.select("event ~ a + b + c", d),
    "within": lambda d: ak.select("y ~ a + b + c", d, within=2),
    "top": lambda d: ak.select("y ~ a + b + c", d, top=2),
    "families": lambda d: ak.select("y ~ a + b", d, family=["gamma", "lognormal"]),
    "compare": lambda d: ak.compare(["y ~ a", "y ~ b", "y ~ a + c"], d),
    "confidence_set": lambda d: ak.select("y ~ a + b + c", d).confidence_set(0.7),
    "stack": lambda d: ak.select("y ~ a + b + c", d).stack(),
    "mixed": lambda d: ak.select("score ~ a + b + (1 | site)", d),
}
RESPONSES = {"logistic": "event", "mixed": "score"}


def split_folds():
    return [(DATA.drop(test.index), test) for _, test in DATA.groupby("fold")]


def compute_mse(ranking, data, response="y"):
    return ((data[response] - ranking.predict(data)["mean"]) ** 2).mean()


@pytest.mark.slow(cases=4)
@pytest.mark.parametrize("case_name", RANKING_FACTORIES)
def test_fold_and_external_mse_match_predict(case_name):
    build_ranking, response = RANKING_FACTORIES[case_name], RESPONSES.get(case_name, "y")
    expected = np.mean(
        [compute_mse(build_ranking(train), test, response) for train, test in split_folds()]
    )
    ranking = build_ranking(DATA)
    table = ranking.validate(cv="fold").table
    assert table.loc["mse", "honest_averaged"] == pytest.approx(expected, rel=1e-5)
    table = ranking.validate(data=EXTERNAL_DATA).table
    expected = compute_mse(ranking, EXTERNAL_DATA, response)
    assert table.loc["mse", "honest_averaged"] == pytest.approx(expected, rel=1e-5)


def test_bootstrap_corrects_optimism_of_model_average():
    ranking, optimism = RANKING_FACTORIES["linear"](DATA), []
    for replicate in range(6):
        counts = draw_resample(ranking.best._fit.sample, 0, replicate).astype(int)
        resample = DATA.loc[DATA.index.repeat(counts)]
        refitted = RANKING_FACTORIES["linear"](resample)
        optimism.append(compute_mse(refitted, DATA) - compute_mse(refitted, resample))
    actual = ranking.validate(bootstrap=6).table.loc["mse", "honest_averaged"]
    assert actual == pytest.approx(compute_mse(ranking, DATA) + np.mean(optimism))


def test_averaged_distribution_deviance_matches_mixture():
    families, mixture_log_densities = ["gamma", "lognormal"], []
    for train, test in split_folds():
        ranking = ak.distributions(train["y"], families)
        log_densities = [fit.distribution.logpdf(test["y"]) for fit in ranking]
        weights = ranking.table["weight"].to_numpy()[:, None]
        mixture_log_densities += list(special.logsumexp(log_densities, b=weights, axis=0))
    table = ak.distributions("y", families, data=DATA).validate(cv="fold").table
    assert table.loc["deviance", "honest_averaged"] == pytest.approx(
        -2 * np.mean(mixture_log_densities)
    )


def test_averaged_mixed_model_deviance_uses_joint_group_densities():
    ranking = RANKING_FACTORIES["mixed"](DATA)
    external_data = EXTERNAL_DATA.assign(site=EXTERNAL_DATA["site"] + 100)
    weights, total_loglik = ranking.table["weight"].to_numpy(), 0.0
    for _, group in external_data.groupby("site"):
        log_densities = []
        for fit in ranking:
            covariance = fit.variances["sd"].iloc[0] ** 2 + fit.dispersion * np.eye(len(group))
            mean = fit.predict(group)["mean"]
            log_densities.append(stats.multivariate_normal(mean, covariance).logpdf(group["score"]))
        total_loglik += special.logsumexp(log_densities, b=weights)
    actual = ranking.validate(data=external_data).table.loc["deviance", "honest_averaged"]
    assert actual == pytest.approx(-2 * total_loglik / len(external_data), rel=1e-5)


def test_ordinal_and_survival_models_average_probabilities():
    ranking = ak.select("grade ~ a + b", DATA, family="ordinal")
    probabilities = ranking.predict(EXTERNAL_DATA)["mean"].to_numpy().reshape(-1, 3)
    expected = ((pd.get_dummies(EXTERNAL_DATA["grade"]) - probabilities) ** 2).sum(axis=1).mean()
    table = ranking.validate(data=EXTERNAL_DATA).table
    assert table.loc["mse", "honest_averaged"] == pytest.approx(expected, rel=1e-5)
    ranking = ak.select("Surv(y, status) ~ a + b", DATA, horizon=1)
    external_data = EXTERNAL_DATA.assign(status=1)
    expected = (
        ((external_data["y"] > 1) - ranking.predict(external_data, time=1)["estimate"]) ** 2
    ).mean()
    table = ranking.validate(data=external_data).table
    assert table.loc["mse", "honest_averaged"] == pytest.approx(expected, rel=1e-5)


def test_loss_criterion_has_no_averaged_metrics():
    validation = ak.select("y ~ a + b", DATA, criterion="loo_mse").validate()
    assert validation.table["honest_averaged"].isna().all()
    assert "honest_averaged" not in repr(validation)
    assert "honest_averaged" in repr(RANKING_FACTORIES["linear"](DATA).validate())


def test_external_data_missing_predictor_of_average_scores_only_best_model():
    ranking = ak.compare(["y ~ a", "y ~ c"], DATA)
    validation = ranking.validate(data=EXTERNAL_DATA.drop(columns="c"))
    assert validation.table["honest"].notna().all()
    assert validation.table["honest_averaged"].isna().all()
    assert "no column 'c'" in " ".join(validation.notes)


def test_note_reports_truncated_average(monkeypatch):
    monkeypatch.setattr(averaged, "_BUDGET_SECONDS", 0.0)
    ranking = ak.select("y ~ a + b + c + fold + site + status", DATA)
    assert "best 16 models" in " ".join(ranking.validate(cv=3).notes)
    assert "first 20 resamples" in " ".join(ranking.validate(bootstrap=22).notes)


def test_averaged_clustered_deviance_uses_joint_cluster_densities():
    ranking = ak.select("event ~ a + b + c + cluster(site)", DATA)
    is_event, sites = EXTERNAL_DATA["event"].to_numpy(), EXTERNAL_DATA["site"].to_numpy()
    log_densities = [
        np.bincount(
            sites, stats.bernoulli.logpmf(is_event, ranking[i].predict(EXTERNAL_DATA)["mean"])
        )
        for i in range(len(ranking.table))
    ]
    weights = ranking.table["weight"].to_numpy()[:, None]
    expected = -2 * special.logsumexp(log_densities, axis=0, b=weights).sum() / len(EXTERNAL_DATA)
    table = ranking.validate(data=EXTERNAL_DATA.assign(site=sites + 100)).table
    assert table.loc["deviance", "honest_averaged"] == pytest.approx(expected)
