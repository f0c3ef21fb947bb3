"""How the page is laid out. `layout.py` sorts each chapter into its first screen and its folds.

`equations.py` lists a model's equations, and `mathml.py` typesets them.
"""
