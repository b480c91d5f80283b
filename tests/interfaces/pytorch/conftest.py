import pytest
import torch


@pytest.fixture(autouse=True)
def _forget_compiled_code():
    yield
    torch.compiler.reset()


@pytest.fixture(autouse=True, scope="session")
def _own_compiler_cache(tmp_path_factory):
    """The cache on disk knows an operator by its name, so it would hide a change to one."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("inductor")))
        yield
