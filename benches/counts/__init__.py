"""Counts of what real compilers make of our shaders and ggml's. benches/compilers is the command."""
