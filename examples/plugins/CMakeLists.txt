cmake_minimum_required(VERSION 3.25)
project(kiln-examples LANGUAGES CXX)

find_package(kiln REQUIRED)
# One library may provide several things.
kiln_add_plugin(examples round_weights.cpp outliers_first.cpp tanh_by_sigmoid.cpp raw_weights.cpp)
kiln_add_plugin(normal4 normal4.cpp)
kiln_add_plugin(folders shards.cpp onnx_methods.cpp)
# A rewrite applies to every export that loads it, so it has a library of its own.
kiln_add_plugin(fuse_rms_norm fuse_rms_norm.cpp)
kiln_add_store(shelf shelf.cpp)
