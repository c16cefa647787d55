"""Compile candidates, verify them and time them."""
