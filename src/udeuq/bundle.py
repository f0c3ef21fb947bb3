"""The workflow, profiles and examples that come with the package."""

from pathlib import Path


def bundled(relative: str) -> Path:
    """A file of the repository: from the wheel's copy, or from the checkout."""
    package = Path(__file__).parent
    root = package / "bundled"
    return (root if root.is_dir() else package.parent.parent) / relative
