import pytest


@pytest.fixture
def device():
    """On the emulator. tests/gpu runs some of these tests again with its own."""
    return "cpu"
