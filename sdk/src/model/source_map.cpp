#include "model/source_map.hpp"

#include <algorithm>
#include <map>
#include <mutex>

#include "files/pickle.hpp"
#include "support/pattern.hpp"

namespace kiln {
namespace {

namespace jit = torch::jit;

/// The pickle has a table of texts and a tuple of records, `(offset in the code, (source, start, end), tag)`.
/// A source is `(lines, file, first line)`, with indices into the table. Early files have the texts in their places.
class SourceMap final : public jit::SourceRangeUnpickler {
 public:
  explicit SourceMap(Bytes pickled) : pickled_(std::move(pickled)) {}

  std::optional<jit::SourceRange> findSourceRangeThatGenerated(const jit::SourceRange& range) override {
    const std::scoped_lock lock(mutex_);
    if (!pickle_) {
      Cursor cursor(pickled_.view);
      pickle_.emplace(cursor);
    }
    const auto& root = pickle_->root();
    const bool has_table = !root.items.empty() && root.item(0).text == jit::kFormatWithStringTable;
    const auto& records = (has_table ? root.item(2) : root).items;
    const auto after = std::ranges::upper_bound(records, static_cast<std::int64_t>(range.start()), {},
                                                [](const pickle::Object* record) { return record->item(0).as_int(); });
    if (after == records.begin()) return std::nullopt;

    const auto& origin = (*std::prev(after))->item(1);
    auto& source = sources_[&origin.item(0)];
    if (!source) source = source_in(origin.item(0), has_table ? &root.item(1) : nullptr);
    const auto place = [&](std::size_t index) {
      return std::min<std::size_t>(origin.item(index).as_int(), source->size());
    };
    return jit::SourceRange(source, place(1), place(2));
  }

 private:
  static std::shared_ptr<jit::Source> source_in(const pickle::Object& stored, const pickle::Object* table) {
    const auto& lines = stored.item(0);
    std::string text(table ? "" : lines.text);
    if (table) {
      // LibTorch wraps a list of integers in a call that gives its type.
      for (const auto line : (lines.kind == pickle::Kind::Call ? lines.argument(0) : lines).as_ints())
        text += table->item(line).text;
    }
    const auto& file = table ? table->item(stored.item(1).as_int()) : stored.item(1);
    // Whatever is read here is written into artifacts, so the capturing machine's folders go no further.
    return std::make_shared<jit::Source>(with_bare_frames(text), without_folders(file.text), stored.item(2).as_int());
  }

  Bytes pickled_;
  std::mutex mutex_;
  std::optional<pickle::Pickle> pickle_;
  std::map<const pickle::Object*, std::shared_ptr<jit::Source>> sources_;
};

}  // namespace

std::shared_ptr<jit::SourceRangeUnpickler> source_map(Bytes pickled) {
  return std::make_shared<SourceMap>(std::move(pickled));
}

}  // namespace kiln
