"""Counts of what real compilers make of our shaders and ggml's. scripts/compilers is the command."""
