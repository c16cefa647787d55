"""The CPU target: C templates built by the system's compiler."""
