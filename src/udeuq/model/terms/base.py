"""What a learned function must give."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from udeuq.config.fields import OneOrMore
from udeuq.model.calls import Site, Template
from udeuq.model.distributions import Distribution
from udeuq.model.families import FAMILIES
from udeuq.model.graph import ZERO, Node
from udeuq.model.parameters import Parameter, Transform
from udeuq.model.schema import ParameterEntry
from udeuq.model.scope import Scope
from udeuq.model.terms.constraints import ConstraintKeys, Constraints
from udeuq.model.terms.sizes import OutputSize, Sizes

MAX_FREE = 100_000  # in a whole model
STANDARD = Distribution("normal", (0.0, 1.0))

Priors = tuple[tuple[int, Distribution], ...]


class TermEntry(ConstraintKeys):
    """What a model file says of one term, less its `kind`."""

    inputs: Annotated[list[str], Field(min_length=1), OneOrMore]
    # If it is shared across an index: each entry's inputs, by its subscripts. `indices/` writes it.
    entries: dict[str, list[str]] = Field(default_factory=dict)

    _sizes: Sizes | None = None

    @property
    def sizes(self) -> Sizes:
        """Return what the data say of a term that `follows_data`; until then, placeholders."""
        outputs = [OutputSize()] * len(self.output_names(""))
        return self._sizes or Sizes([(0.0, 1.0)] * len(self.inputs), outputs, False, False)

    def every_output(self, name: str) -> list[str]:
        return [x + each for x in self.output_names(name) for each in self.entries or [""]]

    def output_names(self, name: str) -> list[str]:
        """Return the names by which expressions use the term `name`."""
        return [name]

    def hyperparameters(self, name: str) -> dict[str, ParameterEntry]:
        """Return the term's own parameters. They follow the file's, and are reported like them.

        For an empty `prior`, `Term.build` puts one in `scope.priors`.
        """
        return {}


class Affine(NamedTuple):
    """Weights that act only through `location + scale × weight`."""

    places: Sequence[int]  # among the term's weights
    scale: Node  # one for all, or a vector
    location: Node = ZERO


@dataclass(frozen=True)
class Term:
    """A learned function, with its own free values: its *weights*.

    A new kind gives `section`, `kind`, `Entry` and `build`. If its weights are not independent
    under the prior, it also gives `log_prior` and `prior_quantiles`.
    """

    section: ClassVar[str]  # of the model file
    kind: ClassVar[str | None] = None  # what an entry's `kind` must say; None if it has none
    Entry: ClassVar[type[TermEntry]]
    # What an engine must declare to solve a model with this term. See `model/features.py`.
    needs: ClassVar[frozenset[str]] = frozenset()
    holds: ClassVar[tuple[str, ...]] = ()  # the keys of `constraints.py` that `build` heeds

    inputs: tuple[Node, ...]
    outputs: tuple[Node, ...]  # in the order of `Entry.output_names`
    # Runs of consecutive weights: how many, and the prior of each. It covers the real line.
    priors: Priors
    _: KW_ONLY
    unseen: int = (
        0  # how many of its last weights act only past the data, so that no fit moves them
    )
    scales: tuple[str, ...] = ()  # the parameters that scale the weights
    # If it is shared across an index, the inputs of the entries after the first.
    other_inputs: tuple[tuple[Node, ...], ...] = ()
    # Its outputs at any inputs, and the inputs at which the model calls it. See `model/calls.py`.
    template: Template = Template()  # noqa: RUF009
    calls: tuple[Site, ...] = ()
    # The name of each estimated length scale, with the shortest one that the term can resolve.
    finest: tuple[tuple[str, float], ...] = ()
    ranges: tuple[
        tuple[float, ...], ...
    ] = ()  # of each input, within which the term has its detail
    bounds: tuple[tuple[float, float], ...] = ()  # of each output
    constraints: Constraints = Constraints()  # noqa: RUF009
    forecasts: bool = True  # whether its band widens for the time past the data

    # What its prior takes from the data. See `problem/scaling`.
    follows_data: bool = False  # whether it takes anything
    needs_ranges: bool = False  # whether it takes its inputs' ranges
    outputs_to_size: tuple[int, ...] = ()  # the positions of the outputs whose size it takes
    may_be_per_capita: bool = False  # whether an output may be made to vanish with its inputs

    # What samplers can use. If these products are held, its hyperparameters do not change the term.
    noncentred: tuple[Affine, ...] = ()
    # For each output, its pivot: the weight's index or the parameter's name that sets its level.
    pivots: tuple[int | str, ...] = ()
    features: tuple[Node, ...] = ()  # each output less that level, before the map into its bounds

    @classmethod
    def build(cls, scope: Scope, name: str, entry: Any, inputs: tuple[Node, ...]) -> "Term":
        """Expand an entry into graph nodes.

        `graph.weight(name, i)` is weight `i`, and `scope.names` holds the hyperparameters.
        """
        raise NotImplementedError

    @property
    def sites(self) -> list[Site]:
        """All the inputs at which the model uses it: those of its entries, and then the calls."""
        return [self.inputs, *self.other_inputs, *self.calls]

    @property
    def uses(self) -> list[Node]:
        """Its outputs, and then those of each call."""
        return [*self.outputs, *(x for site in self.calls for x in self.template.at(site))]

    @property
    def size(self) -> int:
        return sum(count for count, _ in self.priors)

    @property
    def weight_priors(self) -> list[tuple[int, Parameter]]:
        """Each run of weights: how many, and the parameter that each of them is."""
        return [(count, Parameter(Transform(), x, prior_on_free=True)) for count, x in self.priors]

    @property
    def nominal(self) -> np.ndarray:
        """The weights `[size]` at which `loglik` evaluates."""
        return np.zeros(self.size)

    def expand(self, weights: Any) -> Any:
        """Return, in JAX, the free `weights[size]` with any fixed ones put in among them."""
        return weights

    def log_prior(self, weights: Any) -> Any:
        """Return, in JAX, the normalised log density of `weights[size]`."""
        counts, priors = [x for x, _ in self.priors], [x for _, x in self.priors]
        if len(priors) > 1 and len({prior.family for prior in priors}) == 1:
            # Hundreds of short runs would be slow to compile one by one.
            args = np.repeat([prior.args for prior in priors], counts, axis=0)
            return FAMILIES[priors[0].family].log_density(weights, *args.T).sum()
        return sum(prior.log_density(weights[run]).sum() for run, prior in self._runs())

    def prior_quantiles(self, q: np.ndarray) -> np.ndarray:
        """Return weights `[..., size]` that follow the prior if `q[..., size]` is uniform."""
        runs = [prior.free_quantile(q[..., run]) for run, prior in self._runs()]
        return np.concatenate(runs or [q], -1)

    def start_quantiles(self, q: np.ndarray) -> np.ndarray:
        """Return the weights from which optimisers start, at the quantiles `q[..., size]`."""
        return self.prior_quantiles(q)

    def spread_quantiles(self, q: np.ndarray, courses: Sequence[np.ndarray | None]) -> np.ndarray:
        """Return starting weights under which the term varies over the whole span of the data.

        `courses` has each input's values over that span, or None if only a fit can tell them.
        """
        return self.start_quantiles(q)

    def _runs(self) -> Iterator[tuple[slice, Parameter]]:
        first = 0
        for count, prior in self.weight_priors:
            yield slice(first, first + count), prior
            first += count
