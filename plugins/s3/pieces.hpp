#pragma once

// Large files move, and are checked, in pieces on several threads.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <memory>
#include <vector>

#include <kiln/support/store.hpp>

namespace kiln::s3 {

struct Piece {
  std::uint64_t start = 0;
  std::uint64_t size = 0;
};

/// Pieces of one size, and the rest. An empty file has one empty piece.
std::vector<Piece> cut_up(std::uint64_t total, std::uint64_t size);
std::vector<Piece> pieces_to_move(std::uint64_t total);

/// Calls `task` with the index of each piece, while this thread reports the progress. Throws the first failure.
void for_each_piece(const std::vector<Piece>& pieces, const std::function<void(std::size_t)>& task,
                    const Store::Progress& progress);

/// A stream of the piece alone, which can seek and holds little of it in memory.
std::shared_ptr<std::iostream> open_piece(const std::filesystem::path& file, Piece piece);

}  // namespace kiln::s3
