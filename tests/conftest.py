import os
from pathlib import Path

import pytest
from hypothesis import settings

from processes import Shell

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets. Once it is named, a missing file is a failure."""
    if not os.environ.get("FEDTASTE_DATA"):
        pytest.skip("FEDTASTE_DATA does not name a folder of public data sets")
    return Path(os.environ["FEDTASTE_DATA"]).resolve()


@pytest.fixture
def shell(tmp_path):
    with Shell(tmp_path) as shell:
        yield shell


@pytest.fixture
def toy_shell(tmp_path):
    with Shell(tmp_path, toy=True) as shell:
        yield shell
