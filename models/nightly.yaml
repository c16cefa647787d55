# What the nightly run tunes. docs/nightly-file.md describes every field.
version: 1
deadline: 6h
keep_runs: 14
# bundles: s3://my-bucket/gputune  # with several hosts, a place that all of them can write to

defaults:
  least_speedup: 1.0

models:
  - name: resnet18
    model: sample:resnet18
    time_budget: 1m

  - name: tiny-cnn
    model: tiny_cnn.onnx  # a relative path starts at this file's folder
    time_budget: 20s

  # - name: encoder
  #   model: s3://my-bucket/models/encoder.onnx
  #   precision: fp16
  #   dim: {batch: [1, 8], sequence: 128}
  #   inputs: [s3://my-bucket/samples/encoder.npz]
  #   tolerance: 5e-3
  #   time_budget: 10m
  #   least_speedup: 1.3
  #   pool_tags: [h100]
