import pytest

from toy_federation import ToyFederation


@pytest.fixture
def federation(toy_shell):
    return ToyFederation(toy_shell)
