#pragma once

// The macros that register a plugin's extensions, and stamp its library with what it was built against.

#include <memory>

#include <torch/version.h>

#include <kiln/support/registry.hpp>

// NOLINTBEGIN(cppcoreguidelines-macro-usage,bugprone-macro-parentheses)

/// Raised whenever a plugin built against earlier headers would misbehave. Its source keeps working.
#define KILN_SDK_ABI "4"

#ifdef _LIBCPP_VERSION
#define KILN_CXX_ABI "libc++"
#elif _GLIBCXX_USE_CXX11_ABI
#define KILN_CXX_ABI "cxx11"
#else
#define KILN_CXX_ABI "pre-cxx11"
#endif

/// The engine reads stamps from this ELF section, without loading the library.
#define KILN_STAMP_SECTION "kiln_stamps"
#define KILN_BUILD_STAMP "sdk=" KILN_SDK_ABI ";libtorch=" TORCH_VERSION ";c++=" KILN_CXX_ABI

#define KILN_PASTE_TOKENS(a, b) a##b
#define KILN_PASTE(a, b) KILN_PASTE_TOKENS(a, b)

/// Stamps the library and registers one extension. The last three arguments are string literals.
#define KILN_EXTENSION(Interface, Type, kind, name, aliases)                                            \
  [[gnu::used, gnu::retain, gnu::section(KILN_STAMP_SECTION)]] static const char KILN_PASTE(            \
      kiln_stamp_, __COUNTER__)[] = KILN_BUILD_STAMP ";kind=" kind ";name=" name ";aliases=" aliases;   \
  [[maybe_unused]] static const bool KILN_PASTE(kiln_registered_, __COUNTER__) = ::kiln::registry::add( \
      kind, name, []() -> std::shared_ptr<void> { return std::shared_ptr<Interface>(std::make_shared<Type>()); });

/// Makes a kiln::Stage available as `use = name`.
#define KILN_PLUGIN(Type, name) KILN_EXTENSION(::kiln::Stage, Type, "stage", name, "")

/// Makes a kiln::Format available to `save`. `extensions` is a list such as ".pt .pth".
#define KILN_FORMAT(Type, name, extensions) KILN_EXTENSION(::kiln::Format, Type, "format", name, extensions)

/// Makes a kiln::DataSource available to the stages that read data. `extensions` is a list such as ".csv .tsv".
#define KILN_DATA_SOURCE(Type, name, extensions) \
  KILN_EXTENSION(::kiln::DataSource, Type, "data source", name, extensions)

/// Makes a kiln::PruningFunction available as `pruning_fn = name`.
#define KILN_PRUNING_FUNCTION(Type, name) KILN_EXTENSION(::kiln::PruningFunction, Type, "pruning function", name, "")

/// Makes a kiln::Metric available as `metric = name`.
#define KILN_METRIC(Type, name) KILN_EXTENSION(::kiln::Metric, Type, "metric", name, "")

/// Has a kiln::Store serve the addresses that start with `scheme://`.
#define KILN_STORE(Type, scheme) KILN_EXTENSION(::kiln::Store, Type, "store", scheme, "")

/// Has a kiln::Operators define its operators when a model file needs them.
#define KILN_OPERATORS(Type, name) KILN_EXTENSION(::kiln::Operators, Type, "operators", name, "")

/// Gives the `onnx` stage the operators of a kiln::onnx::Lowerings.
#define KILN_ONNX_LOWERINGS(Type, name) KILN_EXTENSION(::kiln::onnx::Lowerings, Type, "ONNX lowerings", name, "")

/// Has the `onnx` stage apply a kiln::onnx::Rewrite, unless `skip_rewrites` names it.
#define KILN_ONNX_REWRITE(Type, name) KILN_EXTENSION(::kiln::onnx::Rewrite, Type, "ONNX rewrite", name, "")

// NOLINTEND(cppcoreguidelines-macro-usage,bugprone-macro-parentheses)
