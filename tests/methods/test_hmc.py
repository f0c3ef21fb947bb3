"""The method `hmc`: its posteriors, when it stops, and its bits under any placement."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
import targets
from gradients import (
    cheap_gradient,
    errors,
    exact_gradient,
    hamiltonian_of,
    plain_geometry,
    target_of,
)
from jax.scipy.stats import norm
from plans import perform, plan
from problems import load
from runs import DECAY, LEVELS, NOISE, TABLE, TIMES, execute, write_project
from scipy import special, stats

import udeuq
from udeuq.engines.choose import FallbackWarning
from udeuq.errors import StoppedError
from udeuq.evaluation.convergence import convergence
from udeuq.inference import adaptation
from udeuq.inference.geometry import TrajectoryStart
from udeuq.inference.hamiltonian import EXACT, hamiltonian
from udeuq.methods import METHODS
from udeuq.methods.base import Task
from udeuq.methods.hmc import fitting, sampler
from udeuq.methods.hmc.settings import Hmc
from udeuq.pipeline import job
from udeuq.pipeline.config import load_config
from udeuq.pipeline.plan import make_plan, read_folders
from udeuq.pipeline.schedule import RunSchedule
from udeuq.problem.prepared import Prepared
from udeuq.runtime.cores import CORES
from udeuq.runtime.mpi import World
from udeuq.runtime.placement import Placement
from udeuq.runtime.runner import Runner
from udeuq.runtime.signals import Signals
from udeuq.runtime.units import read_shard
from udeuq.runtime.work import Job

FREE = "unconstrained_posterior/free"
GROWTH = Path(__file__).parents[2] / "benchmarks/workloads/growth.yaml"
GROWTH_TABLE = "time,y\n0.5,0.3\n1,0.25\n2,0.5\n3,0.85\n4,0.8\n5,0.7\n"
PROBLEMS = {"decay": {"model": "model.yaml", "data": {"file": "data.csv"}, "methods": ["hmc"]}}
NEAR = np.array([np.log(0.4), 0]) + np.random.default_rng(0).normal(0, 0.02, (16, 2))
# Two groups, whose trajectories are too short to converge.
CRAWLING = {"chains": 19, "warmup": 30, "max_leapfrogs": 3}


def prior_draws(problem, count):
    return target_of(problem).prior_quantiles(np.random.default_rng(0).random((count, problem.dim)))


def treat_as_long(monkeypatch):
    """Short trajectories then get the local step and the thinned grid of long ones."""
    monkeypatch.setattr("udeuq.inference.hamiltonian.LOCAL_STEPS", 1)
    monkeypatch.setattr(sampler, "LONG", 0)


def sample(target, points, **keys):
    """One group's result."""
    settings = Hmc(**keys)
    state = sampler.start(target, settings, 0, points.copy, settings.draws).finish()
    return {k: x for k, (_, x) in sampler.result(state, settings, settings.draws).items()}


def fit(problem, folder, starts=NEAR, units=slice(-1, None), runner=Runner, **keys):
    """The last shard of some of a config's jobs, which keep their checkpoints in `folder`."""
    settings, prepared = Hmc(**keys), Prepared(problem._system, problem._observations, "")
    fits = {"free": starts, "nll": np.zeros(len(starts))}
    fitter = METHODS["hmc"].fitter(settings, prepared)
    for unit in METHODS["hmc"].chains(settings)[units]:
        task = Task((1, "case"), None, fits.copy, runner(folder / f"{unit}.npz"))
        arrays, facts = fitter(task, unit)
    return arrays, facts["attrs"]["hmc"]


def largest_error(draws, mean, sd, reference_size=np.inf):
    """Of the means and variances of `draws[chain, draw, quantity]`, in standard errors."""
    z = (draws - mean) / sd
    found = []
    for x in np.moveaxis(np.concatenate([z, z**2 - 1], axis=-1), -1, 0):
        size = convergence(x).ess_bulk
        assert size > 100
        found.append(abs(x.mean()) / x.std() / np.sqrt(1 / size + 1 / reference_size))
    return max(found)


def moments(values, log_weights):
    weights = special.softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights @ (values - mean) ** 2)


def natural(free):
    """A positive parameter, and one between 1 and 3."""
    return np.stack([np.exp(free[..., 0]), 2 + np.tanh(free[..., 1])], axis=-1)


def decay_error(free):
    """Against quadrature of the closed form."""
    k, y0 = (x.ravel() for x in np.meshgrid(np.linspace(0.3, 0.5, 201), np.linspace(1.7, 2.3, 201)))
    density = stats.norm.logpdf(LEVELS, y0[:, None] * np.exp(-k[:, None] * TIMES), NOISE).sum(1)
    density += stats.lognorm.logpdf(k, 0.5, scale=np.exp(-1))
    return largest_error(natural(free), *moments(np.column_stack([k, y0]), density))


def assert_same_bits(found, wanted):
    assert {k: x.tobytes() for k, x in found.items()} == {k: x.tobytes() for k, x in wanted.items()}


@pytest.fixture(scope="module")
def decay(tmp_path_factory):
    return load(tmp_path_factory.mktemp("decay"), DECAY, TABLE)


@pytest.fixture(scope="module")
def growth(tmp_path_factory):
    return load(tmp_path_factory.mktemp("growth"), GROWTH.read_text(), GROWTH_TABLE)


@pytest.fixture(autouse=True, scope="module")
def one_target_per_problem():
    """Tracing it anew for each fitter would take most of these tests' time."""
    targets_of, made = fitting.targets, {}

    def remembered(prepared):
        return made.setdefault(id(prepared.observations), (prepared, targets_of(prepared)))[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fitting, "targets", remembered)
        yield


def test_a_linear_model_has_its_closed_form_posterior():
    target, mean, covariance, _ = targets.regression()
    found = sample(target, np.zeros((16, 3)), warmup=150, draws=300)
    z = (found[FREE] - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert largest_error(z, 0, 1) < 4
    density = jax.vmap(lambda u: target.log_likelihood(u) + target.log_prior(u))(found[FREE][0])
    np.testing.assert_allclose(found["sample_stats/lp"][0], density, rtol=1e-9)


def test_failed_solves_are_never_drawn():
    found = sample(
        targets.half_failing()[0], np.full((16, 1), 0.5), warmup=100, draws=400, max_leapfrogs=32
    )
    exact = stats.halfnorm(scale=np.sqrt(1 / 5))
    assert found[FREE].min() >= 0 and found["sample_stats/diverging"].any()
    assert largest_error(found[FREE], exact.mean(), exact.std()) < 4


@pytest.mark.parametrize("long", [False, True])
def test_a_ude_has_the_posterior_that_weighting_draws_of_its_prior_gives(growth, monkeypatch, long):
    if long:
        treat_as_long(monkeypatch)
    target = target_of(growth)
    prior = prior_draws(growth, 200_000)
    log_weights = np.asarray(jax.jit(jax.vmap(target.log_likelihood))(prior))
    size = 1 / (special.softmax(log_weights) ** 2).sum()
    assert size > 1500
    found = sample(target, prior[:16], warmup=150, draws=900)
    assert (found["hmc/grid_level"] != EXACT).all()
    # The weights too, since a shear that did not preserve volume would show in them first.
    assert largest_error(found[FREE], *moments(prior, log_weights), size) < 4


@pytest.mark.parametrize("weighed", [True, False])
def test_a_step_capped_by_the_local_curvature_keeps_a_funnel(monkeypatch, weighed):
    """v ~ N(0, 1) and x ~ N(0, exp(2 v)). It must be weighed from both ends of the trajectory."""
    treat_as_long(monkeypatch)

    def terms(u):
        return (norm.logpdf(u[1], 0, jax.numpy.exp(u[0])) - norm.logpdf(u[1]))[None]

    system, rng = hamiltonian(targets.normal_prior_target(2, 1.0, terms)), np.random.default_rng(0)
    if not weighed:
        measure, seen = system._frequency, []

        def from_the_start_alone(*given):
            seen.append(seen[-1] if len(seen) % 2 else measure(*given))
            return seen[-1]

        monkeypatch.setattr(system, "_frequency", from_the_start_alone)
    v, z = rng.normal(size=(2, 2048))
    at = system.evaluate(start := np.column_stack([v, z * np.exp(v)]))
    flow = system.flow(system.first_geometry(start), len(start))
    for _ in range(20):
        at, _ = system.move(rng, at, EXACT, flow, 1.5, 4)
    assert np.corrcoef(at.u[:, 0], v)[0, 1] < 0.5
    white = at.u[:, 0], at.u[:, 1] / np.exp(at.u[:, 0])
    p = min(stats.kstest(x, "norm").pvalue for x in white)
    assert p > 0.005 if weighed else p < 1e-6


def test_the_fastest_frequency_is_that_of_the_narrowest_direction(decay):
    target = target_of(decay)
    system, probes = hamiltonian(target), np.random.default_rng(0).normal(size=NEAR.shape)
    flow = system.flow(plain_geometry(system), len(NEAR))
    found = system._frequency(4, flow, TrajectoryStart(NEAR, probes, 1e-3, 1.0, 0))
    ahead, behind = (
        np.stack([cheap_gradient(system, NEAR + x) for x in sign * np.eye(2)], 1)
        for sign in (1e-3, -1e-3)
    )
    exact = np.sqrt(np.linalg.eigvalsh((behind - ahead) / 2e-3)[:, -1])
    assert np.median(found / exact) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    ("typical", "most", "finer", "steps"),
    [(2, 4096, 3.2, 10.88), (40, 4096, 1.5, 60), (2000, 4096, 1.01, 2020), (40, 30, 1, 40)],
)
def test_kept_draws_take_a_few_more_steps_within_the_limit(typical, most, finer, steps):
    width = typical * adaptation.TYPICAL_STEP / adaptation.DURATION
    step, width = adaptation.for_draws(1.0, width, most, 20)
    assert (1 / step, adaptation.typical_steps([width], [step])) == pytest.approx((finer, steps))
    assert adaptation.careful(1.0, min(typical, most), most, 20)[1] <= min(2 * typical, most)


@pytest.mark.parametrize("accept", ["exact", "cheap"])
def test_a_badly_wrong_gradient_leaves_the_posterior_right(decay, monkeypatch, accept):
    """The kernel is built for other data. If those also accepted, the posterior would be theirs."""
    rows = decay._observations
    wrong = hamiltonian_of(replace(decay, _observations=replace(rows, value=rows.value * 1.04)))
    system = hamiltonian(target := target_of(decay))
    system.cheap_gradient = wrong.cheap_gradient
    assert errors(cheap_gradient(system, NEAR), exact_gradient(system, NEAR)).min() > 0.5
    monkeypatch.setattr(system, "choose_level", lambda *_: 0)
    if accept == "cheap":
        monkeypatch.setattr(system, "evaluate", wrong.evaluate)
    error = decay_error(sample(target, NEAR, warmup=150, draws=1500, max_leapfrogs=8)[FREE])
    assert error < 4 if accept == "exact" else error > 20


def test_it_stops_when_it_has_converged(decay, tmp_path):
    arrays, attrs = fit(decay, tmp_path, warmup=100)
    assert attrs == {"stopped": "converged", "gradient": "cheap, on a fixed grid"}
    rhat, *sizes = convergence(arrays[FREE])
    assert rhat <= 1.01 and min(sizes) >= 400 and arrays[FREE].shape[1] < 1000
    assert decay_error(arrays[FREE]) < 4


def test_many_chains_stop_early_and_have_the_posterior(decay, tmp_path):
    arrays, attrs = fit(decay, tmp_path, warmup=100, chains=160, group=80)
    free = arrays[FREE]
    assert attrs["stopped"] == "converged" and free.shape[1] < 100
    assert convergence(free, nested=True).suffices(160, nested=True)
    assert convergence(free).rhat > 1.01
    assert decay_error(free) < 4


def test_superchains_share_a_start_and_go_on_while_they_remember_it(decay, tmp_path, monkeypatch):
    """One short step at a time, and no warm-up that could lengthen it."""
    keys = {"warmup": 1, "max_leapfrogs": 1, "max_draws": 40}
    starts, begin, begun = NEAR[0] + 5 * (NEAR - NEAR[0]), sampler._begin, []
    monkeypatch.setattr(CORES, "available", lambda: 1)  # so that the groups begin in order
    monkeypatch.setattr(sampler, "_begin", lambda *x: begun.extend(x[-1]) or begin(*x))
    _, attrs = fit(decay, tmp_path, starts, chains=64, group=24, **keys)
    np.testing.assert_array_equal(begun[:48], begun[16:])
    assert len(np.unique(begun, axis=0)) >= 4
    assert attrs["stopped"] != "converged"


@pytest.mark.long
def test_superchains_in_different_modes_are_not_called_converged(tmp_path):
    model = """\
        states: {y: a^2}
        parameters: {a: {prior: "normal(0, 3)"}}
        equations: {y: 0}
        observables: {level: "normal(y, 0.1)"}
    """
    problem = load(tmp_path, model, "time,level\n1,4\n2,4.1\n")
    with pytest.warns(UserWarning) as raised:
        result = udeuq.fit(problem, "hmc", chains=64, max_draws=100, progress=False)
    assert any("nested R-hat is above 1.01 for a" in str(x.message) for x in raised)
    assert (udeuq.summary(result)["status"] == "unconverged").all()


def test_the_exact_gradient_can_be_asked_for(decay, tmp_path):
    arrays, attrs = fit(decay, tmp_path, warmup=100, draws=150, gradient="exact")
    assert attrs == {"stopped": "draws", "gradient": "exact"}
    assert decay_error(arrays[FREE]) < 4


def test_a_steady_state_and_an_estimated_switch_take_the_exact_gradient(tmp_path):
    """y rests at 1 / k, and decays once the supply stops."""
    model = """\
        constants: {supply: 1}
        states: {y: 0}
        parameters: {k: {prior: "lognormal(0, 1)"}, stop: {prior: "uniform(1, 3)"}}
        equations: {y: "where(t < stop, supply, 0) - k * y"}
        observables: {level: "normal(y, 0.1)"}
        equilibrate: {default: {supply: 1}}
    """

    def curve(k, stop):
        return np.exp(-k * np.maximum(TIMES - stop, 0)) / k

    table = "".join(f"{t},{y}\n" for t, y in zip(TIMES, curve(0.5, 1.7), strict=True))
    problem = load(tmp_path, model, f"time,level\n{table}")
    arrays, attrs = fit(problem, tmp_path, warmup=100, draws=150)
    assert attrs["gradient"] == "exact, because a condition starts at a steady state"
    grid = np.reshape(np.meshgrid(np.linspace(0.4, 0.6, 201), np.linspace(1, 3, 401)), (2, -1, 1))
    density = stats.norm.logpdf(curve(0.5, 1.7), curve(*grid), 0.1).sum(1)
    density += stats.lognorm.logpdf(grid[0, :, 0], 1)
    assert largest_error(natural(arrays[FREE]), *moments(grid[..., 0].T, density)) < 4


def test_the_diffrax_engine_accepts_what_the_cheap_gradient_proposes(tmp_path):
    problem = load(tmp_path, DECAY, TABLE, engine="diffrax", solver={"method": "explicit"})
    arrays, attrs = fit(problem, tmp_path, warmup=100, draws=150)
    assert attrs["gradient"] == "cheap, on a fixed grid"
    assert decay_error(arrays[FREE]) < 4


@pytest.mark.long
def test_without_a_compiler_it_takes_the_exact_gradient_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.warns(FallbackWarning):
        problem = load(tmp_path, DECAY, TABLE, solver={"method": "explicit"})
    arrays, attrs = fit(problem, tmp_path, warmup=60, draws=60)
    assert attrs["gradient"].startswith("exact, because no C++ compiler was found")
    assert decay_error(arrays[FREE]) < 4


@pytest.mark.parametrize("chains", [1, 2])
@pytest.mark.parametrize("warmup", [1, 4, 5, 7, 13])
def test_any_warm_up_however_short_gives_draws(growth, tmp_path, chains, warmup):
    starts = prior_draws(growth, 2)
    with np.errstate(all="raise", under="ignore"):
        arrays, _ = fit(growth, tmp_path, starts, chains=chains, warmup=warmup, draws=1)
    assert arrays[FREE].shape == (chains, 1, growth.dim)
    assert all(np.isfinite(x).all() for x in arrays.values())


@pytest.fixture(scope="module")
def whole(growth, tmp_path_factory):
    """Both groups in the last job, undisturbed."""
    folder = tmp_path_factory.mktemp("whole")
    with pytest.MonkeyPatch.context() as patch:
        treat_as_long(patch)
        arrays, attrs = fit(growth, folder, prior_draws(growth, 8), max_draws=230, **CRAWLING)
    assert attrs["stopped"] == "max_draws" and arrays[FREE].shape[:2] == (19, 230)
    return arrays


@pytest.mark.optimised
class TestPlacement:
    @pytest.fixture
    def run(self, growth, tmp_path, monkeypatch):
        treat_as_long(monkeypatch)
        return partial(fit, growth, tmp_path, prior_draws(growth, 8), **CRAWLING)

    def test_the_last_job_goes_on_from_the_groups_jobs(self, run, whole, caplog):
        with caplog.at_level(logging.INFO, "udeuq"):
            assert_same_bits(run(max_draws=230, units=slice(None))[0], whole)
        assert caplog.text.count("from 200 draws") == 2

    def test_fixed_draws_are_the_same_however_they_are_reached(self, run, whole, caplog):
        with caplog.at_level(logging.INFO, "udeuq"):
            short, extended = (run(draws=n, units=slice(1))[0] for n in (7, 230))
        assert "Resuming" in caplog.text
        assert_same_bits(extended, {k: x[:16] for k, x in whole.items()})
        assert_same_bits(run(draws=7, units=slice(1))[0], short)
        assert_same_bits(run(draws=230)[0], {k: x[16:] for k, x in whole.items()})

    def test_a_run_that_is_stopped_again_and_again_resumes(self, run, whole):
        shares = []

        def impatient(output):
            def report(share):
                shares.append(share)
                runner.signals.stop = len(shares) in (1, 3, 6, 9, 14, 20, 23)

            return (runner := Runner(output, report))

        stops, found = 0, None
        while not found:
            try:
                found = run(max_draws=230, runner=impatient)
            except StoppedError:
                stops += 1
        assert stops >= 5
        assert_same_bits(found[0], whole)


@pytest.mark.long
def test_ranks_partial_reports_and_max_draws_in_the_workflow(tmp_path):
    keys = {"chains": 18, "warmup": 1, "max_draws": 210, "max_leapfrogs": 1}
    project = write_project(tmp_path, problems=PROBLEMS, hmc=keys)
    config = load_config(project.config)
    prepare, first, second, last = plan(config, "prepare", "chain")
    assert set(last.inputs) >= {first.output, second.output}

    def do(*works):
        for work in works:
            job.execute(Job(config, work, World(), Signals()))

    do(prepare, first)
    do(*make_plan(config, read_folders(config), Placement(), partial=True)[2:3])
    store = project.store(method="hmc")
    assert store["posterior"]["k"].shape == (16, 200) and "1 of 3 jobs" in store.attrs["partial"]
    assert store["hmc"].attrs["stopped"] == "unfinished"

    do(second)
    document, placement = config.document, Placement(ranks=2)
    schedule = RunSchedule(document.path, document.text, config.results, placement, [last], {})
    schedule.write(tmp_path / "schedule.json")
    command = ("udeuq.pipeline.job", "schedule.json", last.output, "--ranks=2")
    done = execute("python", "-m", *command, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with pytest.warns(UserWarning) as raised:
        serial = udeuq.fit(udeuq.load(project.config, "decay"), "hmc", progress=False)
    assert any("had not converged at hmc.max_draws, 210" in str(x.message) for x in raised)
    np.testing.assert_array_equal(read_shard(last.output)[0][FREE], serial[FREE])


def test_calibration_fits_each_replicate(tmp_path):
    problems = {"decay": PROBLEMS["decay"] | {"calibration": {"replicates": 2}}}
    project = write_project(tmp_path, problems=problems, hmc={"chains": 17, "warmup": 60})
    config = load_config(project.config)
    perform(config, "prepare", "replicates")
    (work,) = plan(config, "replicates")
    arrays, _ = read_shard(work.output)
    assert arrays["free"].shape[:2] == (2, 17)
    assert not list(project.results.rglob("*.checkpoint"))
    # Each posterior follows its own data.
    for free, data in zip(arrays["free"], arrays["data"], strict=True):
        k, y0 = np.split(natural(free), 2, axis=-1)
        # The normal equation for y0, which the data of another replicate miss by about 2 NOISE.
        residuals = (y0 * np.exp(-k * TIMES)).mean((0, 1)) - data
        assert abs(residuals @ np.exp(-0.4 * TIMES)) < NOISE / 4
