"""One file for each algorithm, which holds its declaration and its mathematics."""
