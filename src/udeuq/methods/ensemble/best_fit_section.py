"""The particle filter's verdict on an ensemble, in the report."""

from collections.abc import Iterator

import xarray as xr

from udeuq.report.section import Cell, Concern, ReportTable
from udeuq.report.style import number

MISLED = "Gaussian filter misleads"
TITLES = {"member": "Best member", "gaussian_mode": "Gaussian mode", "exact_mode": "Exact mode"}


def why_misled(best: xr.Dataset) -> str:
    """Return why the members say little of the model as stated; empty if nothing shows that."""
    if not best:
        return ""
    if best.attrs["trouble"]:
        return f"The particle filter cannot confirm the best fit. {best.attrs['trouble']}"
    if "exact_mode" not in best["fit"]:
        return ""
    pair = best.sel(fit=["gaussian_mode", "exact_mode"])
    before, after = (pair["log_likelihood"] + pair["log_prior"]).values
    # A typical draw from the posterior is half a nat below its mode for each free value.
    if after - before > best.sizes["free_index"] / 2 + 1 + 2 * float(pair["error"].fillna(0).sum()):
        return (
            "The members fit the Gaussian filter, whose mode is far from the exact one: by the "
            f"particle filter, its log posterior is {number(after - before, 3)} lower."
        )
    return ""


def best_fit_concerns(method: str, best: xr.Dataset) -> Iterator[Concern]:
    """Yield a warning if the particle filter contradicts the ensemble."""
    if reason := why_misled(best):
        remedy = "Take no interval from the ensemble. `hmc` weighs its draws by the exact filter."
        yield Concern(method, MISLED, reason, remedy)


def best_fit_table(best: xr.Dataset) -> ReportTable:
    """Return the exact log-likelihood and the parameters of each fit."""
    scores = {"Log-likelihood": "log_likelihood", "Its standard error": "error"}
    if not (ignores_priors := best.attrs.get("ignores_priors")):
        scores["Log prior"] = "log_prior"
    rows: list[list[Cell]] = [
        [title, *(f"{x:.2f}" for x in best[key].values)] for title, key in scores.items()
    ]
    for name, values in zip(best["parameter"].values, best["value"].values, strict=True):
        rows.append([str(name), *(number(x, 4) for x in values)])
    note = (
        "The ensemble and its waterfall use the Gaussian filter. These log-likelihoods are from "
        "fresh runs of the particle filter."
    )
    if "exact_mode" in best["fit"] and not ignores_priors:
        note += " The modes are the posterior's; the scheme multistart maximises the likelihood."
    if not best.attrs["converged"]:
        note += " The search for the exact mode stopped before it had settled."
    columns = ["", *(TITLES[x] for x in best["fit"].values)]
    return ReportTable("Best fit", columns, [False, *[True] * best.sizes["fit"]], rows, note)
