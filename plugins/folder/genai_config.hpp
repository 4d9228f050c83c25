#pragma once

#include <filesystem>
#include <string>

#include <kiln/kiln.hpp>

namespace kiln::folder {

/// If the model is a decoder, tells onnxruntime-genai how to run `file`. The folder must have its side files already.
void write_genai_config(const Context& context, const std::string& file, const std::filesystem::path& folder);

}  // namespace kiln::folder
