#pragma once

// All that an ONNX lowering or rewrite needs. It brings in neither LibTorch nor protobuf.

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/call.hpp>
#include <kiln/onnx/constants.hpp>
#include <kiln/onnx/encoding.hpp>
#include <kiln/onnx/graph.hpp>
#include <kiln/onnx/rewrite.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/support/plugin.hpp>
