"""Reading an SBML file, and refusing what an ordinary differential equation cannot express."""

from pathlib import Path
from typing import Any

import libsbml

from udeuq.errors import InputError

# These packages only draw the model, or stand for the core's own functions.
HARMLESS_PACKAGES = ("layout", "render", "groups", "l3v2extendedmath")


def read_sbml(path: Path) -> Any:
    """The document, which owns its model and must outlive it."""
    document = libsbml.readSBMLFromFile(str(path))
    errors = [document.getError(i) for i in range(document.getNumErrors())]
    for error in (x for x in errors if x.isError() or x.isFatal()):
        raise InputError(
            f"{path}, line {error.getLine()}: not valid SBML ({error.getShortMessage()}). Other "
            "model languages are not supported; correct the file, or export it as SBML."
        )
    model = document.getModel()
    if model is None:
        raise InputError(f"{path}: there is no model in it. Is it the right file?")
    plugins = [document.getPlugin(i).getPackageName() for i in range(document.getNumPlugins())]
    events = model.getListOfEvents()
    unsupported = {
        "algebraic rules": [x for x in model.getListOfRules() if x.isAlgebraic()],
        "constraints": model.getListOfConstraints(),
        "fast reactions": [x for x in model.getListOfReactions() if x.isSetFast() and x.getFast()],
        "delayed events": [x for x in events if x.isSetDelay()],
        "event priorities": [x for x in events if x.isSetPriority() and len(events) > 1],
    }
    for package in (x for x in plugins if x not in HARMLESS_PACKAGES):
        raise InputError(
            f"{path}: the SBML package {package} is not supported. Export the model as core SBML."
        )
    for what, found in unsupported.items():
        for element in found:
            raise InputError(
                f"{place(path, element)}: {what} are not supported. Write the model without them."
            )
    return document


def place(path: Path, element: Any) -> str:
    return f"{path}, line {element.getLine()}, {element.getElementName()} {element.getId()}".strip()
