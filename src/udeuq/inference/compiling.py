"""Compiling so that chains, problems and replicates can share the result."""

import functools
import logging
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.extend.core import jaxprs_in_params

from udeuq.inference.closures import Closure, Withheld, traced_form

# For programs that run briefly: they compile in about half the time, and round differently.
FAST_COMPILE_FLAGS: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False}
# For those whose heavy arithmetic is in native kernels.
LIGHTLY_OPTIMISED = FAST_COMPILE_FLAGS | {
    "xla_backend_optimization_level": 1,
    "xla_cpu_parallel_codegen_split_count": 1,
    # It makes two kernels of each sum of over 32 numbers.
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
    # Under its usual order XLA hands small kernels to another thread, at more than their cost.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
# It takes a quarter of the time to compile, and up to three times as long to run.
UNOPTIMISED = LIGHTLY_OPTIMISED | {"xla_backend_optimization_level": 0}
# To optimise an operation takes about as long as it would save on so many numbers.
REPAYING_NUMBERS = 1_000_000
UNKNOWN_PASSES = 1000  # of a loop within a program
AT_MOST_ONCE = "at_most_once"  # the scope of a loop that makes one pass or none
MOST_PROGRAMS = 64  # that outlast their problems; a fit needs about 20
# JAX's settings that a program depends on.
SETTINGS = ("jax_enable_x64", "jax_disable_most_optimizations", "jax_numpy_rank_promotion")

log = logging.getLogger("udeuq")


class CompileEffort(NamedTuple):
    """How much a program will run."""

    is_brief: bool
    is_light: bool
    calls: int  # 0 if it may be any number


class SharedProgram(NamedTuple):
    """What was compiled for one structure of function."""

    program: "Lowered | None"  # None if it needs the values of the data
    kept: list[Any]  # alive, since the structure has their addresses


_PROGRAMS: OrderedDict[Any, SharedProgram] = OrderedDict()
# One thread traces at a time, so that none repeats another's. XLA compiles outside this lock.
_COMPILING = threading.RLock()


class _Remembered:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._cached, self._lock = functools.lru_cache(1)(function), threading.Lock()

    def __call__(self, *args: Any) -> Any:
        with self._lock:
            return self._cached(*args)


def shared(function: Callable[..., Any]) -> Callable[..., Any]:
    """Remember the last result. A thread that asks while another computes it waits for that."""
    return _Remembered(function)


class Lowered:
    """A traced program. The first thread that needs it compiles it, and others wait for that."""

    def __init__(self, lowered: Any, options: dict[str, Any] | None, lifted: Any) -> None:
        self._program, self._options, self._lifted = lowered, options, lifted
        self._lock, self._is_compiled = threading.Lock(), False

    def compiled(self, data: list[Any]) -> Callable[..., Any]:
        """Return the program on these data, as a function of the arguments' leaves."""
        with self._lock:
            if not self._is_compiled:
                self._program, self._is_compiled = self._program.compile(self._options), True
        return partial(self._program, self._lifted, jax.device_put(data))


class _Compiled:
    def __init__(self, function: Callable[..., Any], effort: CompileEffort) -> None:
        self._function, self._effort = function, effort
        self._found: dict[Any, tuple[Lowered, list[Any]]] = {}
        self._runs: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        signature = tree, _types(leaves), jax.config.jax_default_device  # type: ignore[attr-defined]
        if signature not in self._runs:
            with _COMPILING:
                if signature not in self._found:
                    self._found[signature] = self._find(args, signature)
            program, data = self._found[signature]
            self._runs[signature] = program.compiled(data)
        return self._runs[signature](leaves)

    def _find(self, args: tuple[Any, ...], signature: Any) -> tuple[Lowered, list[Any]]:
        """Return the program and its data, tracing it if need be."""
        try:
            closure = Closure(self._function)
            if program := _shared_program(closure, args, signature, self._effort):
                return program, closure.data
        except Exception:  # a fault of the function's own is raised again below
            log.debug("A program is traced for each problem.", exc_info=True)
        return _lower(lambda _, *rest: self._function(*rest), [], args, self._effort), []


def _shared_program(
    closure: Closure, args: tuple[Any, ...], signature: Any, effort: CompileEffort
) -> Lowered | None:
    """Return the program of this structure, or None if it is known to have none."""
    data, settings = closure.data, [jax.config.values[x] for x in SETTINGS]
    key = closure.structure, _types(data), signature, effort, *settings
    if key not in _PROGRAMS:
        if len(_PROGRAMS) >= MOST_PROGRAMS:
            _PROGRAMS.popitem(last=False)
        try:
            program = _lower(lambda x, *rest: closure.rebuilt(x)(*rest), data, args, effort)
        except Exception:
            _PROGRAMS[key] = SharedProgram(None, closure.kept)
            raise
        _PROGRAMS[key] = SharedProgram(program, closure.kept)
    _PROGRAMS.move_to_end(key)
    return _PROGRAMS[key].program


traced_form.register(_Remembered, lambda _: Withheld())
traced_form.register(_Compiled, lambda _: Withheld())


def shared_jit(
    function: Callable[..., Any], fast_compile: bool = False, calls: int = 0, light: bool = False
) -> Callable[..., Any]:
    """Return `function` compiled, with the data and random keys that it closes over as arguments.

    JAX would write them into the program, which would then serve no other seed or data set. Within
    a process, a function of the same structure as an earlier one is not even traced. It is traced
    on a copy (see `closures.py`), so it must be pure. Do not call the result under a trace.

    `fast_compile` is for a program that runs briefly, and `light` for one that mostly calls native
    kernels. `calls` is about how often it is called, or passes through its outer loop, and lets one
    with small arrays go unoptimised. These can change the last bits, so they must not follow the
    work's extent or placement.
    """
    return _Compiled(function, CompileEffort(fast_compile, light, calls))


def unless(skip: Any, function: Callable[[Any], Any], state: Any) -> Any:
    """Return `function(state)`, or `state` if `skip`. A `cond` would copy what does not change."""
    with jax.named_scope(AT_MOST_ONCE):
        return jax.lax.fori_loop(0, 1 - skip, lambda _, x: function(x), state)


def forget_programs() -> None:
    """Have later functions traced afresh, as is needed once the code that they call has changed."""
    with _COMPILING:
        _PROGRAMS.clear()


def _types(leaves: list[Any]) -> tuple[Any, ...]:
    return tuple([(getattr(x, "shape", ()), getattr(x, "dtype", type(x))) for x in leaves])


def _lower(
    function: Callable[..., Any], data: list[Any], args: tuple[Any, ...], effort: CompileEffort
) -> Lowered:
    """Return the program of `function(data, *args)`."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)(data, *args)
    # Times are arguments too, so that JAX's cache serves other designs of the same shape. Indices
    # and masks are not, since XLA does better when it knows them.
    lifted = {
        i: jax.device_put(x)
        for i, x in enumerate(traced.consts)
        if jnp.issubdtype(x.dtype, jnp.floating) or jnp.issubdtype(x.dtype, jax.dtypes.prng_key)
    }

    def run(given: dict[int, Any], data: list[Any], leaves: list[Any]) -> Any:
        consts = [given.get(i, x) for i, x in enumerate(traced.consts)]
        outputs = jax.core.eval_jaxpr(traced.jaxpr, consts, *data, *leaves)
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    lowered = jax.jit(run).lower(lifted, data, jax.tree.leaves(args))
    return Lowered(lowered, _options(traced, effort), lifted)


def _options(traced: Any, effort: CompileEffort) -> dict[str, Any] | None:
    """Return the compiler's options under which compiling and running take the least time."""
    if effort.calls:
        sizes = list(_sizes(traced.jaxpr, outermost=True))
        if effort.calls * sum(sizes) <= REPAYING_NUMBERS * len(sizes):
            return UNOPTIMISED
    if effort.is_light:
        return LIGHTLY_OPTIMISED
    return FAST_COMPILE_FLAGS if effort.is_brief else None


def _sizes(jaxpr: Any, outermost: bool = False) -> Iterator[int]:
    """Yield about how many numbers each operation works on, in one call."""
    for equation in jaxpr.eqns:
        name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
        repeats = name == "while" and AT_MOST_ONCE not in str(equation.source_info.name_stack)
        passes = UNKNOWN_PASSES if repeats and not outermost else 1
        passes = equation.params["length"] if name == "scan" else passes
        yield from (passes * size for x in inner for size in _sizes(x))
        if not inner:
            read = equation.invars if name.startswith(("reduce", "dot")) else []
            yield max((getattr(x.aval, "size", 1) for x in [*equation.outvars, *read]), default=0)
