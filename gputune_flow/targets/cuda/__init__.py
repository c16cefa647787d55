"""The CUDA target: CuPy, NVRTC and CUDA graphs."""
