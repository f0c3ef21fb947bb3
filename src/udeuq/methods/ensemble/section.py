"""The ensemble in the report."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import xarray as xr

from udeuq.methods.ensemble.best_fit_section import best_fit_concerns, best_fit_table, why_misled
from udeuq.methods.ensemble.record import Starts
from udeuq.methods.ensemble.settings import FEWEST_MEMBERS, FEWEST_REPEATS, SAME_OPTIMUM
from udeuq.report.presenter import Check, Place, Presenter
from udeuq.report.section import Concern, Figure, ReportTable
from udeuq.report.style import BLUE, count, listing, number
from udeuq.results.quantities import Groups
from udeuq.results.summary import Summary

FAILED_SHARE = 0.2

# For each status of a failed start: what it means, and what to try.
CAUSES = {
    "too_many_steps": (
        "the solver ran out of steps",
        "Raise solver.max_steps, or bound the rates that make the equations stiff.",
    ),
    "solution_diverged": (
        "the solution diverged",
        "Narrow each parameter's start. Give each network bounds, and a shift that starts it at "
        "a safe value between them.",
    ),
    "likelihood_not_finite": (
        "the likelihood was not finite",
        "Check that scales stay positive and that each distribution can produce its data.",
    ),
    "no_steady_state": (
        "no steady state was reached",
        "Check that the equations settle under the values in `equilibrate`.",
    ),
    "chattering": (
        "an event or a `where` on a state switched without end",
        "Make the event move the state clear of its condition, or smooth the `where` with sigmoid.",
    ),
    "gradient_not_finite": (
        "the gradient was not finite",
        "Look for a sqrt, log or power of a quantity that reaches zero.",
    ),
}


class EnsemblePresenter(Presenter):
    colour = BLUE
    noun = "member"
    posterior = False
    precedence = 3
    if_collapsed = (
        "Use ensemble.scheme randomised, or raise ensemble.validation so that each start fits a "
        "different part of the data."
    )
    if_disagreeing = (
        "An ensemble only approximates the posterior, and no threshold mends that. Believe chains "
        "that have converged; `hmc` gives them."
    )
    checks = (
        Check(
            "members",
            ("Too few members", "No intervals", "Best fit not confirmed"),
            f"At least {FEWEST_MEMBERS} members were kept.",
        ),
        Check("starts", ("Many failed starts",), f"At most {FAILED_SHARE:.0%} of starts failed."),
    )

    def read(self, groups: Groups) -> Starts:
        group = groups["starts"]
        return Starts(
            nll=group["nll"].to_numpy(),
            kept=group["kept"].to_numpy().astype(bool),
            failures={key: n for key, n in _flag_counts(group["status"]).items() if key != "ok"},
            terminations=_flag_counts(group["termination"]),
            rule=str(group.attrs["threshold"]),
            significance=float(group.attrs["significance"]),
            cutoff=float(group.attrs["cutoff"]),
            gradients=float(group["gradients"].sum()),
            recipe=str(group.attrs.get("recipe", "")),
            added=int(group.attrs.get("added", 0)),
            levels=groups.get("levels", xr.Dataset()).compute(),
            best=groups.get("best_members", xr.Dataset()).compute(),
            check=groups.get("check", xr.Dataset()).compute(),
            best_fit=groups.get("best_fit", xr.Dataset()).compute(),
            repeats=int(group.attrs.get("repeats", 0)),
        )

    def is_usable(self, fit: Summary) -> bool:
        return not why_misled(fit.record.best_fit)

    def size(self, fit: Summary) -> str:
        return f"{fit.record.kept.sum():,} of {count(fit.record.nll.size, 'start')} kept"

    def gradients(self, fit: Summary) -> float:
        return fit.record.gradients

    def concerns(self, fit: Summary) -> list[Concern]:
        checks = (_one_optimum if fit.record.repeats else _few_members, _failed_starts, _parted)
        own = [concern for check in checks for concern in check(fit, fit.record)]
        return [*own, *best_fit_concerns(fit.method, fit.record.best_fit)]

    def tables(self, fit: Summary) -> list[ReportTable]:
        starts: Starts = fit.record
        kept, size = int(starts.kept.sum()), starts.nll.size
        failed = {f"Failed: {_cause(status)[0]}": n for status, n in starts.failures.items()}
        outweighed = int(np.sum(np.isfinite(starts.nll) & (starts.nll <= starts.cutoff))) - kept
        outcomes = {"Kept": kept, "Above the threshold": size - kept - outweighed - starts.failed}
        if outweighed:
            outcomes["Cut for too little posterior mass"] = outweighed
        rows = [
            {"Outcome": outcome, "Starts": f"{n:,}", "Share": f"{n / size:.1%}"}
            for outcome, n in (outcomes | (failed or {"Failed": 0})).items()
        ]
        rule = starts.rule
        if not rule.isalpha():
            rule += " nats"
        elif np.isfinite(starts.cutoff):
            rule += f", at significance {number(starts.significance)}"
        ends = ", ".join(f"{x.replace('_', ' ')} {n:,}" for x, n in starts.terminations.items())
        note = f"Threshold: {rule}. How the optimiser ended: {ends}."
        if starts.recipe:
            note = f"Recipe: {starts.recipe}. {note}"
        if starts.repeats:
            note += f" Within {SAME_OPTIMUM} nats of the best fit: {starts.repeats:,}."
            note += f" To confirm it, {starts.added:,} starts were added." * bool(starts.added)
        elif starts.added:
            note += (
                f" The first {size - starts.added:,} starts kept fewer than {FEWEST_MEMBERS} "
                f"members, so {starts.added:,} were added."
            )
        if starts.check and not (starts.check["parting"] > 1).any():
            note += " Short exact chains from the members stayed with them."
        judged = [best_fit_table(starts.best_fit)] if starts.best_fit else []
        return [ReportTable.keyed("Starts", rows, text=1, note=note), *judged]

    def figures(self, fit: Summary, place: Place) -> Iterable[Figure]:
        from udeuq.methods.ensemble.level_figure import draw_levels
        from udeuq.methods.ensemble.waterfall import draw_starts

        draw = {"first": draw_starts, "bands": draw_levels}.get(place)
        return draw(fit, fit.record) if draw else ()


def _flag_counts(variable: xr.DataArray) -> dict[str, int]:
    codes = variable.to_numpy()
    flags = zip(
        variable.attrs["flag_meanings"].split(),
        np.atleast_1d(variable.attrs["flag_values"]),
        strict=True,
    )
    return {meaning: count for meaning, code in flags if (count := int((codes == code).sum()))}


def _cause(status: str) -> tuple[str, str]:
    return CAUSES.get(status, (status.replace("_", " "), "See the problem's logs."))


def _few_members(fit: Summary, starts: Starts) -> Iterator[Concern]:
    if (kept := int(starts.kept.sum())) >= FEWEST_MEMBERS:
        return
    excluded = starts.nll.size - starts.failed > kept
    yield Concern(
        fit.method,
        "Too few members",
        f"Only {kept} of {count(starts.nll.size, 'start')} {'was' if kept == 1 else 'were'} "
        f"kept. With fewer than {FEWEST_MEMBERS} members, bands and intervals are too narrow and "
        "change from seed to seed.",
        "Raise ensemble.starts" + (", or choose a wider ensemble.threshold." if excluded else "."),
    )


def _one_optimum(fit: Summary, starts: Starts) -> Iterator[Concern]:
    if starts.repeats < FEWEST_REPEATS:
        yield Concern(
            fit.method,
            "Best fit not confirmed",
            f"Only {starts.repeats} of {count(starts.nll.size, 'start')} reached the best fit, so "
            "a better one may have been missed.",
            "Raise ensemble.starts, or the optimiser's steps.",
        )
    yield Concern(
        fit.method,
        "No intervals",
        "All starts maximise the same likelihood. So the best fit is an estimate, but the members' "
        "spread is no measure of its uncertainty.",
        "Take intervals from `hmc` or from profiles.",
    )


def _failed_starts(fit: Summary, starts: Starts) -> Iterator[Concern]:
    if starts.failed <= FAILED_SHARE * starts.nll.size:
        return
    status, times = Counter(starts.failures).most_common(1)[0]
    meaning, remedy = _cause(status)
    yield Concern(
        fit.method,
        "Many failed starts",
        f"{starts.failed:,} of {count(starts.nll.size, 'start')} failed, {times:,} of them because "
        f"{meaning}. The ensemble may lack whole regions of good fits.",
        remedy,
    )


def _parted(fit: Summary, starts: Starts) -> Iterator[Concern]:
    if not starts.check:
        return
    shifts = []
    for i in np.argsort(-starts.check["parting"].values):
        if (row := starts.check.isel(quantity=i))["parting"] > 1:
            when = "" if row["time"].isnull() else f" at t = {number(float(row['time']), 3)}"
            ours, theirs = (
                "{1} [{0}, {2}]".format(*(number(x, 3) for x in row[key].values))
                for key in ("members", "chains")
            )
            shifts.append(f"{row['quantity'].item()}{when} from {ours} to {theirs}")
    if shifts:
        yield Concern(
            fit.method,
            "Ensemble parts from the posterior",
            f"Short exact chains that start at the members move {listing(shifts, 3)}; these are "
            "medians and 95% intervals. So the members are no sample of the posterior.",
            "Take the intervals from `hmc`: add it to methods. Neither more starts nor another "
            "threshold will help.",
        )


PRESENTER = EnsemblePresenter()
