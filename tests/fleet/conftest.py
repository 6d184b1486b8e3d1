import pytest

from support import engines


@pytest.fixture(scope="module")
def two_engines(main_engine, tmp_path_factory):
    home = tmp_path_factory.mktemp("nodes")
    with (
        engines.private_engine(home / "a", "classic", size="3g") as first,
        engines.private_engine(home / "b", "containerd", size="3g") as second,
    ):
        yield first, second


@pytest.fixture
def nodes(two_engines):
    """Two engines that the tests of one file share, with no container left running."""
    yield two_engines
    for engine in two_engines:
        if containers := engine("ps", "--all", "--quiet").split():
            engine("rm", "--force", *containers)
