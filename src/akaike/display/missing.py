"""Descriptions of missing values and imputation for display."""

from collections.abc import Iterator

from akaike.core.fit import FittedModel
from akaike.core.sample import SampleSummary
from akaike.runtime.errors import format_count, format_list


def describe_missing_values(sample: SampleSummary) -> str:
    """Return a phrase on dropped rows and imputed values, for a heading."""
    parts = [f"{sample.dropped_count:,} dropped for missing values"] * bool(sample.dropped_count)
    if (imputed := sample.imputed_datasets) is not None and imputed.imputed_counts:
        values = format_count(sum(imputed.imputed_counts.values()), "value")
        parts.append(f"{values} imputed {len(imputed):,} times")
    elif imputed is not None:
        parts.append(f"{len(imputed):,} completed tables")
    return "; ".join(parts)


def build_missing_document(fit: FittedModel) -> dict[str, object]:
    """Return the JSON entry with imputed counts and each fraction of missing information."""
    if (imputed := fit.sample.imputed_datasets) is None:
        return {}
    document: dict[str, object] = {"imputations": len(imputed), "filled": imputed.imputed_counts}
    if fit.is_usable and fit.design_names is not None:
        document["fmi"] = fit.get_coefficients()["fmi"].to_dict()
    return {"missing": document}


def describe_imputation(sample: SampleSummary, seed: int) -> Iterator[str]:
    if (imputed := sample.imputed_datasets) is None:
        return
    if imputed.imputed_counts:
        columns = format_list(imputed.imputed_counts, len(imputed.imputed_counts))
        yield (
            f"Missing values of {columns} were taken to be missing "
            f"at random, and imputed {len(imputed):,} times by chained equations that are "
            f"compatible with the largest model (SMC-FCS; seed {seed})."
        )
    yield (
        f"Each model was fitted to the {len(imputed):,} completed tables stacked, and its penalty "
        "counted the missing information. Estimates were pooled by Rubin's rules."
    )
