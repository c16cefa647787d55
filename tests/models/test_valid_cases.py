"""The small models that break model compilers."""

from pathlib import Path

import pytest

from tests.models.bundles import SETTINGS, assert_bundle_is_right, extract_all

PATHS = sorted((Path(__file__).parents[1] / "cases" / "valid").glob("*.onnx"))


@pytest.fixture(scope="module", params=SETTINGS)
def extracted(request):
    return dict(zip(PATHS, extract_all(PATHS, *request.param), strict=True))


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.stem)
def test_the_case_is_right_with_no_fallback(extracted, path):
    assert not extracted[path].programs[0].fallback_nodes
    assert_bundle_is_right(extracted[path])
