"""Loading, copying, compiling and calling of the functions that users write."""
