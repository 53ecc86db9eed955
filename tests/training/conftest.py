import pytest

from tests.training.local import LocalTraining


@pytest.fixture
def trainer():
    return LocalTraining
