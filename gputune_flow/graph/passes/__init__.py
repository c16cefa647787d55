"""Changes to the dataflow graph that are always made, one to a file."""
