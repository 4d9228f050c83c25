#include "pieces.hpp"

#include <algorithm>
#include <atomic>
#include <future>

#include <boost/iostreams/device/file.hpp>
#include <boost/iostreams/restrict.hpp>
#include <boost/iostreams/stream.hpp>

#include "connection.hpp"

namespace kiln::s3 {

std::vector<Piece> cut_up(std::uint64_t total, std::uint64_t size) {
  std::vector<Piece> pieces{{0, std::min(size, total)}};
  for (auto start = size; start < total; start += size) pieces.push_back({start, std::min(size, total - start)});
  return pieces;
}

std::vector<Piece> pieces_to_move(std::uint64_t total) {
  // Each request has its cost, but every lane needs work. S3 takes at most 10,000 parts, of at least 5 MiB each.
  const auto size = std::clamp(total / lanes / 8, std::uint64_t{8} << 20U, std::uint64_t{64} << 20U);
  return cut_up(total, std::max(size, total / 10'000 + 1));
}

void for_each_piece(const std::vector<Piece>& pieces, const std::function<void(std::size_t)>& task,
                    const Store::Progress& progress) {
  std::atomic<std::size_t> next = 0;
  std::atomic<std::uint64_t> done = 0;
  const auto work = [&] {
    try {
      for (auto index = next++; index < pieces.size(); index = next++) {
        task(index);
        done += pieces[index].size;
      }
    } catch (...) {
      next = pieces.size();
      throw;
    }
  };
  std::vector<std::future<void>> workers(std::min<std::size_t>(lanes, pieces.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  for (auto& worker : workers) {
    while (worker.wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) progress(done);
    worker.get();
  }
  progress(done);
}

std::shared_ptr<std::iostream> open_piece(const std::filesystem::path& file, Piece piece) {
  namespace io = boost::iostreams;
  constexpr std::streamsize buffer_size = 128 << 10;
  const io::file whole(file, std::ios::in | std::ios::binary);
  if (!whole.is_open()) throw Error("cannot read back a file in TMPDIR");
  const io::restriction<io::file> part(whole, static_cast<io::stream_offset>(piece.start),
                                       static_cast<io::stream_offset>(piece.size));
  return std::make_shared<io::stream<io::restriction<io::file>>>(part, buffer_size);
}

}  // namespace kiln::s3
