import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def reference():
    """The folder of steps recorded from the original games, which are not ours to ship."""
    name = os.environ.get("COLLECTGAME_REFERENCE")
    if not name:
        pytest.skip("COLLECTGAME_REFERENCE does not name a folder of reference data")
    if not Path(name).is_dir():
        pytest.skip(f"COLLECTGAME_REFERENCE={name} is not a folder")
    return Path(name)
