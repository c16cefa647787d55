"""CPU templates: each is a .c file and the module of the same name."""
