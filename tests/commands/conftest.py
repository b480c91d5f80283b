import pytest

from tests.commands.support import Machine


@pytest.fixture
def machine(installed, target, tmp_path):
    return Machine(installed(target), tmp_path, target)


@pytest.fixture
def bare(installed, target, tmp_path):
    """It has no PyTorch, so its processes start quickly."""
    return Machine(installed(target, torch=False), tmp_path, target)
