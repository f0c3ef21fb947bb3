"""A call's keywords, laid over its problem's settings and checked as a config's keys are."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from udeuq.api.loading import as_written
from udeuq.api.problem import Problem
from udeuq.config.document import Document, Schema
from udeuq.config.fields import Natural, override
from udeuq.pipeline.config import SHARED, ProblemSettings
from udeuq.problem.inputs import Inputs, require_sound_scheme
from udeuq.problem.process.support import require_supported, with_fewer_starts


class Seed(Schema):
    seed: Natural


def call_document(caller: str) -> Document:
    """Return a document whose errors begin with the function's name."""
    return Document(Path(caller), "", {}, {})


def with_sections(problem: Problem, given: Mapping[str, Any], seed: Any, caller: str) -> Inputs:
    """Return the problem's inputs as if its entry in the config also had the sections `given`."""
    inputs, config, call = problem._inputs, problem._config, call_document(caller)
    top = config.document.data
    refitted = (x for x in top["problems"] if inputs.name in config.refits(x))
    entry = top["problems"][next(refitted, inputs.name)]
    written = override(
        {key: top[key] for key in SHARED if key in top},
        {key: x for key, x in entry.items() if x is not None},
    )
    settings = call.validate(ProblemSettings, override(written, as_written(given)))
    # The plan must know of an engine that was given to `load`.
    solver = settings.solver.model_copy(update={"engine": problem._system.engine.solver.engine})
    settings = with_fewer_starts(inputs.model, settings.model_copy(update={"solver": solver}))
    seed = inputs.seed if seed is None else call.validate(Seed, {"seed": str(seed)}).seed
    inputs = replace(inputs, settings=settings, seed=seed)
    with call.at(("scheme",)):
        require_sound_scheme(inputs)
    with call.at(()):
        require_supported(inputs.model, settings, None)
    return inputs
