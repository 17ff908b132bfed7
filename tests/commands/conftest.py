import numpy as np
import pytest

import tensorlab as tl
from tensorlab._compute.progress import watching


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current and home folder, with the sample as `net.circle` and some data as `x.npy`."""
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE", "JUPYTER_DATA_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    tl.sample().save("net.circle")
    np.save("x.npy", tl.sample_data()[0][:8])
    with watching(lambda *progress: None):  # or a slow machine would print bars
        yield tmp_path
