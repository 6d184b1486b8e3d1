import pytest


def slow(*values):
    """A case of a test that runs only when the slow tests are asked for."""
    return pytest.param(*values, marks=pytest.mark.slow)
