"""From `delayed`, `reported` and `weekday` as they are parsed to what the engines evaluate.

That takes the priors, the conditions and the rows' times, so it comes last in building a model.
"""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial

import numpy as np

from udeuq.errors import InputError
from udeuq.model.conditions import Condition
from udeuq.model.facts import NAMES
from udeuq.model.families import FAMILIES
from udeuq.model.graph import TIME, Node, apply, evaluate_numpy, node, ordered, rewrite
from udeuq.model.parameters import Parameter
from udeuq.model.parser import REPORTING, TABLE
from udeuq.model.reporting.delay import FORMS, Delay
from udeuq.model.reporting.share import counts_beside, reported_share, windows
from udeuq.model.reporting.sizing import is_learned, prior_draws, size_delay, size_table
from udeuq.model.reporting.weekday import USUAL_SD, Week
from udeuq.model.scope import Scope
from udeuq.model.symbolic import Model, Observable

# The labels of facts. Those with {} are of one observable's rows.
WEEK_START, SPACING = "days from Monday to t = 0", "spacing of {}"
WEEKDAYS, WHOLE_DAYS = "weekdays of {}", "whole days of {}"
# From the last fitted row: the times to the table's vintage, and to its last row, held out or not.
TO_VINTAGE, TO_NEWEST = "time to the vintage", "time to the newest row"


def calendar_facts(
    model: Model, origin: object, times: Mapping[str, np.ndarray], vintage: Sequence[float]
) -> dict[str, float]:
    """Return what those words need to know of each observable's `times`, if any is used.

    `vintage` has the times of the table's vintage and of its last row, or is empty.
    """
    facts: dict[str, float] = {}
    for name, words in model.reporting.items():
        if "reported" in words and vintage:
            last = max(float(x.max()) for x in times.values())
            facts |= {TO_VINTAGE: vintage[0] - last, TO_NEWEST: vintage[1] - last}
        distinct = np.unique(times[name])
        if words & {"delayed", "reported"}:
            gaps = np.sort(np.diff(distinct))
            usual = gaps[(len(gaps) - 1) // 2] if gaps.size else 1.0
            facts[SPACING.format(name)] = float(f"{usual:.12g}")
        if "weekday" in words:
            if isinstance(origin, datetime):
                midnight = datetime(origin.year, origin.month, origin.day)
                facts[WEEK_START] = origin.weekday() + (origin - midnight) / timedelta(days=1)
            days = np.floor(distinct + facts.get(WEEK_START, 0) + 1e-6)
            facts[WHOLE_DAYS.format(name)] = float(np.allclose(distinct, distinct.round(), 0, 1e-6))
            if np.ptp(days) >= 7:
                facts[WEEKDAYS.format(name)] = float(len(np.unique(days % 7)))
    return facts


class Reporting:
    """The observables with those words resolved, and the parameters and expressions they add."""

    def __init__(
        self,
        scope: Scope,
        observables: Mapping[str, Observable],
        parameters: Mapping[str, Parameter],
        conditions: Mapping[str, Condition],
        facts: Mapping[str, float],
    ) -> None:
        self.scope, self.priors, self.conditions, self.facts = scope, parameters, conditions, facts
        self.weeks: dict[str, Week] = {}
        self.observables, self.words = dict(observables), dict[str, frozenset[str]]()
        for name, x in observables.items():
            if words := frozenset(each.op for each in ordered(x.args)).intersection(REPORTING):
                # `reported` reads the delays beside it, so those come first.
                args = rewrite(x.args, partial(self._resolve, name, ("delayed", "weekday"), ()))
                args = rewrite(args, partial(self._resolve, name, ("reported",), args))
                self.observables[name], self.words[name] = x._replace(args=tuple(args)), words
        weeks = self.weeks.values()
        self.parameters = {k: x for week in weeks for k, x in week.parameters.items()}
        self.expressions = {k: x for week in weeks for k, x in week.expressions.items()}

    def _resolve(
        self, name: str, words: Sequence[str], roots: Sequence[Node], old: Node, new: Node
    ) -> Node:
        if new.op not in words:
            return new
        keys = ("observables", name)
        # The parser puts the optional argument last, and inf for none.
        option = self.scope.value(new.args[-1], keys)
        with self.scope.document.at(keys):
            if option <= 0:
                what = "sd of the weekdays' prior" if new.op == "weekday" else "longest delay"
                what = "step of the table" if new.op != "weekday" and new.label == TABLE else what
                raise InputError(f"the {what} is {option:g}. Make it positive.")
            if new.op == "weekday":
                return self._weekday(name, new.label, option if option < math.inf else USUAL_SD)
            if new.op == "delayed":
                return self._delayed(name, new, option)
            return self._reported(name, new, option, counts_beside(old, roots))

    def _weekday(self, observable: str, name: str, sd: float) -> Node:
        scope, dated = self.scope, WEEK_START in self.facts
        if name not in self.weeks:
            self.weeks[name] = Week(name, sd, dated, scope.names, set(scope.constants))
        week = self.weeks[name]
        if week.sd != sd:
            raise InputError(f"weekday({name}) has two priors. Give it the same sd everywhere.")
        seen = self.facts.get(WEEKDAYS.format(observable), 7) if week.parameters else 7
        if seen == 1:
            raise InputError(
                "all its rows fall on one day of the week, so they cannot tell the factors apart. "
                f"Remove weekday({name}), or give daily rows."
            )
        if seen < 7:
            scope.notes.append(
                f"{observable} has rows on only {seen:g} days of the week. The other factors of "
                f"weekday({name}) follow their prior, and widen the level of what it multiplies."
            )
        start = scope.fact(WEEK_START, self.facts.get(WEEK_START, 0.0))
        return week.at(start, bool(self.facts.get(WHOLE_DAYS.format(observable), True)))

    def _delayed(self, observable: str, parsed: Node, longest: float) -> Node:
        unit = min([self._spacing(observable), *self._fixed(windows(parsed.args[:1]))])
        delay = self._delay(observable, parsed, unit, longest)
        return node("delayed", parsed.args[:-1], delay)

    def _reported(self, observable: str, parsed: Node, longest: float, counts: list[Node]) -> Node:
        period = [*self._fixed(windows(counts)[:1]), self._spacing(observable)][0]
        delay = self._delay(observable, parsed, period, longest)
        vintage, newest = (
            NAMES["t_last"] + self.scope.fact(x, self.facts.get(x, 0.0))
            for x in (TO_VINTAGE, TO_NEWEST)
        )
        share = reported_share(delay, parsed.args[:-1], vintage - TIME, period, counts)
        return apply("where", apply("lt", newest + delay.step * 1e-4, TIME), 1, share)

    def _delay(self, observable: str, parsed: Node, unit: float, longest: float) -> Delay:
        scope, binned = self.scope, parsed.op == "reported"
        family, args = parsed.label, parsed.args[not binned : -1]
        if family not in (*FORMS, TABLE):
            raise InputError(
                f"a delay cannot be '{family}'. Use one of {', '.join(FORMS)}, or a table such as "
                "[0.1, 0.5, 0.4]."
            )
        if family in FORMS and len(args) != len(wanted := FAMILIES[family].arguments):
            raise InputError(
                f"the delay has {len(args)} argument(s). Write {family}({', '.join(wanted)})."
            )
        if not all(x.static for x in args) or is_learned(args):
            raise InputError(
                f"the delay in `{parsed.op}` cannot use t, a state, an input or a learned term. "
                "Use constants and parameters."
            )
        draws = prior_draws(args, self.priors, scope.constants, self.conditions.values())
        if family == TABLE:  # its last argument is its step
            if longest == math.inf and not 2 / 3 < unit < 3 / 2:
                scope.notes.append(
                    f"The table in `{parsed.op}` is read as delays of 0, 1, 2, … in the unit of t, "
                    f"and a row of {observable} spans {unit:g}. If the table counts in rows, give "
                    f"`{parsed.op}` {unit:g} as its last argument; and otherwise 1."
                )
            return size_table(draws, longest if longest < math.inf else 1.0, binned)
        delay, cut = size_delay(family, draws, unit, longest, binned)
        if longest == math.inf and cut > 0.05:
            scope.notes.append(
                f"The delay of {observable} is cut off at {delay.reach * delay.step:g}, which "
                f"loses over 1% of it in {cut:.0%} of its prior. Narrow the prior, or give "
                f"`{parsed.op}` the longest delay as its last argument."
            )
        return delay

    def _spacing(self, observable: str) -> float:
        return self.facts.get(SPACING.format(observable), 1.0)

    def _fixed(self, lengths: Sequence[Node]) -> list[float]:
        return [float(evaluate_numpy(x, self.scope.constants)) for x in lengths if x.static]
