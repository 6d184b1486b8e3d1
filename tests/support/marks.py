import pytest


def repetition(*values):
    """One more case of the same kind, such as another seed. It runs only with EXHAUSTIVE=1."""
    return pytest.param(*values, marks=pytest.mark.repetition)
