#pragma once

#include <filesystem>

#include <kiln/format/format.hpp>
#include <kiln/graph.hpp>

namespace kiln::save {

/// Writes a module as `torch.jit.save` does.
void export_module(const torch::jit::Module& module, const Metadata& extra_files, const std::filesystem::path& path);

}  // namespace kiln::save
