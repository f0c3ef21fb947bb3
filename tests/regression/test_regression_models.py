"""The models, and the verdicts on models whose answer is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF

from udeuq import InputError
from udeuq.regression import Dataset, assess, load_model, make_model
from udeuq.regression.base import derive
from udeuq.regression.design import make_design
from udeuq.regression.networks import evidential_loss
from udeuq.regression.pilot import run_pilot
from udeuq.regression.scoring import score
from udeuq.regression.trials import run_units

SMALL = {"hidden": [24], "stages": [{"epochs": 40, "batch": 32, "rate": 0.02}], "dropout": 0.05}
SETTINGS = {
    "forest": {"trees": 20},
    "mc_dropout": SMALL,
    "deep_ensemble": SMALL | {"members": 2},
    "evidential": SMALL,
    "mlp": SMALL,
}


def noisy_line(rows, seed):
    """The noise has standard deviation 0.1 on the left and 0.5 on the right."""
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.uniform(-1, 1, rows), np.full(rows, 0.1)])
    return x, 2 * x[:, 0] + rng.normal(0, np.where(x[:, 0] < 0, 0.1, 0.5))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_model_learns_a_huge_target_and_survives_saving(name, tmp_path):
    (x, y), (new, _) = noisy_line(500, 0), noisy_line(200, 1)
    frame = pd.DataFrame(x, columns=["u", "constant"])
    model = make_model(name, **SETTINGS[name]).fit(frame, 1e9 * (1000 + y))
    found = model.predict(new)
    assert np.std(found.mean / 1e9 - 1000 - 2 * new[:, 0]) < 0.2  # the line's own is 1.15
    if name != "mlp":
        # The evidential loss fixes the sum of the two variances far better than their split.
        noise = found.aleatoric + (name == "evidential") * found.epistemic
        left, right = (noise[side * new[:, 0] > 0.3].mean() for side in (-1, 1))
        assert right > 3 * left  # the truth is 25 times
        assert (found.epistemic > 0).all()
    model.save(tmp_path / "model")
    swapped = pd.DataFrame(new[:7, ::-1], columns=["constant", "u"])
    again = load_model(tmp_path / "model").predict(swapped)
    np.testing.assert_allclose(again, np.array(found)[:, :7], rtol=1e-12)


def test_an_ensemble_is_the_mixture_of_its_members():
    x, y = noisy_line(500, 0)
    one, two = (make_model("deep_ensemble", members=n, **SMALL).fit(x, y) for n in (1, 2))
    mean, variance, _ = two.members(x)
    np.testing.assert_array_equal(one.predict(x), [mean[0], variance[0], np.zeros(500)])
    expected = [mean.mean(0), variance.mean(0), (mean[0] - mean[1]) ** 2 / 2]
    np.testing.assert_allclose(two.predict(x), expected)


def test_a_forest_agrees_with_scikit_learn_and_with_its_leaves():
    x, y = noisy_line(200, 0)
    model = make_model("forest", trees=5).fit(x, y)
    inputs, outputs = model.scaling.inputs(x), model.scaling.outputs(y)
    reference = RandomForestRegressor(
        5, max_depth=15, max_samples=140, max_features=0.9, min_samples_leaf=5,
        min_impurity_decrease=1e-5, ccp_alpha=1e-5, random_state=derive(1, "forest"),
    ).fit(inputs, outputs)  # fmt: skip
    np.testing.assert_allclose(
        model.predict(x).mean, y.mean() + y.std() * reference.predict(inputs)
    )
    leaves, bag = reference.apply(inputs)[:, 0], reference.estimators_samples_[0]
    expected = y[bag][leaves[bag] == leaves[0]].var(ddof=1)
    assert model.members(x).aleatoric[0, 0] == pytest.approx(expected)


def test_the_evidential_loss_is_a_student_t():
    output, y = np.random.default_rng(0).normal(size=(9, 4)), np.linspace(-2, 2, 9)
    nu, alpha, beta = (np.logaddexp(output[:, 1:], 0) + np.array([1e-5, 1, 1e-5])).T
    scale = np.sqrt(beta * (1 + nu) / (nu * alpha))
    expected = 0.1 * np.abs(y - output[:, 0]) * (2 * nu + alpha)
    expected -= stats.t.logpdf(y, 2 * alpha, output[:, 0], scale)
    np.testing.assert_allclose(evidential_loss(output, y, 0.1), expected)


def test_misuse_is_explained(tmp_path):
    x, y = noisy_line(50, 0)
    (tmp_path / "junk").write_text("not a model")
    for message, call in {
        "Did you mean 'trees'": lambda: make_model("forest", tree=3),
        "not been fitted": lambda: make_model("forest").predict(x),
        "nan in row 0": lambda: make_model("forest").fit(x * np.nan, y),
        "fitted on 2": lambda: make_model("forest", trees=2).fit(x, y).predict(x[:, :1]),
        "not a saved model": lambda: load_model(tmp_path / "junk"),
        "three arrays": lambda: assess(
            lambda _: RandomForestRegressor(2), Dataset.from_arrays(x, y)
        ),
    }.items():
        with pytest.raises(InputError, match=message):
            call()


KERNEL, NOISE = RBF(1.0, "fixed"), 0.3


@pytest.fixture(scope="module")
def field():
    """A draw of a Gaussian process on a thin ring, in three arcs. Altered rows leave the ring."""
    rng = np.random.default_rng(0)
    angle = rng.uniform(0, 2 * np.pi, 450)
    x = 3 * np.column_stack([np.cos(angle), np.sin(angle)]) + rng.normal(0, 0.1, (450, 2))
    y = np.linalg.cholesky(KERNEL(x) + NOISE**2 * np.eye(450)) @ rng.normal(size=450)
    return Dataset.from_arrays(x, y, sequential=True, subsets=(angle // (2 * np.pi / 3)))


@pytest.fixture(scope="module")
def assessed(field):
    """`assess`, with the pilots made once."""
    design = make_design(field, 1)
    pilots = {fold: run_pilot(design, fold) for fold in range(2)}

    def of(make):
        answers = run_units(make, design, pilots, design.units)
        return score(design, pilots, dict(zip(design.units, answers, strict=True)))

    return of


class Process:
    """`report` turns its true variances into the two that it claims."""

    def __init__(self, report=lambda noise, doubt: (noise, doubt)):
        self.report = report

    def fit(self, x, y):
        self.fitted = GaussianProcessRegressor(KERNEL, alpha=NOISE**2).fit(x, y)

    def predict(self, x):
        mean, sd = self.fitted.predict(x, return_std=True)
        return mean, *self.report(np.full(len(x), NOISE**2), sd**2)


def test_a_gaussian_process_with_the_right_kernel_passes(field):
    found = assess(lambda seed: Process(), field)
    assert found.verdict.outcome == "pass", found.tests.to_string()
    coverage = found.metrics.set_index("metric")["mean"]["coverage"]
    assert coverage == pytest.approx(0.9545, abs=3 * np.sqrt(0.9545 * 0.0455 / 150))


@pytest.mark.parametrize(
    ("report", "fools_the_published_tests"),
    [
        (lambda noise, doubt: (noise**2 / doubt, noise), True),  # constant, and the noise falls
        (lambda noise, doubt: (noise + doubt, 0 * noise), False),
        (lambda noise, doubt: (doubt, doubt), False),
        (lambda noise, doubt: (doubt, np.float32(0.3) * doubt.astype(np.float32)), False),
    ],
)
def test_a_constant_or_copied_epistemic_variance_fails(assessed, report, fools_the_published_tests):
    found = assessed(lambda seed: Process(report))
    assert found.verdict.outcome == "fail"
    assert not found.tests["passed"].any()
    assert found.tests["published"].any() == fools_the_published_tests


@pytest.mark.long
def test_the_placebo_seldom_passes(assessed):
    passes = 0
    for run in range(20):
        tests = assessed(lambda seed, run=run: make_model("forest", seed + run, trees=5)).tests
        placebo = tests[tests["injection"] == "placebo"]
        assert placebo["score"].abs().max() > 0
        passes += placebo["passed"].any()
    assert passes <= 1


def test_the_default_forest_on_the_power_plant(shared):
    table = pd.read_csv(shared / "data/regression/power_plant.csv")
    x, y = table.drop(columns="PE"), table["PE"]
    model = make_model("forest").fit(x[2000:], y[2000:])
    assert np.sqrt(np.mean((model.predict(x[:2000]).mean - y[:2000]) ** 2)) <= 3.9


def test_a_series_that_ends_in_a_shift_widens_both_variances_alike():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 1))
    y = x[:, 0] + rng.normal(0, 0.1, 1500) + 0.4 * (np.arange(1500) >= 1200)
    plain, series = (make_model("deep_ensemble", **SMALL, members=2) for _ in range(2))
    before = plain.fit(x[:1400], y[:1400]).predict(x[1400:])
    after = series.fit(x[:1400], y[:1400], sequential=True).predict(x[1400:])
    covered = [np.mean((y[1400:] - m) ** 2 < 4 * (a + e)) for m, a, e in (before, after)]
    assert covered[0] < 0.7 < 0.9 < covered[1]
    np.testing.assert_array_equal(after[0], before[0])
    np.testing.assert_allclose(after[1] / after[2], before[1] / before[2])
