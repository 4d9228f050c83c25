#pragma once

// All that an ONNX lowering needs. It brings in neither LibTorch nor protobuf.

#include <kiln/onnx/arithmetic.hpp>
#include <kiln/onnx/call.hpp>
#include <kiln/onnx/encoding.hpp>
#include <kiln/onnx/shapes.hpp>
#include <kiln/support/plugin.hpp>
