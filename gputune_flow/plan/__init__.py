"""From a program and its best configs to a bundle."""
