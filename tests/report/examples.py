"""A report with every field filled in, to render."""

from datetime import UTC, datetime

from gputune_flow.report import Report


def timing(median, **more):
    spread = {"p95_ms": median * 1.1, "mean_ms": median * 1.02, "deviation_ms": median / 20}
    return {"median_ms": median, "runs": 400, **spread, **more}


def shape(label="image=1x3x224x224", tuned=0.3, baseline=0.6, text="name"):
    ratio = baseline / tuned
    output = {"name": text, "rule": "relative_l2", "error": 1e-3, "limit": 5e-3, "correct": True}
    return {
        "label": label,
        "input_shapes": {text: [1, 3, 224, 224]},
        "verdict": "faster" if ratio > 1 else "slower",
        "speedup": {"value": ratio, "low": ratio * 0.99, "high": ratio * 1.01},
        "accuracy": {
            "correct": True,
            "samples": 12,
            "random_inputs": False,
            "outputs": [output | {"worst_sample": 7, "top1_agreement": 1.0}],
        },
        "tuned": timing(tuned),
        "replay": timing(tuned * 0.95),
        "with_transfers": timing(tuned * 1.2),
        "untuned": timing(tuned * 1.4),
        "baseline": timing(baseline, setup="I/O binding, CUDA graph", precision="fp16"),
        "baseline_with_transfers": timing(baseline * 1.2),
        "ort_default": timing(baseline * 2.3, setup="I/O binding", precision="tf32"),
        "setups": [
            {"setup": "CUDA graph", "precision": "fp16", "status": "failed", "reason": text}
        ],
        "profile": [
            {"key": str(i), "label": f"conv {i}", "count": 2, "time_us": 40 / i, "share": 0.27 / i}
            for i in range(1, 21)
        ],
        "throughput": [
            {
                "streams": streams,
                "tuned": {"mean": rate, "deviation": 20},
                "baseline": {"mean": 1500 + 100 * streams, "deviation": 10},
            }
            for streams, rate in ((1, 3000), (2, 5200), (4, 5000))
        ],
    }


def mix(text="name"):
    def tried(layers, error, speed, **more):
        ratio = {"value": speed, "low": speed, "high": speed}
        errors = {"error": error, "choosing_error": error, "is_within": error < 0.05}
        return {"layers": layers, "speed": ratio, "slowest_speed": speed, **errors, **more}

    effects = {"int8": {"gain": 0.25, "harm": 0.03}, "int4": {"gain": -0.1, "harm": None}}
    return {
        "floats": "fp16",
        "tolerance": 0.05,
        "layers": [
            {"name": text, "precision": "int8", "effects": effects},
            {"name": "last", "precision": "fp16", "effects": {"int8": effects["int8"]}},
        ],
        "mixes": [
            tried({}, 1e-3, 1),
            tried({"int8": 2}, 0.06, 1.9),
            tried({"int8": 1}, 0.03, 1.3, is_chosen=True),
        ],
    }


def example(text="name", day=1, shapes=None, config="gemm tile=64", **fields):
    """`text` stands wherever a user's words can."""
    tasks = [
        {
            "key": str(i),
            "kind": "conv",
            "label": f"conv {i}",
            "count": 2,
            "flops": 10**8,
            "config": config if i == 1 else "gemm tile=32",
            "time_us": 40 / i + day,
            "cluster": 1 + i % 3,
        }
        for i in range(1, 21)
    ]
    device = {"device": text, "seconds": 20, "busy_seconds": 4.5, "tasks": 20, "new_trials": 300}
    whole = {
        "created_at": datetime(2026, 3, day, 2, tzinfo=UTC),
        "model": {"name": text, "location": text, "sha256": "a" * 64},
        "precision": "fp16",
        "device": {"target": "cuda", "name": text, "architecture": "sm_90a", "units": 132},
        "versions": {"gputune": "0.1.0", "driver": "580.1", "onnxruntime": "1.30.0"},
        "bundle": f"/bundles/{text}",
        "shapes": shapes or [shape(text=text)],
        "tuning": {
            "new_trials": 300,
            "seconds": 22.5,
            "budget_seconds": 30,
            "seconds_by_activity": {"compiling": 15, "measuring": 4.5, text: 1},
            "failures": {"wrong_result": 2},
            "devices": [device],
            "ranking": {"correlation": 0.8, "first_pick": 0.96},
        },
        "tasks": tasks,
        "similar_tasks": [(str(i), str(i + 3)) for i in range(1, 18)],
        "fallback_nodes": [{"name": text, "op_type": "NonZero", "reason": "depends on data"}],
        "warnings": [text],
        "notes": [text],
    }
    return Report.model_validate(whole | fields)
