// The store of `s3://` addresses.
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>

#include <kiln/store.hpp>

#include "download.hpp"
#include "upload.hpp"

namespace kiln::s3 {
namespace {

namespace model = Aws::S3::Model;

class S3 final : public Store {
 public:
  std::optional<Object> find(const std::string& key) override {
    const auto head = head_of(*client_, Location(key));
    if (!head) return std::nullopt;
    auto metadata = head->GetMetadata();
    return Object{identity_of(head->GetETag()), static_cast<std::uint64_t>(head->GetContentLength()),
                  head->GetLastModified().UnderlyingTimestamp(), metadata[hash_entry]};
  }

  Listing list(const std::string& key) override {
    const Location location(key);
    const auto prefix = location.key.empty() ? "" : location.key + "/";
    auto request = model::ListObjectsV2Request().WithBucket(location.bucket).WithPrefix(prefix).WithDelimiter("/");
    Listing listing;
    for (bool has_more = true; has_more;) {
      const auto outcome = client_->ListObjectsV2(request);
      if (!outcome.IsSuccess()) throw failure(outcome.GetError(), location, "s3:GetObject");
      const auto& page = outcome.GetResult();
      for (const auto& each : page.GetContents()) {
        listing.objects[each.GetKey().substr(prefix.size())] = {identity_of(each.GetETag()),
                                                                static_cast<std::uint64_t>(each.GetSize()),
                                                                each.GetLastModified().UnderlyingTimestamp()};
      }
      for (const auto& each : page.GetCommonPrefixes())
        listing.folders.insert(each.GetPrefix().substr(prefix.size(), each.GetPrefix().size() - prefix.size() - 1));
      has_more = page.GetIsTruncated();
      // Whatever else has answered, as a web server might, must not pass for an empty or an endless folder.
      if (page.GetName().empty() || (has_more && page.GetNextContinuationToken() == request.GetContinuationToken()))
        throw StoreError("the answer for s3://" + location.bucket + " is no listing of S3", "check AWS_ENDPOINT_URL",
                         Status::TryLater);
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
    return listing;
  }

  bool download(const std::string& key, const Object& object, const std::filesystem::path& file,
                const Progress& progress) override {
    return download_object(*client_, Location(key), object, file, progress);
  }

  std::optional<Object> upload(const Upload& upload) override {
    const auto identity = upload_object(*client_, upload);
    if (!identity) return std::nullopt;
    return Object{*identity, file_size(upload.file), std::chrono::system_clock::now(), upload.content_hash};
  }

  void remove(const std::string& key) override {
    const Location location(key);
    const auto outcome = client_->DeleteObject(location.request<model::DeleteObjectRequest>());
    if (!outcome.IsSuccess()) throw failure(outcome.GetError(), location, "s3:DeleteObject");
  }

  void discard_uploads(const std::string& key) override { abort_uploads(*client_, Location(key)); }

 private:
  std::unique_ptr<Aws::S3::S3Client> client_ = connect();
};

}  // namespace

KILN_STORE(S3, "s3")

}  // namespace kiln::s3
