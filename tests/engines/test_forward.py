"""The forward sensitivities and the normal equations, against differences and the adjoint."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import load
from scipy import stats

from udeuq.engines.forward.normal import PackedEquations
from udeuq.inference.optimise.normal import NormalEquations, Sparsity
from udeuq.problem.scoring import ProblemScoring

# Everything that the kernel carries a slope through: networks of time and of the state, a switch,
# events, two conditions, a steady state, an initial value, and with a large `k`, stiffness.
BUSY = """
constants: {dose: 1, inflow: 0}
states: {x: x0, y: 0.5}
parameters:
  x0: {prior: "lognormal(0, 1)"}
  k: {prior: "lognormal(0, 1)"}
  sigma: {prior: "lognormal(-1, 1)"}
networks:
  drive: {inputs: [t], hidden: [3], bounds: [0, 2]}
  uptake: {inputs: [x, y], hidden: [3], activation: softplus, bounds: [0, 1]}
equations:
  x: inflow + drive * where(t > 1.2, 1, 0.5) - x - uptake * x
  y: k * (x - y)
observables:
  x: normal(x, sigma * (1 + x))
  y: lognormal(log(y), sigma)
conditions:
  dosed: {dose: 2 * x0}
  rested: {dose: 0.5}
equilibrate:
  rested: {inflow: 2}
events:
  - {at: [0.7, 2], set: {x: x + dose}}
"""
TIMES = [0, 0.5, 1, 1.5, 2, 3]
ROWS = [f"{c},{t},{1 + t / 3},{2 - t / 2}" for c in ("dosed", "rested") for t in TIMES]
TABLE = "\n".join(["condition,time,x,y", *ROWS])


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    settings = {"solver": {"rtol": 1e-9, "atol": 1e-11}, "data": {"condition": "condition"}}
    problem = load(tmp_path_factory.mktemp("busy"), BUSY, TABLE, **settings)
    scoring, rows = ProblemScoring(problem._system, problem._observations), problem._observations
    points = np.random.default_rng(0).normal(0, 0.5, (11, problem._system.model.dim))
    points[3, 1] = np.log(1e6)  # stiff
    points[5] = np.nan

    def expand(u, until):
        return scoring.expand(u, rows.value, rows.time <= until, until)

    assert scoring.forward
    return scoring, jax.jit(jax.vmap(expand, (0, None))), points


def test_the_expansion_is_the_jacobian_squared_under_the_information(busy):
    scoring, expand, points = busy
    found, rows, dim = expand(points, 3.0), scoring.rows, points.shape[1]
    engine = scoring.system.engine
    read = jax.jit(jax.vmap(lambda u: scoring._arguments(engine, rows.value, None, u)[0]))
    for i in (0, 3, 10):
        steps = 1e-4 * np.eye(dim)
        values = np.asarray(read(points[i] + np.concatenate([steps, -steps, 0 * steps[:1]])))
        (centre, scale), jacobian = values[-1], (values[:dim] - values[dim:-1]) / 2e-4
        y = np.where(rows.observable == 1, np.log(rows.value), rows.value)
        z = (y - centre) / scale
        gradient = jacobian[:, 0] @ (-z / scale) + jacobian[:, 1] @ ((1 - z**2) / scale)
        assert_allclose(found.gradient[i], gradient, rtol=1e-4, atol=1e-5 * np.abs(gradient).max())
        spread = np.sqrt(1 + np.maximum(z**2, 0.01))
        slopes = np.hstack([jacobian[:, 0] / scale, jacobian[:, 1] * spread / scale])
        assert_allclose(found.slopes[i], slopes, atol=2e-5 * np.abs(slopes).max())
        assert_allclose(found.curvature[i], found.slopes[i] @ found.slopes[i].T, atol=1e-10)
        terms = stats.norm.logpdf(y, centre, scale) - y * (rows.observable == 1)
        assert_allclose(found.terms[i], terms, rtol=1e-6)


@pytest.mark.optimised
def test_a_failed_fit_has_no_gradient_and_changes_no_bit_of_another(busy):
    _, expand, points = busy
    found, alone = (
        expand(points, 3.0),
        expand(np.where(np.arange(11)[:, None] == 7, points, np.nan), 3.0),
    )
    assert found.status[5] != 0
    assert np.isnan(found.gradient[5]).all()
    assert np.isfinite(np.delete(found.gradient, 5, axis=0)).all()
    assert_array_equal(alone.gradient[7], found.gradient[7])
    assert_array_equal(alone.curvature[7], found.curvature[7])


def test_a_window_counts_only_its_own_rows(busy):
    scoring, expand, points = busy
    whole, early = expand(points, 3.0), expand(points, 1.0)
    inside = np.tile(scoring.rows.time <= 1, 2)
    assert_allclose(early.slopes[0], whole.slopes[0] * inside[None], atol=1e-6)
    assert not jnp.allclose(early.gradient[0], whole.gradient[0], rtol=0.1)


@pytest.mark.parametrize(
    ("shared", "subjects", "each"), [(1, 1, 0), (19, 1, 0), (0, 3, 1), (16, 5, 3)]
)
def test_packed_equations_agree_with_numpy(busy, shared, subjects, each):
    rng, rows = np.random.default_rng(shared), 13
    dim = shared + subjects * each + 1  # the last place never moves
    order, of_row = rng.permutation(dim - 1), rng.integers(max(subjects - 1, 1), size=rows)
    own = order[shared:].reshape(subjects, each)
    sparsity = Sparsity(dim, order[:shared], own, of_row)
    equations = PackedEquations(sparsity, busy[0].forward.library)
    jacobian = np.zeros((dim, 2, rows))
    for row, subject in enumerate(of_row):
        jacobian[[*order[:shared], *own[subject]], :, row] = rng.normal(size=(shared + each, 2))
    roots, scores = rng.normal(size=(2, 2, rows)), rng.normal(size=(2, rows))
    packed = np.tensordot(sparsity.tangents, jacobian, 1)
    slopes, curvature, gradient = map(np.asarray, equations.square(packed, roots, scores))

    dense = np.einsum("kar,dar->dkr", roots, jacobian).reshape(dim, -1)
    square, x, change = dense @ dense.T, rng.normal(size=dim), rng.normal(size=2 * rows)
    assert_allclose(gradient, np.tensordot(jacobian, scores), atol=1e-12)
    assert_allclose(equations.dense_slopes(slopes), dense, atol=1e-12)
    assert_allclose(equations.dense_curvature(curvature), square, atol=1e-12)
    assert_allclose(equations.diagonal(curvature), np.diag(square), atol=1e-12)
    assert_allclose(equations.multiply(curvature, x), square @ x, atol=1e-11)
    assert_allclose(equations.pull(slopes, change), dense @ change, atol=1e-12)
    added, moves = rng.uniform(0.1, 1, dim), (np.arange(dim) % 4 != 2) & (np.arange(dim) < dim - 1)
    expected = np.zeros(dim)
    expected[moves] = np.linalg.solve((square + np.diag(added))[moves][:, moves], x[moves])
    found = jax.vmap(equations.solver(curvature, added, ~moves))(np.stack([x, np.nan * x, 2 * x]))
    assert_allclose(found[::2], [expected, 2 * expected], atol=1e-10)
    assert np.isnan(found[1]).all()
    for kind in (equations, NormalEquations(sparsity)):  # a failed fit keeps its old matrices
        old = kind.square(packed, roots, scores)[:2]
        every = np.stack([scores, np.nan * scores, 1e200 * scores])
        *new, gradients = jax.vmap(partial(kind.square, 2 * packed, roots, old=old))(every)
        for x, before, factor in zip(new, old, (2, 4), strict=True):
            assert_allclose(x, [factor * before, before, before], atol=1e-11)
        assert list(np.isfinite((gradients**2).sum(axis=1))) == [True, False, False]


# Its solution is a sum of exponentials. Subjects differ in their doses, and the last has none.
DOSED = """
doses: {gut: {bioavailability: share}}
states: {gut: x0, blood: 0}
parameters:
  x0: {prior: "lognormal(0, 1)"}
  ka: {prior: "lognormal(1, 0.1)"}
  sigma: {prior: "lognormal(0, 1)"}
  k: {per: condition, prior: "lognormal(-1, 1)"}
  share: {per: condition, prior: "lognormal(0, 1)"}
equations: {gut: -ka * gut, blood: ka * gut - k * blood}
observables: {DV: "normal(blood + gut, sigma)"}
"""
# Each row is a subject, a time and a dose. Without a dose, it is an observation.
RECORDS = [(0, 0, 2), (0, 0, 0), (0, 1, 0), (0, 2, 1), (0, 3, 0), (0, 3, 3), (0, 5, 0)]
RECORDS += [*((1, 1 + t / 4, 1) for t in range(60)), (1, 17, 0), (2, 1, 0), (2, 2, 0)]


def dosed_predictions(u):
    (x0, ka), predictions = jnp.exp(u[:2]), []
    for i, (subject, time, dose) in enumerate(RECORDS):
        if not dose:
            k, share = jnp.exp(u[3 + subject]), jnp.exp(u[6 + subject])
            times, doses = np.array([(0, 0)] + [x[1:] for x in RECORDS[:i] if x[0] == subject]).T
            amounts, gut = (share * doses).at[0].set(x0), jnp.exp(-ka * (time - times))
            predictions.append(
                amounts @ (gut + ka / (ka - k) * (jnp.exp(-k * (time - times)) - gut))
            )
    return jnp.stack(predictions)


@pytest.mark.parametrize("by_differences", [False, True])
def test_doses_within_one_solve_and_shared_tangents_give_the_closed_form(tmp_path, by_differences):
    lines = [f"{i},{t},{dose},1,{int(dose > 0)}" for i, t, dose in RECORDS]
    # Each interval between doses has a budget of its own, and all of them together need more.
    solver = {"rtol": 1e-8, "atol": 1e-10, "max_steps": 150}
    problem = load(tmp_path, DOSED, "\n".join(["ID,TIME,AMT,DV,EVID", *lines]), solver=solver)
    system, rows = problem._system, problem._observations
    scoring, u = ProblemScoring(system, rows, np.arange(9)), np.linspace(-0.5, 0.4, 9)
    assert system.engine.takes_doses and len(scoring.sparsity.tangents) == 5
    if by_differences:  # whose gradient is the adjoint's
        scoring.forward = None
    u[1] = 1
    found = jax.jit(scoring.expand)(u, rows.value, np.ones(len(rows), bool), None)

    def nll(u):
        return -jax.scipy.stats.norm.logpdf(1, dosed_predictions(u), jnp.exp(u[2])).sum()

    value, gradient = jax.jit(jax.value_and_grad(nll))(u)
    assert_allclose(-found.terms.sum(), value, rtol=1e-7)
    assert_allclose(found.gradient, gradient, rtol=1e-6, atol=1e-8)
    slopes = scoring.equations.dense_slopes(found.slopes)[:, : len(rows)] * np.exp(u[2])
    expected = jax.jit(jax.jacfwd(dosed_predictions))(u).T
    assert_allclose(slopes, expected, atol=1e-3 if by_differences else 1e-6)
