"""The figures, the warnings and the HTML page. Imports no JAX.

Start with `chapter.py`, which turns a problem's stores into a `Section` (`section.py`), with
figures from `gallery.py`, warnings from `concerns/` and a sentence from `verdict.py`. `write.py`
joins all sections into the page, as `page/` lays them out. A method changes what is shown through
its `Presenter` (`presenter.py`).
"""
