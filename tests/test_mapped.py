import numpy as np
import pytest

from gputune_flow import mapped
from gputune_flow.errors import GputuneError


def test_spilled_arrays_keep_their_values_across_files_and_releases(monkeypatch):
    monkeypatch.setattr(mapped, "_SPOOL_BYTES", 1 << 20)
    monkeypatch.setattr(mapped, "_open_spools", {})
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((rows, 401), "f").T for rows in (170, 171, 900, 333)]
    kept = [mapped.spilled(array) for array in arrays]
    for array, copy in zip(arrays, kept, strict=True):
        assert not copy.flags.writeable and mapped.spilled(copy) is copy
        mapped.release(copy[::-1, 7:])
        mapped.release(array)
    mapped.release_all()
    for array, copy in zip(arrays, kept, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)


def test_a_folder_that_takes_no_file_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "scratch_folder", lambda: tmp_path / "gone")
    monkeypatch.setattr(mapped, "_open_spools", {})
    with pytest.raises(GputuneError, match=r"gone.*TMPDIR"):
        mapped.spilled(np.ones(1 << 20))
