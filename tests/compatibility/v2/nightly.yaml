version: 1
defaults:
  target: cpu
  export: onnx
models:
  - model: gated.onnx
    dim: {batch: 3..8}
    traffic: traffic.csv
    benchmark: false
    least_speedup: 0
    export: triton
  - name: decoder
    model: decoder.onnx
    precision: bf16
    dim: {batch: [1, 8], seq: 1..512, past: "0:767", total: past+seq}
  - name: images
    model: images.onnx
    shape: {image: [1x3x64..512x64..512, 2x3x8x8]}
    export: none
  - {model: layer.onnx, precision: int8, inputs: samples.npz}
  - {model: layer.onnx, precision: int4, inputs: samples.npz}
  - {model: layer.onnx, precision: fp8, inputs: samples.npz, target: cuda}
  - {model: layer.onnx, precision: fastest, inputs: samples.npz, tolerance: 0.05}
