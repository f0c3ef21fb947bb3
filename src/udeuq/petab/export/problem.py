"""A model, its data and one free vector, as the files of a PEtab problem."""

import io
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import h5py
import numpy as np
import pandas as pd
from ruamel.yaml import YAML

from udeuq.data.observations import Observations
from udeuq.model.conditions import Condition
from udeuq.model.graph import TIME, Node, apply, node, ordered, rewrite
from udeuq.model.load import LOG_FLOOR
from udeuq.model.parameters import Parameter, Transform
from udeuq.model.symbolic import Model
from udeuq.model.terms.network import Network
from udeuq.petab.export import networks
from udeuq.petab.export.experiments import RUNNING, gate, leaf, periods, with_pieces
from udeuq.petab.export.networks import Weights
from udeuq.petab.export.priors import needs_free_value, parameter_row
from udeuq.petab.export.sbml import Contents, sbml_text
from udeuq.petab.export.text import FormulaWriter, inexpressible

INDEX = "problem.yaml"
NOISE = {"normal": "normal", "laplace": "laplace"}
NOISE |= {"lognormal": "log-normal", "loglaplace": "log-laplace"}
TABLES = ("parameter", "observable", "measurement", "condition", "experiment", "mapping")
# A problem needs this table even if nothing is estimated.
EMPTY = {"parameter": ["parameterId", "lowerBound", "upperBound", "nominalValue", "estimate"]}


def require_expressible(model: Model, rows: Observations | None) -> None:
    """Refuse a model or data with anything that PEtab cannot express."""
    if model.process:
        raise inexpressible("process noise")
    if model.correlated:
        raise inexpressible("`correlated_errors`")
    if model.subjects:
        raise inexpressible("subjects: `per: condition`, `covariates` and `doses`")
    for name, term in model.terms.items():
        if "monotone" in term.constraints.stated:
            raise inexpressible(f"`monotone`, which {name} has")
        # Such a term is also evaluated at its points, and SciML gives a network one set of inputs.
        reads = [x for x in ordered(term.template.roots) if x.op == "network" and x.label == name]
        if len(reads) > 1:
            remedy = "It can hold points on a bound, or one point of a network with one input."
            raise inexpressible(f"`through` as {name} has it", remedy)
    for name in model.terms.keys() - model.networks.keys():
        raise inexpressible(f"the function {name}", "Make it a network, or a formula.")
    for name in (k for k, x in model.terms.items() if x.calls):
        raise inexpressible(f"the calls of {name} at other inputs")
    for name in (k for k, x in model.expressions.items() if "increment" in x.uses):
        raise inexpressible(f"`increment`, which {name} uses")
    for name, (family, args) in model.observables.items():
        if family not in NOISE:
            raise inexpressible(f"the {family} noise of {name}", f"It has {', '.join(NOISE)}.")
        words = [*model.reporting.get(name, ()), *(x.op for x in ordered(args))]
        for word in (x for x in words if x in ("delayed", "reported", "weekday", "increment")):
            raise inexpressible(f"`{word}`, which {name} uses")
    instant = [x for each in model.observables.values() for x in each.args]
    instant += [x for event in model.events for x in event.roots]
    inputs = (x for x in ordered(instant) if x.op == "input")
    for name in (x.label[0] for x in inputs if "backward" in x.label[1:]):
        raise inexpressible(f"the input {name}, carried backward, in an observable or an event")
    if rows and rows.censoring.any():
        raise inexpressible("censored values", "Remove those rows, or give their values.")


class Export:
    """A PEtab problem with nominal values from the free vector `u`. `files` has its content."""

    def __init__(
        self, model: Model, conditions: Mapping[str, Condition], rows: Observations, u: np.ndarray
    ) -> None:
        self.model, self.rows, self.writer = model, rows, FormulaWriter()
        self.tables: dict[str, list[dict[str, Any]]] = {x: [] for x in (*TABLES, "hybridization")}
        self.files: dict[str, bytes] = {}
        self.values: dict[str, float] = {}  # of SBML's parameters
        self.changing: set[str] = set()
        self.bare: list[str] = []  # what has a prior that PEtab cannot express
        self.derived: dict[Node, Node] = {}  # parameters whose free value is estimated instead
        self.sciml: dict[str, Any] = {}
        self.arrays: dict[str, np.ndarray] = {}
        listed = list(conditions.items())
        self.experiments = {
            i: (listed[i][0], periods(model, listed[i][1], rows.time[rows.condition == i]))
            for i in np.unique(rows.condition).tolist()
        }
        self._declare(u)
        self._define(u)
        self._write_measurements(self._write_experiments())
        self._write_model()
        self._write_index()

    def _value(self, each: Node, name: str, value: float) -> str:
        """Declare a node as an SBML parameter with a value, and return its id."""
        identifier = self.writer.names[each] = self.writer.identifier(name)
        self.values[identifier] = float(value)
        return identifier

    def _estimate(
        self, identifier: str, name: str, parameter: Parameter | None, value: Any
    ) -> None:
        """Add a row to the parameter table."""
        row, whole = parameter_row(identifier, parameter, value)
        self.tables["parameter"].append(row)
        self.bare += [name] * (not whole and name not in self.bare)

    def _declare(self, u: np.ndarray) -> None:
        """Give an id to each state, parameter and constant, and to what the experiments set."""
        model, writer = self.model, self.writer
        for name in model.initial:
            writer.names[leaf(model, name)] = writer.identifier(name)
        for i, (name, parameter) in enumerate(model.parameters.items()):
            symbol, value = node("parameter", label=name), float(parameter.transform.natural(u[i]))
            if not needs_free_value(parameter):
                self._estimate(self._value(symbol, name, value), name, parameter, value)
                continue
            free, value = node("parameter", label=f"{name} free"), float(u[i])
            identifier = self._value(free, f"{name}_free", value)
            self._estimate(identifier, name, Parameter(Transform(), parameter.prior), value)
            self.derived[symbol] = parameter.transform.constrain(free)
            writer.names[symbol] = writer.identifier(name)
            writer.define(writer.names[symbol], self.derived[symbol])
        by_row = {name for variant in model.variants for name in variant}
        for name, value in model.constants.items():
            if name in by_row:  # a placeholder
                writer.names[leaf(model, name)] = writer.identifier(name)
            else:
                self._value(leaf(model, name), name, value)
        for _, changes in self.experiments.values():
            for each in (x for period in changes.values() for x in period):
                if each not in writer.names:
                    self._value(each, each.label, each is RUNNING)
                self.changing.add(writer.names[each])

    def _lowered(self, roots: Iterable[Node]) -> list[Node]:
        """Return expressions as SBML needs them: inputs as lines, and time stopped while at rest.

        Other tools let time run on the way to a steady state.
        """
        clock = RUNNING * TIME if RUNNING in self.writer.names else TIME
        return rewrite(with_pieces(self.model, roots), lambda x, new: clock if x is TIME else new)

    def _define(self, u: np.ndarray) -> None:
        """Write the networks and the named expressions, each after what it uses."""
        model, writer = self.model, self.writer
        named = {**model.outputs, **model.expressions}
        labels: dict[Node, list[str]] = {}
        for name, root in zip(named, self._lowered(named.values()), strict=True):
            labels.setdefault(root, []).append(name)
        at_start = set(ordered(self._lowered(model.initial.values())))
        for each in ordered(labels):
            if each.op == "network":
                network, free = model.networks[each.label], u[model.weight_slices[each.label]]
                items = [node("item", (each,), i) for i in range(network.widths[-1])]
                names = [(labels.get(x) or [f"{each.label}_raw{x.label}"]).pop(0) for x in items]
                outputs = dict(zip(items, names, strict=True))
                self._network(each, networks.each_weight(network, free), outputs, each in at_start)
            for name in labels.get(each, ()):
                writer.define(writer.identifier(name), each)

    def _network(self, call: Node, weights: Weights, outputs: dict[Node, str], early: bool) -> None:
        """Write a network as SciML has it, or as formulas where SciML would lose something."""
        writer, network = self.writer, self.model.networks[call.label]
        portable = networks.is_portable(network)
        if portable and networks.has_one_prior_per_array(network, weights):
            self._sciml(call.label, network, weights, call.args, outputs, early)
        elif portable and "gelu" in network.activations:  # which no formula of PEtab's can give
            leaves = self._weights(call.label, weights, network.layers[1][0])
            sums = next(networks.layer_by_layer(network, leaves, call.args))
            rest = networks.after_first_layer(network, weights)
            self._sciml(call.label, *rest, sums, outputs, early)
        else:
            leaves = self._weights(call.label, weights, network.length)
            *hidden, last = networks.layer_by_layer(network, leaves, call.args)
            for unit in (x for layer in hidden for x in layer):
                writer.define(writer.identifier(f"{call.label}_unit"), unit)
            for (item, name), unit in zip(outputs.items(), last, strict=True):
                writer.define(identifier := writer.identifier(name), unit)
                writer.names[item] = identifier

    def _weights(self, label: str, weights: Weights, count: int) -> list[Node]:
        """Return a network's first weights as ordinary parameters."""
        leaves = [node("weight", label=(label, i)) for i in range(count)]
        for each, value, kind in zip(leaves, *weights, strict=False):
            if each not in self.writer.names:  # or else an earlier use has declared it
                identifier = self._value(each, f"{label}_w{each.label[1]}", value)
                self._estimate(identifier, label, kind, float(value))
        return leaves

    def _sciml(
        self,
        label: str,
        network: Network,
        weights: Weights,
        inputs: Sequence[Node],
        outputs: dict[Node, str],
        early: bool,
    ) -> None:
        """Write a network's files and rows. `early` says that an initial state depends on it."""
        writer = self.writer
        targets = [self._value(x, name, 0) for x, name in outputs.items()]
        name = writer.identifier(label + "_net" * (label in {*self.model.outputs}))

        def mapped(stem: str, entity: str) -> str:
            entity_id = writer.identifier(f"{name}_{stem}")
            self.tables["mapping"].append(
                {"petabEntityId": entity_id, "modelEntityId": f"{name}.{entity}"}
            )
            return entity_id

        pairs = [
            (mapped(f"input{i}", f"inputs[0][{i}]"), writer.text(x, in_table=True))
            for i, x in enumerate(inputs)
        ]
        pairs += [(x, mapped(f"output{i}", f"outputs[0][{i}]")) for i, x in enumerate(targets)]
        self.tables["hybridization"] += [{"targetId": k, "targetValue": x} for k, x in pairs]
        usual = next(filter(None, weights.kinds), None)
        self._estimate(mapped("ps", "parameters"), label, usual, weights.values)
        for layer, array, places in networks.arrays(network):
            values = self.arrays[f"parameters/{name}/{layer}/{array}"] = weights.values[places]
            if (kind := weights.kinds[places.flat[0]]) != usual:
                identifier = mapped(f"{layer}_{array}", f"parameters[{layer}].{array}")
                self._estimate(identifier, label, kind, values)
        self.files[f"{name}.yaml"] = _yaml(networks.architecture(name, network))
        self.sciml[name] = {
            "location": f"{name}.yaml",
            "format": "YAML",
            "pre_initialization": early,
        }

    def _write_experiments(self) -> dict[int, str]:
        """Write the condition and experiment tables, and return each condition's experiment."""
        writer, ids = self.writer, {}
        # A first period may read only the parameter table.
        plain = FormulaWriter({k: x for k, x in writer.names.items() if not k.args})
        for i, (label, by_time) in self.experiments.items():
            ids[i] = writer.identifier(label)
            for order, (time, changes) in enumerate(by_time.items()):
                condition = writer.identifier(f"{ids[i]}_period{order}") if changes else ""
                row = {"experimentId": ids[i], "time": time, "conditionId": condition}
                self.tables["experiment"].append(row)
                if time > 0:
                    roots = self._lowered(changes.values())
                else:
                    roots = rewrite(changes.values(), lambda old, new: self.derived.get(old, new))
                for each, root in zip(changes, roots, strict=True):
                    value = (writer if time > 0 else plain).text(root, in_table=True)
                    row = {"conditionId": condition, "targetId": writer.names[each]}
                    self.tables["condition"].append(row | {"targetValue": value})
        if plain.rules:
            raise inexpressible("`floor` or `mod` in a condition", "Give the value itself.")
        return ids

    def _write_measurements(self, experiments: Mapping[int, str]) -> None:
        model, writer = self.model, self.writer
        by_row = {leaf(model, name): name for variant in model.variants for name in variant}
        for i, (name, (family, args)) in enumerate(model.observables.items()):
            if not (rows := self.rows.subset(self.rows.rows(i))):
                continue
            centre, spread = self._lowered(args)
            centre = _exponential(centre) if family.startswith("log") else centre
            stem = f"{name}_observed" if name in writer.taken else name
            row = {"observableId": writer.identifier(stem)}
            measured = {"experimentId": [experiments[x] for x in rows.condition], "time": rows.time}
            measured = row | measured | {"measurement": rows.value}
            for kind, root in (("observable", centre), ("noise", spread)):
                holders = [x for x in ordered([root]) if x in by_row]
                # The two formulas may not share a placeholder.
                writer.names |= {x: writer.identifier(f"{kind}_{by_row[x]}") for x in holders}
                row[f"{kind}Formula"] = writer.text(root, in_table=True)
                row[f"{kind}Placeholders"] = ";".join(writer.names[x] for x in holders)
                measured[f"{kind}Parameters"] = [
                    ";".join(self._filled(model.variants[k][by_row[x]]) for x in holders)
                    for k in rows.variant
                ]
            self.tables["observable"].append(row | {"noiseDistribution": NOISE[family]})
            self.tables["measurement"] += pd.DataFrame(measured).to_dict("records")

    def _filled(self, root: Node) -> str:
        """Return a placeholder's value, which must be a number or in the parameter table."""
        changes = root.args or self.writer.names.get(root) in self.changing
        if root.op == "constant" and not changes:
            return repr(self.model.constants[root.label])
        if changes:
            raise inexpressible("a placeholder whose value is a formula, or differs by condition")
        return self.writer.text(root)

    def _write_model(self) -> None:
        model, writer, events = self.model, self.writer, []

        def by_state(roots: Mapping[str, Node]) -> dict[str, str]:
            lowered = zip(roots, self._lowered(roots.values()), strict=True)
            return {writer.names[leaf(model, k)]: writer.text(x) for k, x in lowered}

        for i, event in enumerate(model.events):
            if event.when is not None:
                # A gate in the trigger would itself make it turn true.
                acts = apply("lt", 0, gate(i))
                values = {
                    k: apply("where", acts, x, leaf(model, k)) for k, x in event.assignments.items()
                }
                events.append((writer.condition(*self._lowered([event.when])), by_state(values)))
        initial, rates = by_state(model.initial), by_state(model.equations)
        box = writer.identifier("compartment")
        contents = Contents(box, initial, rates, self.values, self.changing, writer.rules, events)
        self.files["model.xml"] = sbml_text(contents).encode()

    def _write_index(self) -> None:
        index: dict[str, Any] = {"format_version": "2.0.0"}
        index["model_files"] = {"model": {"location": "model.xml", "language": "sbml"}}
        index |= {f"{kind}_files": self._table(kind) for kind in TABLES}
        if self.sciml:
            sciml = {"version": "0.1.0", "required": True, "neural_networks": self.sciml}
            sciml |= {"hybridization_files": self._table("hybridization")}
            index["extensions"] = {"sciml": sciml | {"array_files": ["weights.hdf5"]}}
            with h5py.File(content := io.BytesIO(), "w") as file:
                file.update(self.arrays | {"metadata/pytorch_format": True})
            self.files["weights.hdf5"] = content.getvalue()
        self.files[INDEX] = _yaml(index)

    def _table(self, kind: str) -> Sequence[str]:
        """Write one table, and return its file's name in a list; an empty list if it is unused."""
        if not self.tables[kind] and kind not in EMPTY:
            return []
        rows = pd.DataFrame(self.tables[kind] or {x: [] for x in EMPTY[kind]})
        self.files[f"{kind}s.tsv"] = rows.to_csv(sep="\t", index=False).encode()
        return [f"{kind}s.tsv"]


def _exponential(root: Node) -> Node:
    """Return exp of an expression, less the floor that the loader puts under a logarithm."""
    if root.op != "log":
        return apply("exp", root)
    inner = root.args[0]
    floored = inner.op == "max" and inner.args[1].label == LOG_FLOOR
    return inner.args[0] if floored else inner


def _yaml(data: Mapping[str, Any]) -> bytes:
    yaml, text = YAML(pure=True), io.BytesIO()
    yaml.dump(data, text)
    return text.getvalue()
