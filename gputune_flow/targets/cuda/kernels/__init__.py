"""CUDA templates: each is a .cu file and the module of the same name."""
