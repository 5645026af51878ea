import pandas as pd
import pytest

SELECT = "select penguins.csv 'body_mass_g ~ sex'"
FIT = "fit penguins.csv 'year ~ sex' --family poisson"
COMPARE = "compare line.csv 'gamma: y ~ x' 'gaussian: y ~ x'"


@pytest.mark.parametrize(
    ("command", "flag", "enabling_flag"),
    [
        (f"{SELECT} --cv 2 --criterion loo", "--groups island", "--also cv"),
        (f"{SELECT} --cv 2", "--time year", "--validate"),
        (SELECT, "--repeats 2", "--criterion cv"),
        (SELECT, "--cv 3", "--validate"),
        (f"{SELECT} --validate 2", "--cv 3", None),
        (f"{SELECT} --validate bootstrap=3", "--cv 3", "--also cv"),
        (SELECT, "--bootstrap 3", "--validate bootstrap"),
        (f"{SELECT} --validate bootstrap=3", "--bootstrap 4", None),
        (SELECT, "--level 0.9", "--average"),
        ("dist line.csv y --candidates normal", "--level 0.9", "--quantile"),
        (f"{SELECT} --format csv", "--rows 1", None),
        (f"{SELECT} --n-jobs 1", "--scheduler mock", None),
        (SELECT, "--sheet 1", None),
        ("fit line.xlsx 'y ~ x'", "--sep ';'", None),
        ("fit line.parquet 'y ~ x'", "--encoding cp932", None),
        (FIT, "--chat 2", "--also qaic"),
        (FIT, "--seed 2", "--also cv"),
        (FIT, "--cv 2", "--also cv"),
        (COMPARE, "--family poisson", None),
        (COMPARE, "--link sqrt", None),
    ],
)
def test_ineffective_flag_is_rejected(run_cli, command, flag, enabling_flag):
    pd.read_csv("line.csv").to_excel("line.xlsx", index=False)
    pd.read_csv("line.csv").to_parquet("line.parquet")
    status, out, err = run_cli(f"{command} {flag}")
    assert (status, out) == (2, "")
    assert f"{flag.split()[0]} has no effect" in err
    if enabling_flag:
        assert enabling_flag in err
        assert (
            run_cli(
                f"{command} {flag} {enabling_flag}{' 0.5' * (enabling_flag == '--quantile')}"
            ).status
            == 0
        )


def test_bootstrap_resamples_groups(run_cli):
    assert "whole groups" in run_cli(f"{SELECT} --groups island --validate bootstrap=3").out
