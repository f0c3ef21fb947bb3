"""SBML events whose trigger is a known time."""

from typing import Any

import libsbml

from udeuq.errors import InputError
from udeuq.petab.draft import at
from udeuq.petab.formulas import call
from udeuq.petab.maths import children, from_sbml
from udeuq.petab.sbml import Sbml
from udeuq.petab.sbml_file import place

# By comparison and the side that time is on: whether the trigger holds at the very moment.
_INCLUSIVE = {
    (libsbml.AST_RELATIONAL_GEQ, 0): True,
    (libsbml.AST_RELATIONAL_LEQ, 1): True,
    (libsbml.AST_RELATIONAL_EQ, 0): True,
    (libsbml.AST_RELATIONAL_EQ, 1): True,
    (libsbml.AST_RELATIONAL_GT, 0): False,
    (libsbml.AST_RELATIONAL_LT, 1): False,
}


def write_events(sbml: Sbml) -> None:
    draft = sbml.draft
    # Events with one trigger become one event, so that all read the values from before it.
    merged: dict[tuple[str, str], dict[str, str]] = {}
    for event in sbml.model.getListOfEvents():
        where = place(sbml.path, event)
        with at(where):
            timing = _timing(sbml, event.getTrigger())
            for state, value in map(sbml.jump, event.getListOfEventAssignments()):
                if merged.setdefault(timing, {}).setdefault(state, value) != value:
                    raise InputError(f"another event sets {state} at the same time. Keep one.")
                draft.places.setdefault(f"events.{list(merged).index(timing)}", where)
    draft.events += [{"at": t, "set": x, "observe": seen} for (t, seen), x in merged.items()]


def _timing(sbml: Sbml, trigger: Any) -> tuple[str, str]:
    """When it fires, which is `inf` for never; and what an observation at that time sees."""
    tree: Any = trigger.getMath() if trigger else None
    sides = children(tree) if tree else []
    for side in range(2 * (len(sides) == 2)):
        inclusive, other = _INCLUSIVE.get((tree.getType(), side)), sides[1 - side]
        if inclusive is None or not _is_time(sbml, sides[side]) or sbml.changes(other):
            continue
        time = from_sbml(other, sbml.model, sbml.now, "t")
        # An event fires when its trigger turns true, and `initialValue` is its value before t = 0.
        armed = not trigger.getInitialValue()
        ahead = call("gt" if inclusive and not armed else "geq", [time, "0"])
        late = armed and tree.getType() != libsbml.AST_RELATIONAL_EQ
        when = call("piecewise", [time, ahead, "0" if late else "inf"])
        return when, "after" if inclusive else "before"
    raise InputError(
        "only events at known times are supported, not those triggered by a state or by several "
        "conditions. Write the trigger as time >= a constant."
    )


def _is_time(sbml: Sbml, tree: Any) -> bool:
    if tree.getType() == libsbml.AST_NAME and (rule := sbml.assigned.get(tree.getName())):
        tree = rule.getMath()
    return bool(tree.getType() == libsbml.AST_NAME_TIME)
