import functools
import hashlib
import http.server
import shutil
import threading

import numpy as np
import onnx
import pytest

from gputune_flow.errors import BadInputError
from gputune_flow.source import limits, load_source, public_location, random_inputs
from gputune_flow.source.node_runner import PlainSession
from tests.source.models import CASES, load_and_compare, op_types, parse, save

EXTERNAL = "external_data.onnx"


@pytest.fixture
def folder(tmp_path):
    """Holds a model and its external data."""
    (tmp_path / "my models").mkdir()
    for name in (EXTERNAL, f"{EXTERNAL}.data"):
        shutil.copy(CASES / "valid" / name, tmp_path / "my models")
    return tmp_path / "my models"


@pytest.fixture
def server(folder):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield f"127.0.0.1:{running.server_port}"
        running.shutdown()


def test_a_url_brings_its_external_data_and_keeps_no_credentials(folder, server):
    source = load_source(f"http://me:secret@{server}/my%20models/{EXTERNAL}?token=secret")
    assert source.location == f"http://{server}/my%20models/{EXTERNAL}"
    assert source.name == "external_data"
    assert source.sha256 == load_source(str(folder / EXTERNAL)).sha256
    assert source.sha256 == load_source((folder / EXTERNAL).as_uri()).sha256


def test_a_failed_download_is_refused_without_its_credentials(server):
    with pytest.raises(BadInputError, match="was not found") as refusal:
        load_source(f"http://me:secret@{server}/absent.onnx?token=secret")
    assert "secret" not in str(refusal.value)
    with pytest.raises(BadInputError, match="Protocol not known"):
        load_source("nonsense://bucket/model.onnx")


def test_credentials_with_odd_characters_are_removed():
    assert public_location("ftp://me:p@ss word@host/a@b/m.onnx") == "ftp://host/a@b/m.onnx"


def test_the_checksum_covers_external_data(folder):
    before = load_source(str(folder / EXTERNAL)).sha256
    data = folder / f"{EXTERNAL}.data"
    data.write_bytes(bytes(data.stat().st_size))
    assert load_source(str(folder / EXTERNAL)).sha256 != before


def test_truncated_external_data_is_refused(folder):
    (folder / f"{EXTERNAL}.data").write_bytes(b"short")
    with pytest.raises(BadInputError, match="truncated"):
        load_source(str(folder / EXTERNAL))


def test_a_link_out_of_the_folder_is_not_followed(folder):
    data = folder / f"{EXTERNAL}.data"
    data.symlink_to(data.rename(folder.parent / "elsewhere"))
    with pytest.raises(BadInputError, match="outside the model's folder"):
        load_source(str(folder / EXTERNAL))


def test_a_download_cache_of_links_works(folder):
    (snapshot := folder.parent / "snapshot").mkdir()
    for index, file in enumerate(list(folder.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(folder / f"blob{index}"))
    assert "Conv" in op_types(load_and_compare(snapshot / EXTERNAL))


@pytest.mark.parametrize("raw", [True, False])
def test_large_weights_leave_the_copy_and_the_checksum_is_the_files_own(tmp_path, raw):
    model = parse("g (float[1, 128] x) => (float[1, 128] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((128, 128), np.float32)
    model.graph.initializer.append(onnx.helper.make_tensor("w", 1, weights.shape, weights, raw))
    source = load_source(save(tmp_path, model))
    assert source.path.stat().st_size < 1000
    assert source.sha256 == hashlib.sha256(model.SerializeToString()).hexdigest()
    (first_row,) = PlainSession(source.path).run({"x": np.eye(1, 128, dtype=np.float32)})
    np.testing.assert_array_equal(first_row, weights[:1])
    model.graph.initializer[0].dims[0] = 127
    with pytest.raises(BadInputError, match="is damaged"):
        load_source(save(tmp_path, model))


def test_variants_share_their_weights():
    source = load_source(str(CASES / "valid/dynamic_batch_cnn.onnx"), dim=["batch=1,4"])
    first, second = (
        max((x.const_value.numpy() for x in each.model.graph.initializers.values()), key=np.size)
        for each in source.variants
    )
    assert np.shares_memory(first, second)


@pytest.mark.extended
def test_a_model_over_two_gibibytes(tmp_path):
    rows, width = 2**19 + 8, 1024
    model = parse("g (int64[2] ids) => (float[2, 1024] y) { y = Gather(table, ids) }")
    table = model.graph.initializer.add(name="table", data_type=1, dims=[rows, width])
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="table.bin")
    stored = np.memmap(tmp_path / "table.bin", np.float32, "w+", shape=(rows, width))
    stored[-1] = 7
    stored.flush()
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    graph = load_source(str(tmp_path / "model.onnx")).variants[0].model.graph
    assert graph.initializers["table"].const_value.numpy()[-1, -1] == 7


def test_the_sample_is_a_resnet18_whose_activations_suit_float16():
    source = load_source("sample:resnet18")
    (variant,) = source.variants
    kinds = op_types(variant.model.graph)
    assert (kinds.count("Conv"), kinds.count("BatchNormalization")) == (20, 20)
    (logits,) = PlainSession(source.path).run(random_inputs(variant))
    assert logits.shape == (1, 1000)
    assert 0.3 < logits.std() < 30


@pytest.mark.parametrize(
    ("location", "cause"),
    [("absent.onnx", "does not exist"), (".", "is a folder"), ("sample:x", "sample:resnet18")],
)
def test_locations_with_no_model(location, cause):
    with pytest.raises(BadInputError, match=cause):
        load_source(location)


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (6, "y = Relu(x)", "opset 6"),
        (99, "y = Relu(x)", "ONNX Runtime cannot load.*99"),
        (17, "y = Relu(nowhere)", "nowhere"),
        (17, "y = Add(x, y)", "cycle"),
        (17, "y = Frobnicate(x)", "'Frobnicate'"),
        (17, "n = Constant<value = int64[2] {99999999999, 2}>()  y = Expand(x, n)", "too large"),
        (17, "s = Constant<value = float[2] {1e6, 1e6}>()  y = Resize(x, , s)", "too large"),
    ],
)
def test_models_that_cannot_run(tmp_path, opset, body, cause):
    path = save(tmp_path, parse(f"g (float[1, 2] x) => (float[?, 2] y) {{ {body} }}", opset))
    with pytest.raises(BadInputError, match=cause):
        load_source(path)


def test_inner_names_in_another_encoding_become_text(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { [cafe] cafe = Relu(x)  y = Neg(cafe) }")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString().replace(b"cafe", b"caf\xe9"))
    node = load_and_compare(tmp_path / "model.onnx")[0]
    assert node.name == node.outputs[0].name == r"caf\xe9"


def test_the_node_limit(monkeypatch):
    monkeypatch.setattr(limits, "NODES", 3)
    with pytest.raises(BadInputError, match="more nodes than the limit of 3"):
        load_source(str(CASES / "valid/prime_channels.onnx"))


def test_the_depth_limit(tmp_path):
    body = "y = Relu(x)"
    for _ in range(limits.SUBGRAPH_DEPTH + 1):
        body = f"""y = If(c) <then_branch = a () => (float[2] y) {{ {body} }},
                              else_branch = b () => (float[2] y) {{ y = Neg(x) }}>"""
    with pytest.raises(BadInputError, match="limit of 16 deep"):
        load_source(save(tmp_path, f"g (float[2] x, bool c) => (float[2] y) {{ {body} }}"))


def test_damage_anywhere_in_a_file_is_refused_or_harmless(tmp_path):
    original = (CASES / "valid/pool_ceil_mode.onnx").read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(200):
        damaged = bytearray(original)
        damaged[random.integers(len(damaged))] = random.integers(256)
        (tmp_path / "model.onnx").write_bytes(damaged)
        try:
            load_source(str(tmp_path / "model.onnx"))
        except BadInputError:
            refused += 1
    assert refused > 20
