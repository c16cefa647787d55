import pytest

from tests.runtime.building import LAYER_WEIGHTS, LAYERS, build, save_model


@pytest.fixture(scope="session")
def layers_model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("layers") / "layers.onnx", LAYERS, LAYER_WEIGHTS)


@pytest.fixture(scope="session")
def layers_bundle(layers_model):
    return build(layers_model, layers_model.with_name("model.gputune"), dim=("batch=1,8",))
