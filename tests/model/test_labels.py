"""The section `labels` of a model file."""

import pytest
from problems import DECAY, NAME, write, write_problem

from udeuq import InputError
from udeuq.indices import read_model_document
from udeuq.model.labels import label_for
from udeuq.model.load import build_model
from udeuq.pipeline.config import load_config
from udeuq.problem.inputs import read_inputs
from udeuq.problem.packing import pack, unpack

FLOWS = """\
states: {S: 9, I: 1}
parameters: {b: {prior: "lognormal(0, 1)"}}
flows: {infection: {from: S, to: I, rate: b * S * I}}
observables: {y: "normal(I, 1)"}
"""
INDEXED = """\
indices: {age: [young, old], town: [a, b]}
states:
  I[age, town]: 1
parameters:
  k[age]: {prior: "lognormal(0, 1)"}
equations:
  I[age, town]: -k[age] * I[age, town]
observables:
  y[age]: normal(I[age, a], 1)
"""


def model(folder, text, *labels):
    text += "labels:\n" * bool(labels) + "".join(f"  {x}\n" for x in labels)
    return build_model(read_model_document(write(folder / "model.yaml", text)))


def test_labels_reach_the_jobs_and_are_no_part_of_a_fits_identity(tmp_path):
    plain = read_inputs(load_config(write_problem(tmp_path / "plain")), NAME)
    config = load_config(write_problem(tmp_path, DECAY + "labels:\n  y: Drug [mg]\n  t: Time\n"))
    labelled = read_inputs(config, NAME)
    assert labelled.identity == plain.identity
    assert unpack(config, NAME, *pack(labelled)).model.labels == {"y": "Drug [mg]", "t": "Time"}


def test_a_label_that_mentions_a_flow_adds_no_state(tmp_path):
    assert list(model(tmp_path, FLOWS, "b: Rate of infection").initial) == ["S", "I"]


def test_entries_take_their_familys_label_unless_a_narrower_key_names_them(tmp_path):
    given = ["I[old, b]: Own", "I[old, town]: Elders [people]", "I[age, town]: Ill [people]"]
    labels = model(tmp_path, INDEXED, *given, "k: Rate", "y[a in age]: Seen [1/day]").labels
    expected = {
        "I": "Ill [people]",
        "I[young,a]": "Ill, young, a [people]",
        "I[old,a]": "Elders, a [people]",
        "I[old,b]": "Own",
        "k[old]": "Rate, old",
        "y[young]": "Seen, young [1/day]",
        "t": "t",
    }
    assert {name: label_for(labels, name) for name in expected} == expected


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (DECAY, "Y: Drug", r"line 13, labels.Y: .*nothing called 'Y'. Did you mean 'y'"),
        (DECAY, "y[old]: Drug", "nothing called"),
        (DECAY, "y: ' '", "the label is empty"),
        (INDEXED, "k[olde]: Rate", r"Did you mean 'k\[old\]'"),
        (INDEXED, "k[town]: Rate", "nothing called"),
        (INDEXED, "I[age]: Ill", "nothing called"),
    ],
)
def test_a_label_of_nothing_is_refused(tmp_path, text, label, message):
    with pytest.raises(InputError, match=message):
        model(tmp_path, text, label)
