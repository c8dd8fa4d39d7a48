# Builds the ggml in GGML_SOURCES as shared libraries. Its own top level needs files that the crate leaves out.
cmake_minimum_required(VERSION 3.14)
project(peer C CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_subdirectory(${GGML_SOURCES} ggml)
