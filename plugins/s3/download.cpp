#include "download.hpp"

#include <atomic>
#include <format>
#include <fstream>
#include <sstream>

#include <aws/core/http/HttpResponse.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/HeadObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <kiln/staging.hpp>

#include "integrity.hpp"
#include "pieces.hpp"

namespace kiln::s3 {
namespace {

namespace model = Aws::S3::Model;

constexpr std::string_view identity_label = "etag:";

StoreError damaged(const Location& location) {
  return StoreError(location.address() + " arrived damaged: its bytes do not have its size and checksum",
                    "try again; if it stays so, upload the object again", Status::TryLater);
}

/// Moves the bytes of a piece from the answer to their place in a file as they arrive.
class Receiver {
 public:
  Receiver(const std::filesystem::path& file, Piece piece)
      : file_(file, std::ios::binary | std::ios::in), start_(static_cast<std::streamoff>(piece.start)) {}

  /// The stream for an answer, which the SDK owns.
  std::iostream* start_attempt() {
    file_.seekp(start_);
    received_ = 0;
    return Aws::New<std::stringstream>("kiln");
  }

  /// The text of an error stays in the answer. This runs inside libcurl, so it must not throw.
  void pass_on(const Aws::Http::HttpResponse& response) {
    constexpr std::streamoff slice = 64 << 10;
    auto& body = response.GetResponseBody();
    if (response.GetResponseCode() == Aws::Http::HttpResponseCode::PARTIAL_CONTENT && body.tellp() >= slice) keep(body);
  }

  /// Returns how many bytes the last attempt has brought.
  std::uint64_t finish(std::iostream& body) {
    keep(body);
    if (file_) return received_;
    throw Error("cannot keep a download: " + std::generic_category().message(write_error_),
                "set TMPDIR to a folder with room for the sources and the artifact");
  }

 private:
  void keep(std::iostream& stream) {
    auto& body = dynamic_cast<std::stringstream&>(stream);
    if (!(file_ << body.view()).flush() && write_error_ == 0) write_error_ = errno;
    received_ += body.view().size();
    body.str("");
  }

  std::ofstream file_;
  std::streamoff start_;
  std::uint64_t received_ = 0;
  int write_error_ = 0;
};

/// Returns false if the object has been replaced or removed.
bool fetch(const Aws::S3::S3Client& client, const Location& location, const std::string& identity, Piece piece,
           const std::filesystem::path& file) {
  auto request = location.request<model::GetObjectRequest>();
  request.SetIfMatch(etag_of(identity));
  request.SetRange(std::format("bytes={}-{}", piece.start, piece.start + piece.size - 1));
  Receiver receiver(file, piece);
  request.SetResponseStreamFactory([&] { return receiver.start_attempt(); });
  request.SetDataReceivedEventHandler(
      [&](const auto* /*request*/, const auto* response, auto /*size*/) { receiver.pass_on(*response); });
  auto outcome = client.GetObject(request);
  if (!outcome.IsSuccess()) {
    const int code = code_of(outcome.GetError());
    if (code == 404 || code == 412 || code == 416) return false;
    throw failure(outcome.GetError(), location, "s3:GetObject");
  }
  if (identity_of(outcome.GetResult().GetETag()) != identity) return false;
  if (receiver.finish(outcome.GetResult().GetBody()) != piece.size) throw damaged(location);
  return true;
}

}  // namespace

std::optional<Head> head_of(const Aws::S3::S3Client& client, const Location& location, int part) {
  auto request = location.request<model::HeadObjectRequest>();
  request.SetChecksumMode(model::ChecksumMode::ENABLED);
  if (part > 0) request.SetPartNumber(part);
  auto outcome = client.HeadObject(request);
  if (outcome.IsSuccess()) return outcome.GetResultWithOwnership();
  const int code = code_of(outcome.GetError());
  if (code == 404) return std::nullopt;
  // The answer to this request has no body to say why, but that to a listing has.
  if (code == 400 || code == 403) {
    const auto listed = client.ListObjectsV2(
        model::ListObjectsV2Request().WithBucket(location.bucket).WithPrefix(location.key).WithMaxKeys(1));
    if (!listed.IsSuccess()) throw failure(listed.GetError(), location, "s3:GetObject");
  }
  throw failure(outcome.GetError(), location, "s3:GetObject");
}

std::string identity_of(std::string etag) {
  std::erase(etag, '"');
  return std::string(identity_label) + etag;
}

std::string etag_of(const std::string& identity) { return '"' + identity.substr(identity_label.size()) + '"'; }

bool download_object(const Aws::S3::S3Client& client, const Location& location, const Store::Object& object,
                     const std::filesystem::path& file, const Store::Progress& progress) {
  const auto head = head_of(client, location);
  if (!head || identity_of(head->GetETag()) != object.identity) return false;
  write_file(file, "");
  if (object.size == 0) return true;

  const auto pieces = pieces_to_move(object.size);
  std::atomic<bool> is_same = true;
  const auto fetch_piece = [&](std::size_t index) {
    if (is_same && !fetch(client, location, object.identity, pieces[index], file)) is_same = false;
  };
  for_each_piece(pieces, fetch_piece, progress);
  if (!is_same) return false;

  const auto size_of_part = [&](int number) {
    return static_cast<std::uint64_t>(head_of(client, location, number).value_or(Head()).GetContentLength());
  };
  if (wants_checks() && !is_intact(file, *head, size_of_part)) throw damaged(location);
  return true;
}

}  // namespace kiln::s3
