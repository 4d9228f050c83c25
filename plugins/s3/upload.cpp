#include "upload.hpp"

#include <aws/core/utils/HashingUtils.h>
#include <aws/s3/model/AbortMultipartUploadRequest.h>
#include <aws/s3/model/CompleteMultipartUploadRequest.h>
#include <aws/s3/model/CreateMultipartUploadRequest.h>
#include <aws/s3/model/ListMultipartUploadsRequest.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <aws/s3/model/UploadPartRequest.h>

#include "download.hpp"
#include "pieces.hpp"

namespace kiln::s3 {
namespace {

namespace model = Aws::S3::Model;

constexpr auto put_action = "s3:PutObject";

void abort_upload(const Aws::S3::S3Client& client, const Location& location, const std::string& id) {
  client.AbortMultipartUpload(location.request<model::AbortMultipartUploadRequest>().WithUploadId(id));
}

class Uploader {
 public:
  Uploader(const Aws::S3::S3Client& client, const Store::Upload& upload) : client_(client), upload_(upload) {}

  std::optional<std::string> run() const {
    const auto pieces = pieces_to_move(file_size(upload_.file));
    return pieces.size() == 1 ? put(pieces.front()) : put_in_parts(pieces);
  }

 private:
  /// The store refuses bytes that do not have the checksum. Returns that.
  template <class Request>
  std::string fill(Request& request, Piece piece) const {
    const auto body = open_piece(upload_.file, piece);
    auto checksum = Aws::Utils::HashingUtils::Base64Encode(Aws::Utils::HashingUtils::CalculateCRC32C(*body));
    request.SetChecksumCRC32C(checksum);
    request.SetContentLength(static_cast<std::int64_t>(piece.size));
    request.SetBody(body);
    return checksum;
  }

  template <class Request>
  Request conditional() const {
    auto request = location_.request<Request>();
    if (upload_.replaces && upload_.replaces->empty()) request.SetIfNoneMatch("*");
    if (upload_.replaces && !upload_.replaces->empty()) request.SetIfMatch(etag_of(*upload_.replaces));
    return request;
  }

  /// What came of the request that makes the object appear.
  template <class Outcome>
  std::optional<std::string> concluded(const Outcome& outcome) const {
    if (outcome.IsSuccess()) return identity_of(outcome.GetResult().GetETag());
    if (!is_conflict(outcome.GetError())) throw failure(outcome.GetError(), location_, put_action);
    // If only the answer was lost, the next attempt has met the first one's object.
    const auto head = head_of(client_, location_);
    const bool has_these_bytes =
        head && head->GetMetadata().contains(hash_entry) && head->GetMetadata().at(hash_entry) == upload_.content_hash;
    return has_these_bytes ? std::optional(identity_of(head->GetETag())) : std::nullopt;
  }

  /// A condition has failed, or another run has removed the object or aborted the upload.
  static bool is_conflict(const Aws::S3::S3Error& error) {
    const int code = code_of(error);
    return code == 409 || code == 412 || (code == 404 && error.GetExceptionName() != "NoSuchBucket");
  }

  std::optional<std::string> put(Piece whole) const {
    auto request = conditional<model::PutObjectRequest>();
    request.AddMetadata(hash_entry, upload_.content_hash);
    request.SetContentType(content_type());
    fill(request, whole);
    upload_.confirm();
    return concluded(client_.PutObject(request));
  }

  std::optional<std::string> put_in_parts(const std::vector<Piece>& pieces) const {
    auto request = location_.request<model::CreateMultipartUploadRequest>();
    request.AddMetadata(hash_entry, upload_.content_hash);
    request.SetContentType(content_type());
    request.SetChecksumAlgorithm(model::ChecksumAlgorithm::CRC32C);
    const auto begun = client_.CreateMultipartUpload(request);
    if (!begun.IsSuccess()) throw failure(begun.GetError(), location_, put_action);
    const auto& id = begun.GetResult().GetUploadId();
    try {
      auto identity = complete(pieces, id);
      // Any other upload to this key is that of a run which has died or lost.
      identity ? abort_uploads(client_, location_) : abort_upload(client_, location_, id);
      return identity;
    } catch (...) {
      abort_upload(client_, location_, id);
      throw;
    }
  }

  std::optional<std::string> complete(const std::vector<Piece>& pieces, const std::string& id) const {
    Aws::Vector<model::CompletedPart> parts(pieces.size());
    const auto send = [&](std::size_t index) {
      const auto number = static_cast<int>(index + 1);
      auto request = location_.request<model::UploadPartRequest>();
      request.WithUploadId(id).SetPartNumber(number);
      const auto checksum = fill(request, pieces[index]);
      const auto sent = client_.UploadPart(request);
      if (!sent.IsSuccess() && is_conflict(sent.GetError())) throw overtaken(location_.address());
      if (!sent.IsSuccess()) throw failure(sent.GetError(), location_, put_action);
      parts[index].WithPartNumber(number).WithETag(sent.GetResult().GetETag()).SetChecksumCRC32C(checksum);
    };
    for_each_piece(pieces, send, upload_.progress);
    auto request = conditional<model::CompleteMultipartUploadRequest>();
    request.WithUploadId(id).SetMultipartUpload(model::CompletedMultipartUpload().WithParts(parts));
    upload_.confirm();
    return concluded(client_.CompleteMultipartUpload(request));
  }

  /// So that a browser shows a report.
  const char* content_type() const {
    if (location_.key.ends_with(".html")) return "text/html; charset=utf-8";
    return location_.key.ends_with(".json") ? "application/json" : "application/octet-stream";
  }

  const Aws::S3::S3Client& client_;
  const Store::Upload& upload_;
  Location location_{upload_.key};
};

}  // namespace

std::optional<std::string> upload_object(const Aws::S3::S3Client& client, const Store::Upload& upload) {
  return Uploader(client, upload).run();
}

void abort_uploads(const Aws::S3::S3Client& client, const Location& location) {
  const auto listed = client.ListMultipartUploads(
      model::ListMultipartUploadsRequest().WithBucket(location.bucket).WithPrefix(location.key));
  if (!listed.IsSuccess()) return;
  for (const auto& upload : listed.GetResult().GetUploads()) {
    if (upload.GetKey() == location.key) abort_upload(client, location, upload.GetUploadId());
  }
}

}  // namespace kiln::s3
