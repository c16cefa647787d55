"""DistilBERT with a classifier, as an ONNX graph around its published weights."""

import numpy as np

from tests.models.gpt2_graph import read_safetensors
from tests.runtime.building import save_model

HEADER = """distilbert (int64[batch, seq] input_ids, int64[batch, seq] attention_mask)
    => (float[batch, 2] logits)"""
START = """
    seq = Shape<start = 1>(input_ids) places = Slice($position_embeddings_weight, origin, seq)
    words = Gather($word_embeddings_weight, input_ids) placed = Add(words, places)
    x0 = LayerNormalization<epsilon = 1e-12>(placed, $LayerNorm_weight, $LayerNorm_bias)
    flags = Cast<to = 9>(attention_mask) is_visible = Unsqueeze(flags, heads_and_queries)"""
CONSTANTS = {"zero": 0, "origin": [0], "heads_and_queries": [1, 2]}
CONSTANTS |= {"by_head": [0, 0, 12, 64], "joined": [0, 0, -1]}


def _linear(result, x, layer):
    return f"{layer}_y = MatMul({x}, {layer}_weight) {result} = Add({layer}_y, {layer}_bias)"


def _norm(result, x, layer):
    return f"{result} = LayerNormalization<epsilon = 1e-12>({x}, {layer}_weight, {layer}_bias)"


def _heads(name, order):
    return f"""{_linear(f"${name}0", "IN", f"$attention_{name}_lin")}
        ${name}1 = Reshape(${name}0, by_head) ${name} = Transpose<perm = {order}>(${name}1)"""


LAYER = f"""
    {_heads("q", [0, 2, 1, 3])} {_heads("k", [0, 2, 3, 1])} {_heads("v", [0, 2, 1, 3])}
    $s = MatMul($q, $k) $scaled = Div($s, eight) $masked = Where(is_visible, $scaled, lowest)
    $w = Softmax($masked) $a = MatMul($w, $v) $b = Transpose<perm = [0, 2, 1, 3]>($a)
    $c = Reshape($b, joined) {_linear("$d", "$c", "$attention_out_lin")} $e = Add($d, IN)
    {_norm("$x", "$e", "$sa_layer_norm")} {_linear("$f", "$x", "$ffn_lin1")} $g = Gelu($f)
    {_linear("$h", "$g", "$ffn_lin2")} $i = Add($h, $x)
    {_norm("OUT", "$i", "$output_layer_norm")}"""
END = f"""
    first = Gather<axis = 1>(IN, zero) {_linear("wide", "first", "pre_classifier")}
    pooled = Relu(wide) {_linear("logits", "pooled", "classifier")}"""


def save_distilbert(path, location):
    weights = {
        name.removeprefix("distilbert_"): array if "embeddings" in name else array.T
        for name, array in read_safetensors(location).items()
    }
    layers = sum(name.endswith("lin1_bias") for name in weights)
    body = START.replace("$", "embeddings_")
    for at in range(layers):
        layer = LAYER.replace("$", f"transformer_layer_{at}_")
        body += layer.replace("IN", f"x{at}").replace("OUT", f"x{at + 1}")
    body += END.replace("IN", f"x{layers}")
    weights |= {name: np.array(value) for name, value in CONSTANTS.items()}
    weights |= {"eight": np.array(8, np.float32), "lowest": np.array(-3e38, np.float32)}
    return save_model(path, f"{HEADER} {{ {body} }}", weights, opset=20)
