"""`delayed`, `reported` and `weekday`, against SciPy and against the exact gradient."""

import jax
import numpy as np
import pandas as pd
import pytest
from gradients import TIGHT, cheap_arguments, cheap_gradient, errors, exact_gradient, hamiltonian_of
from problems import load, model_of
from scipy import integrate, optimize, special, stats

import udeuq
from udeuq.data.queries import observable_grid_query
from udeuq.errors import InputError
from udeuq.inference.compiling import FAST_COMPILE_FLAGS
from udeuq.model.evaluate import evaluate
from udeuq.model.reporting.weekday import DAYS
from udeuq.problem.noise import noise_parameters

# A wave that grows and then falls by 0.3 a day. Its total is a logistic curve.
WAVE = {
    "constants": {"shape": 4},
    "states": {"C": "1e5 * sigmoid(-9)"},
    "parameters": {"r": {"prior": "normal(0.3, 0.01)"}},
    "equations": {"C": "r * C * (1 - C / 1e5)"},
}
DELAYS = {
    "gamma(shape, 0.8)": stats.gamma(4, scale=1.25),
    "gamma(0.3, 0.1)": stats.gamma(0.3, scale=10),
    "gamma(2000, 380)": stats.gamma(2000, scale=1 / 380),
    "lognormal(1.2, 0.6)": stats.lognorm(0.6, scale=np.exp(1.2)),
    "exponential(4)": stats.expon(scale=0.25),
    "weibull(2.3, 6)": stats.weibull_min(2.3, scale=6),
    "weibull(0.7, 0.3)": stats.weibull_min(0.7, scale=0.3),
}


def total(t):
    return 1e5 * special.expit(0.3 * t - 9)


def convolved(t, window, delay, longest=np.inf):
    """Over the delay's quantiles, on which the integrand is smooth whatever the density."""

    def counted(q):
        end = t - delay.ppf(q)
        return total(end) - total(end - window)

    kept = delay.cdf(longest)
    q = kept * special.expit(z := np.linspace(-25, 25, 2001))[:, None]
    return integrate.trapezoid(counted(q) * stats.logistic.pdf(z)[:, None], z, axis=0)


def wave(means, times, model=WAVE, **settings):
    """A problem with an observable for each mean."""
    names = [f"y{i}" for i in range(len(means))]
    observables = {name: f"normal({x}, 1)" for name, x in zip(names, means, strict=True)}
    table = pd.DataFrame({"time": times} | dict.fromkeys(names, 1.0))
    return udeuq.define(model | {"observables": observables}, table, **settings)


def expected(problem, u, times, rows=None):
    """`[observable, time]`"""
    system, rows = problem._system, rows or problem._observations
    queries = [
        observable_grid_query(system.model, name, rows.subset(rows.rows(i)), times, 1)
        for i, name in enumerate(system.model.observables)
    ]
    answer = jax.jit(
        lambda u: system.answer(system.values(u), queries)[0], compiler_options=FAST_COMPILE_FLAGS
    )
    return np.array([args[0] for args in answer(np.asarray(u, float))])


def factors(problem, u, days):
    system = problem._system
    roots = [system.model.expressions[f"w_{day}"] for day in days]
    return np.array(evaluate(system.model, roots, system.values(np.array(u))))


@pytest.mark.parametrize(("window", "engine"), [(1, "native"), (7, "diffrax")])
def test_a_delay_is_the_continuous_convolution_on_any_grid(window, engine):
    means = [f"delayed(increment(C, {window}), {x})" for x in DELAYS]
    means += ["delayed(increment(C), gamma(4, 0.8), 6.3)"]
    rows = np.arange(window, 71.0, window)
    problem = wave(means, rows, solver=TIGHT | {"engine": engine, "method": "explicit"})
    times = np.union1d(rows, [0.5, 12.34, 33.3, 80.7])
    *found, cut = expected(problem, [0.3], times)
    wanted = np.array([convolved(times[1:], window, x) for x in DELAYS.values()])
    found = np.array(found)
    assert np.isnan(found[:, 0]).all()
    # By t = 80 the curve has fallen 100,000-fold, and the lognormal's lost tail shows.
    np.testing.assert_allclose(found[:, -1], wanted[:, -1], rtol=0.006)
    np.testing.assert_allclose(found[:, 1:-1], wanted[:, :-1], rtol=0.002)
    # Without a window of its own, an increment exists only at the rows.
    assert np.array_equal(times[np.isfinite(cut)], rows)
    wanted = convolved(rows, window, DELAYS["gamma(shape, 0.8)"], 6.3)
    np.testing.assert_allclose(cut[np.isfinite(cut)], wanted, rtol=0.01)


def test_a_table_weighs_whole_steps_and_its_gradient_is_cheap():
    table, rows = np.array([0.1, 0.5, 0.4]), np.arange(1.0, 41)
    means = ["delayed(increment(C, 1), [0.1, 0.5, 0.4])", "delayed(C, [r, 0, 1 - r], 2.5)"]
    means += ["increment(C, 1) * reported([0.1, 0.5, 0.4])"]
    means += ["delayed(increment(C, 1), weibull(8 * r, 2 / r))"]
    problem = wave(means, rows, solver=TIGHT)
    counted, stepped, known, _ = expected(problem, [0.3], rows)
    daily = total(rows[:, None] - np.arange(3)) - total(rows[:, None] - np.arange(3) - 1)
    np.testing.assert_allclose(counted[2:], daily[2:] @ table, rtol=1e-7)
    np.testing.assert_allclose(counted[:2], daily[:2] @ table, rtol=1e-3)  # it reaches before t = 0
    np.testing.assert_allclose(stepped[4:], 0.3 * total(rows[4:]) + 0.7 * total(rows[4:] - 5))
    np.testing.assert_allclose(known / daily[:, 0], [*[1] * 38, 0.6, 0.1], rtol=1e-6)
    system, u = hamiltonian_of(problem), np.array([[0.28], [0.31]])
    assert not system.refusal
    assert errors(cheap_gradient(system, u), exact_gradient(system, u)).max() < 1e-3


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[1, 5, 4]", "adds up to 10"),
        ("[r, 0.2]", "adds up to 0.4"),
        ("[-0.1, 1.1]", "can be -0.1"),
        ("[]", "wrong arguments"),
        ("[0.5, 0.5", "wrong arguments"),
        ("[C, 1]", "cannot use t, a state"),
        ("[1], 0", "step of the table is 0"),
    ],
)
def test_a_table_must_hold_probabilities(table, message):
    with pytest.raises(InputError, match=message):
        wave([f"delayed(C, {table})"], [1, 2])


def test_a_table_beside_weekly_rows_is_asked_for_its_step():
    notes = [
        wave([f"delayed(increment(C, 7), [0.6, 0.4]{step})"], [7, 14, 21])._system.model.notes
        for step in ("", ", 7")
    ]
    assert "give `delayed` 7 as its last argument" in notes[0][0] and not notes[1]


GROWTH = WAVE | {"states": {"I": 100, "C": 0}, "equations": {"I": "r * I", "C": "I"}}


@pytest.mark.parametrize(("window", "engine"), [(1, "diffrax"), (7, "native")])
def test_a_delay_is_right_from_the_first_row_of_an_exponential(window, engine):
    means = [f"delayed({x}, gamma(3, 0.5))" for x in ("I", "-I", f"increment(C, {window})", "C")]
    rows = window * np.array([1, 2, 3, 4.3, 5.3])
    problem = wave(means, rows, GROWTH, solver=TIGHT | {"engine": engine, "method": "explicit"})
    for r in (0.25, -0.12):
        *found, total = expected(problem, [r], rows)
        level = 100 * np.exp(r * rows) * (1 + r / 0.5) ** -3
        wanted = [level, -level, level * -np.expm1(-r * window) / r]
        np.testing.assert_allclose(found, wanted, rtol=0.003)
        # What starts from zero was zero before.
        lagged = stats.gamma(3, scale=2).expect(
            lambda d, r=r: np.expm1(r * (rows[-1] - d)) / r, ub=rows[-1]
        )
        assert total[-1] == pytest.approx(100 * lagged, rel=0.03)


def test_a_fall_that_soon_ends_is_not_carried_back_before_the_start():
    dip = GROWTH | {"equations": {"I": "40 * (t - 1)", "C": "r"}}
    (found,) = expected(wave(["delayed(I, gamma(3, 0.5))"], [0, 1, 2], dip), [0.3], np.zeros(1))
    assert found == pytest.approx(100)


def share_of(delay, age, period, r):
    """The share that is in, of cases that grew at the rate r until `age` ago."""
    before = period * (np.arange(2000) + 0.5) / 2000
    return np.average(delay.cdf(np.add.outer(age, before)), -1, np.exp(-r * before))


@pytest.mark.parametrize(("spacing", "window"), [(1, 1), (7, 7), (1, 7)])
def test_the_reported_share_is_that_of_the_cases_over_their_period(spacing, window):
    rows = np.arange(7, 50.0, spacing)
    means = [
        f"increment(C, {window})",
        *(f"increment(C, {window}) * reported({x})" for x in DELAYS),
    ]
    problem = wave(means, rows, GROWTH, holdout={"after": 42})
    for r in (0, 0.15, -0.1):
        whole, *found = expected(problem, [r], rows)
        wanted = [
            np.where(rows > 42, 1, share_of(x, 42 - rows, window, r)) for x in DELAYS.values()
        ]
        np.testing.assert_allclose(found / whole, wanted, atol=0.012)


def test_ages_count_from_the_vintage_and_a_period_from_the_previous_row():
    dates = pd.bdate_range("2024-03-05", "2024-03-18")
    table = pd.DataFrame({"as_of": "2024-03-20", "time": dates, "y": 1.0})
    model = GROWTH | {"observables": {"y": "normal(increment(C) * reported(gamma(2, 0.5)), 1)"}}
    times = (dates - pd.Timestamp("2024-03-04")).days.to_numpy(float)
    periods = np.diff(times, prepend=0)
    shares = [
        share_of(stats.gamma(2, scale=2), 16 - t, x, 0.1)
        for t, x in zip(times, periods, strict=True)
    ]
    wanted = np.diff(1000 * np.exp(0.1 * times), prepend=1000) * shares
    for more in ({}, {"holdout": {"after": "2024-03-14"}}):
        keys = {"origin": "2024-03-04", "vintage": "as_of", "irregular": True}
        problem = udeuq.define(model, table, **keys, **more)
        rows = problem._observations.joined(problem._inputs.held_out)
        np.testing.assert_allclose(expected(problem, [0.1], times, rows)[0], wanted, rtol=0.005)


@pytest.mark.parametrize("engine", ["native", pytest.param("diffrax", marks=pytest.mark.long)])
@pytest.mark.parametrize("case", ["reported_weekly", "reported_as_of"])
def test_the_likelihoods_of_incomplete_tables(shared, case, engine):
    folder = shared / "cases/faults-2"
    right = pd.read_csv(folder / "right.csv", index_col="case").loc[case]
    problem = udeuq.load(folder / case / "config.yaml", "p", engine=engine)
    found = problem.log_likelihood(np.array([float(right["set"].removeprefix("r="))]))
    assert found == pytest.approx(right["loglik"], abs=0.05)


@pytest.mark.parametrize(
    ("mean", "data", "message"),
    [
        ("C", {"window": 1e-300}, "holds only the last time. Make it longer than 1"),
        ("C", {"window": 1}, "holds only the last time"),
        ("increment(C, 1e-300)", {}, "lost in rounding"),
        ("delayed(increment(C, 1e-300), gamma(2, 1)) * reported(gamma(2, 1))", {}, "in rounding"),
    ],
)
def test_a_window_of_no_length_is_refused(mean, data, message):
    with pytest.raises(InputError, match=message):
        wave([mean], [1, 2, 3], **data)


def test_weekday_factors_have_mean_one_and_follow_the_dates():
    dates = pd.date_range("2024-02-22", periods=16)
    u, times = [0.3, 0.5, -0.2, 0.1, 0.4, -0.6, 0.3], np.append(np.arange(16.0), 2.25)
    dated = wave(["weekday(w)"], dates)
    week, (found,) = factors(dated, u, DAYS), expected(dated, u, times)
    assert week.mean() == pytest.approx(1, abs=1e-15) and len(set(week.round(3))) == 7
    np.testing.assert_allclose(found[:-1], week[dates.day_of_week])
    assert found[-1] == pytest.approx(0.75 * found[2] + 0.25 * found[3])

    moments = pd.date_range("2024-02-22 08:00", periods=16, freq="16h")
    (found,) = expected(wave(["weekday(w)"], moments), u, np.arange(16) * 2 / 3)
    np.testing.assert_allclose(found, week[moments.day_of_week])

    constants = {f"v_{i}": i + 1 for i in range(7)}
    plain = wave(["weekday(w)", "weekday(v)"], np.arange(3, 16), WAVE | {"constants": constants})
    days, found = np.arange(16) % 7, expected(plain, u, times[:-1])
    np.testing.assert_allclose(found, [factors(plain, u, range(7))[days], (days + 1) / 4])


def test_rows_that_cannot_tell_the_weekdays_apart():
    with pytest.raises(InputError, match=r"observables.y0.*all its rows fall on one day"):
        wave(["weekday(w)"], pd.date_range("2024-01-06", periods=5, freq="7D"))
    working = wave(["weekday(w)"], pd.bdate_range("2024-01-01", periods=15))
    assert "rows on only 5 days of the week" in " ".join(working._system.model.notes)


def test_a_delay_and_weekday_factors_are_recovered_from_counts():
    times, dates = np.arange(1.0, 51), pd.date_range("2024-01-04", periods=50)
    week = np.array([1.3, 1.25, 1.15, 1.1, 1, 0.7, 0.5])
    mean = convolved(times, 1, stats.gamma(3, scale=2)) * week[dates.day_of_week]
    model = WAVE | {
        "parameters": WAVE["parameters"] | {"wait": {"prior": "lognormal(1.4, 0.5)"}},
        "observables": {"y": "poisson(delayed(increment(C), gamma(3, 3 / wait)) * weekday(w))"},
    }
    table = pd.DataFrame({"time": dates, "y": mean.round()})
    problem = udeuq.define(model, table, origin="2024-01-03")
    loss = jax.value_and_grad(lambda u: -(problem.log_likelihood(u) + problem.log_prior(u)) / 1e6)
    start, loss = np.array([0.3, 1.4, *[0] * 6]), jax.jit(loss, compiler_options=FAST_COMPILE_FLAGS)
    best = optimize.minimize(loss, start, jac=True, tol=1e-8).x
    assert np.exp(best[1]) == pytest.approx(6, rel=0.01)
    np.testing.assert_allclose(factors(problem, best, DAYS), week, rtol=0.03)


ALL = """\
constants: {lag: 1, scale: 1}
states: {I: 20, C: 0}
parameters:
  r: {prior: "normal(0, 1)"}
  a: {prior: "lognormal(0, 0.5)"}
  b: {prior: "lognormal(0, 0.3)"}
  s: {prior: "lognormal(0, 0.2)"}
  size: {prior: "lognormal(2, 0.5)"}
inputs: {tested: {interpolation: linear}}
equations:
  I: 0.1 * r * I + 3 * sin(t / 3)
  C: I * scale
observables:
  cases: >
    negbin(weekday(w) * reported(gamma(a, b)) * delayed(increment(C), gamma(3 * a, lag)), size)
  beds: >
    normal(delayed(I * tested, lognormal(lag, s / 2), 9) + increment(C, 2) / 9
    - delayed(increment(C * tested, 1), exponential(b)) / 3, 5)
conditions:
  town: {}
  city: {lag: 2 * b, scale: 1.5}
"""


@pytest.mark.long
def test_gradients_with_conditions_against_differences_and_the_cheap_one(tmp_path):
    rng, times = np.random.default_rng(0), [0, *range(2, 10), 10.5, 12]
    rows = [
        f"{place},{t},{rng.uniform(0.5, 1):.2f},"
        + (f"{rng.poisson(25)},{rng.normal(20, 3):.1f}" if t else ",")
        for place in ("town", "city")
        for t in times[: len(times) - (place == "city")]
    ]
    table = "\n".join(["condition,time,tested,cases,beds", *rows, "city,12,1,,"])
    problem = load(tmp_path, ALL, table, solver=TIGHT, data={"irregular": True})
    assert noise_parameters(problem._system.model) == {"size"}
    system, u = hamiltonian_of(problem), rng.normal(0, 0.3, (4, problem.dim))
    both = jax.value_and_grad(lambda x: problem.log_likelihood(x) + problem.log_prior(x))
    moves = 1e-5 * np.eye(problem.dim)
    points = np.concatenate([u, u[0] + moves, u[0] - moves])
    values, exact = jax.jit(jax.vmap(both), compiler_options=FAST_COMPILE_FLAGS)(points)
    ahead, behind = np.split(values[4:], 2)
    np.testing.assert_allclose(exact[0], (ahead - behind) / 2e-5, rtol=1e-5)
    assert not system.refusal
    np.testing.assert_array_less(errors(cheap_gradient(system, u), exact[:4]), 3e-4)
    cheap = system._score(cheap_arguments(system, u)) + jax.vmap(problem.log_prior)(u)
    np.testing.assert_allclose(cheap, values[:4], rtol=1e-5)


MODEL = """\
constants: {delayed: 2, weekday: 1, v_mon: 1}
states: {C: 0}
parameters:
  reported: {prior: "lognormal(0, 0.3)"}
  gamma: {prior: "lognormal(0, 0.3)"}
  free: {prior: "normal(1, 1)"}
  wide: {prior: "lognormal(-3, 2)"}
equations: {C: delayed * reported * weekday}
observables:
  y: poisson(MEAN)
"""


@pytest.mark.parametrize(
    ("mean", "message"),
    [
        ("delayed(C, gamma(t, 1))", "cannot use t, a state"),
        ("reported(exponential(C))", "cannot use t, a state"),
        ("delayed(C, beta(1, 2))", "cannot be 'beta'. Use one of gamma, .*weibull"),
        ("delayed(C, gamma(2))", r"Write gamma\(shape, rate\)"),
        ("delayed(C, 3)", r"Write it like delayed\(increment"),
        ("delayed(C)", r"Write it like delayed\(increment"),
        ("weekday(2 * w)", r"Write it like weekday\(name\)"),
        ("delayed(C, gamma(free, 1))", "shape of the delay can be -.*`bounds`"),
        ("delayed(C, gamma(2, 1), 0)", "longest delay is 0"),
        ("delayed(C, gamma(2, 1), 1e9)", "over 2,000 steps"),
        ("delayed(C, gamma(2, 1), wide)", "must be a constant"),
        ("delayed(delayed(C, gamma(2, 1)), gamma(2, 1))", "Use one delay"),
        ("increment(delayed(C, gamma(2, 1)))", "Swap them"),
        ("delayed(C * weekday(w), gamma(2, 1))", "Multiply by it outside"),
        ("weekday(w) + weekday(w, 2)", "two priors"),
        ("weekday(v)", "needs the name 'v_mon'"),
    ],
)
def test_misuse_is_refused_at_its_line(tmp_path, mean, message):
    with pytest.raises(InputError, match=rf"model.yaml\D+10\b.*{message}"):
        model_of(tmp_path, MODEL.replace("MEAN", mean))


@pytest.mark.parametrize("call", ["weekday(w)", "delayed(C, gamma(2, 1))"])
def test_only_observables_may_use_them(tmp_path, call):
    with pytest.raises(InputError, match=r"model.yaml\D+11\b.*belongs in `observables`"):
        model_of(tmp_path, MODEL.replace("MEAN", "C") + f"expressions: {{x: '{call}'}}")


def test_the_words_stay_free_as_names_and_a_delay_that_is_cut_off_is_noted(tmp_path):
    mean = "weekday * delayed(delayed * reported * C, gamma(gamma, wide))"
    notes = model_of(tmp_path, MODEL.replace("MEAN", mean)).notes
    assert "The delay of y is cut off at 200" in notes[0]
