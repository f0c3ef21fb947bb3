"""What `udeuq.fit` returns, and `udeuq.load_result`."""

from pathlib import Path
from typing import Self

import xarray as xr

from udeuq.api.answer import is_store, open_result, require_store, summarise_result
from udeuq.api.display import as_html, as_text, describe_fit
from udeuq.report.section import Section


class FitResult(xr.DataTree):
    """A fit's store in memory. It is a `DataTree` that shows its verdict and its estimates.

    Its groups, such as `result["posterior"]`, display as xarray's own do.
    """

    __slots__ = ()

    @classmethod
    def _of(cls, store: xr.DataTree) -> Self:
        """Return the store in memory. `DataTree.load` skips a variable that is named as a group."""
        for variable in (x for group in store.subtree for x in group.variables.values()):
            variable.load()
        return cls(store.to_dataset(), store.children)

    def __repr__(self) -> str:  # type: ignore[override]
        section = self._section()
        return as_text(section, self._contents()) if section else super().__repr__()

    def __str__(self) -> str:
        return repr(self)

    def _repr_html_(self) -> str:
        section = self._section()
        return as_html(section, self._contents()) if section else super()._repr_html_()

    def _contents(self) -> str:
        return f"An xarray.DataTree with the groups {', '.join(self.children)}."

    def _section(self) -> Section | None:
        """Return what to show; or None for what xarray has made of it, if that is no whole fit."""
        try:
            return describe_fit(summarise_result(self, "display")) if is_store(self) else None
        except (KeyError, ValueError, IndexError):
            return None


def load_result(path: str | Path) -> FitResult:
    """Read a fit that the workflow wrote, or that `result.to_netcdf` saved.

    Parameters
    ----------
    path
        A `<method>.nc`, or a problem's folder such as `results/flu`, which stands for the fit in
        its `answer.csv`. A fit that gave way to one with errors that persist leads to that one.
    """
    with open_result(path, "load_result") as store:
        require_store(store, "load_result")
        return FitResult._of(store)
