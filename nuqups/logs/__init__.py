"""Episodes and past trials from the files and arrays that a rig produces."""
