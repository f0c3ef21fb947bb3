"""Calling the compiled trajectories."""

import ctypes
import functools
import math
import time
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from udeuq.data.observations import Observations
from udeuq.engines.capabilities import CHEAP_GRADIENT
from udeuq.engines.cheap.codegen import generate
from udeuq.engines.cheap.plan import table_maker
from udeuq.engines.compiler.build import build
from udeuq.engines.compiler.tracing import UnsupportedError
from udeuq.engines.cuda.choose import build_on_gpu
from udeuq.engines.cuda.leapfrog import RunLeapfrog, gpu_leapfrog
from udeuq.engines.cuda.scope import for_chains
from udeuq.engines.system import System
from udeuq.inference.compiling import shared
from udeuq.inference.geometry import Flow, Geometry, TrajectoryEnd, TrajectoryStart, runaway
from udeuq.model.families import FAMILIES
from udeuq.model.families.correlated import NORMAL, Correlated
from udeuq.runtime.threads import spare_threads

COARSEST = 32  # steps over a condition's span
WIDEST_UNIT = 1e16  # a density's slope squares its scale, and float32 ends near 1e38
GPU_STEPS = 8  # a shorter trajectory does not repay the copies to a GPU and back
# The least work that repays a thread, in seconds: in a call, for which it must be woken, and in
# each gradient, whose sum it must hand over.
WORTH_WAKING, WORTH_SHARING = 2e-4, 1e-5
TIMED = 32  # one call in so many, since reading the clock costs as much as a gradient
VARYING = slice(4, 6)  # the numbers of a `Trajectories` that each call sets


class StepGrid(NamedTuple):
    """The tables of one grid, as the kernel takes them."""

    plan: list[Any]  # the fields of its `Plan`
    struct: Any  # the same for C, which holds the addresses of those arrays
    conditions: int
    moves: int  # steps, over all conditions


class CheapGradient:
    """One problem's cheap gradient, on grids of any number of steps.

    Making one raises `UnsupportedError` or `BuildError` if there can be none.
    """

    def __init__(self, system: System, rows: Observations) -> None:
        _require_support(system, rows)
        self.system, self.rows, self.program = system, rows, generate(system, rows)
        library = build(self.program.source + '#include "cheap/entry.h"\n')
        kernel = ctypes.CDLL(str(library))
        self.call, self.lanes = kernel.udeuq_leapfrog, kernel.udeuq_lanes()
        self._features = kernel.udeuq_features
        self.pace = 0.0  # seconds for one step of the grid, in one pack of chains; 0 if unknown
        self.on_gpu = shared(self._on_gpu)
        self._tables = table_maker(system, rows, self.program)
        self.grid = functools.lru_cache(8)(self._grid)
        self.limit = np.array([runaway(system.model.dim)])

    def flow(self, geometry: Geometry, chains: int) -> Flow:
        """Return the trajectories of so many chains. Each level has 1.4 times the last's steps."""
        return KernelFlow(self, geometry, np.zeros((chains, 0)))

    def arguments(self, level: int, geometry: Geometry, start: TrajectoryStart) -> np.ndarray:
        """Return the arguments `[chain, row, argument]` of the rows' densities, at the ends."""
        arguments = np.zeros((len(start.position), len(self.rows), self.program.arguments))
        KernelFlow(self, geometry, arguments)(level, start)
        return arguments

    def features(
        self, u: np.ndarray, reference_inputs: np.ndarray, pivots: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the features `[point, feature]` at `u[point, dim]`, and their Jacobians."""
        features = np.empty((len(u), len(reference_inputs) * len(pivots)))
        jacobians = np.empty((*features.shape, u.shape[1]))
        given = [np.ascontiguousarray(x, float) for x in (u, reference_inputs)]
        if self._features(_struct([features, jacobians, len(u), *given, pivots])):
            raise MemoryError("no room to tune the trajectories. Ask for more memory.")
        return features, jacobians

    def _grid(self, level: int, coarsening: tuple[int, ...], midpoints: bool) -> StepGrid:
        # Costly forcings are read once for three steps, and interpolated.
        substeps = 3 if self.program.forced and level else 1
        steps = np.round(COARSEST * 2 ** ((level - np.array(coarsening)) / 2) / substeps)
        tables = self._tables(tuple(steps))
        *usual, delays = tables.values()
        conditions, moves = len(tables["conditions"]), max(len(tables["moves"]) * substeps, 1)
        plan = [*usual, conditions, len(tables["numbers"]), substeps, midpoints, delays]
        return StepGrid(plan, _struct(plan), conditions, moves)

    @staticmethod
    def threads(packs: int, conditions: int, seconds: float, gradients: int) -> tuple[int, int]:
        """Return how many packs run at once, and how many threads share the conditions of each.

        `seconds` is the time of one pack's gradient. The answer changes no bit of the result.
        """
        worthwhile = int(packs * gradients * seconds / WORTH_WAKING)
        if worthwhile < 2:
            return 1, 1
        spare = min(spare_threads(), worthwhile)
        most = max(min(conditions, int(seconds / WORTH_SHARING)), 1)

        def turns(at_once: int) -> float:
            return math.ceil(packs / at_once) / min(spare // at_once, most)

        # Packs need no handing over, so they win a tie.
        at_once = min(range(min(packs, spare), 0, -1), key=turns)
        return at_once, min(spare // at_once, most)

    def _on_gpu(self) -> RunLeapfrog:
        return build_on_gpu(lambda x: gpu_leapfrog(self.program.source, self.system.model, x))[0]


class KernelFlow:
    """The kernel's trajectories in one geometry. Their arrays are laid out once, for all calls."""

    def __init__(self, gradient: CheapGradient, geometry: Geometry, arguments: np.ndarray) -> None:
        self.gradient, self.coarsening = gradient, tuple(geometry.coarsening.tolist())
        self.midpoints = bool(geometry.midpoints)
        self.chains = chains = len(arguments)
        self.packs = math.ceil(chains / gradient.lanes)
        self.suits_gpu = for_chains(gradient.system.engine.solver.engine, chains)
        self.position, self.momentum, self.shift = np.zeros((3, chains, len(geometry.scales.T)))
        self.taken, self.step, self.beta = np.zeros((3, chains))
        matrix = np.ascontiguousarray(geometry.matrix, np.float32)
        matrices = len(matrix) if matrix.ndim == 3 else 1
        # The fields of a `Trajectories`.
        self.paths = [
            *(self.position, self.momentum, self.taken, arguments),
            *(0, 0, chains, arguments.size // chains, len(geometry.layout.block), matrices),
            *(matrix, gradient.limit, self.step, self.beta, self.shift),
            *(_by_chain(geometry.scales, 1, chains), _by_chain(geometry.shear, 2, chains)),
            *(np.ascontiguousarray(x) for x in (geometry.reference_inputs, *geometry.layout)),
        ]
        self.struct, self.calls = _struct(self.paths), 0

    def __call__(self, level: int, start: TrajectoryStart) -> TrajectoryEnd:
        gradient = self.gradient
        grid = gradient.grid(level, self.coarsening, self.midpoints and not level)
        self.position[:], self.momentum[:], self.step[:], self.beta[:] = start[:4]
        if is_shifted := start.shift is not None:
            self.shift[:] = start.shift
        self.paths[VARYING] = self.struct[VARYING] = int(start.steps), is_shifted
        if self.suits_gpu and start.steps >= GPU_STEPS:
            gradient.on_gpu()(grid.plan, self.paths, self.chains)
        else:
            self._on_cpu(grid, start.steps)
        return TrajectoryEnd(self.position.copy(), self.momentum.copy(), self.taken.copy())

    def _on_cpu(self, grid: StepGrid, steps: int) -> None:
        gradient, seconds = self.gradient, self.gradient.pace * grid.moves
        threads = gradient.threads(self.packs, grid.conditions, seconds, steps + 1)
        is_timed, self.calls = threads == (1, 1) and not self.calls % TIMED, self.calls + 1
        began = time.thread_time() if is_timed else 0
        if gradient.call(grid.struct, self.struct, *threads):
            raise MemoryError("no room for the tape of a trajectory. Ask for more memory.")
        if is_timed:
            gradients = self.packs * (self.taken.max() + 1)
            gradient.pace = (time.thread_time() - began) / (gradients * grid.moves)


def _require_support(system: System, rows: Observations) -> None:
    """Raise `UnsupportedError` if the model, in the observed conditions, has no cheap gradient."""
    model, conditions = system.model, list(system.conditions.values())
    observed = [conditions[i] for i in np.unique(rows.condition)]
    if lacking := CHEAP_GRADIENT.unsupported(model, system.engine.dynamics, observed):
        raise UnsupportedError(next(iter(lacking.values())))
    for i, (name, observable) in enumerate(model.observables.items()):
        family, is_censored = FAMILIES[observable.family], rows.censoring[rows.rows(i)].any()
        if isinstance(family, Correlated) and (is_censored or family.name not in NORMAL):
            kind = "censored" if is_censored else family.name
            raise UnsupportedError(f"the errors of {name} persist, and its rows are {kind}")
        size = np.abs(rows.value[rows.rows(i)]).max(initial=0)
        if size and not 1 / WIDEST_UNIT < size < WIDEST_UNIT:
            raise UnsupportedError(f"the units of {name} are too large or too small for float32")


def _by_chain(value: Any, rank: int, chains: int) -> np.ndarray:
    """Return a row for each chain, from such rows or from one for all. A row has this `rank`."""
    value = np.asarray(value)
    rows = np.empty((chains, *value.shape[value.ndim - rank :]))
    rows[...] = value
    return rows


def _struct(fields: Iterable[Any]) -> Any:
    """Return a C struct of addresses and whole numbers, of eight bytes each."""
    words = [x.ctypes.data if isinstance(x, np.ndarray) else int(x) for x in fields]
    return (ctypes.c_int64 * len(words))(*words)
