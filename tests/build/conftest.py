import pytest

from support.stage import Stage


@pytest.fixture
def stage(tmp_path):
    return Stage(tmp_path)


@pytest.fixture
def with_nvcc(stage):
    stage.add_toolkit()
