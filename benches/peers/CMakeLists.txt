# Builds the ggml in GGML_SOURCES as shared libraries. Its own top level needs files that the crate leaves out.
cmake_minimum_required(VERSION 3.14)
project(peer C CXX)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
add_subdirectory(${GGML_SOURCES} ggml)

# llama.cpp's sampler chain. The linker drops the samplers that need the rest of llama.cpp.
if(WITH_SAMPLER)
    set(LLAMA ${GGML_SOURCES}/..)
    add_executable(llama-sampler src/llama_sampler.cpp ${LLAMA}/src/llama-sampler.cpp ${LLAMA}/src/llama-impl.cpp)
    target_compile_features(llama-sampler PRIVATE cxx_std_17)
    target_compile_options(llama-sampler PRIVATE -march=native -ffunction-sections -fdata-sections)
    target_include_directories(llama-sampler PRIVATE ${LLAMA}/include)
    target_link_libraries(llama-sampler ggml-base -Wl,--gc-sections)
endif()
