#include "pieces.hpp"

#include <algorithm>
#include <atomic>
#include <fstream>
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

void write_piece(const std::filesystem::path& file, std::uint64_t start, std::string_view bytes) {
  std::ofstream stream(file, std::ios::binary | std::ios::in);
  if (stream.seekp(static_cast<std::streamoff>(start)).write(bytes.data(), std::ssize(bytes)).flush()) return;
  throw Error("cannot keep a download: " + std::generic_category().message(errno),
              "set TMPDIR to a folder with room for the sources and the artifact");
}

}  // namespace kiln::s3
