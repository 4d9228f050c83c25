#include <atomic>
#include <future>
#include <thread>

#include <c10/util/Exception.h>
#include <gmock/gmock.h>

#include <kiln/parallel.hpp>
#include <kiln/staging.hpp>
#include <kiln/support/error.hpp>
#include <kiln/support/mapped_file.hpp>

namespace kiln {
namespace {

const std::filesystem::path& scratch_destination() {
  static const auto path = std::filesystem::path(testing::TempDir()) / "mapped";
  return path;
}

TEST(ParallelTasks, EachRunOnce) {
  for (const std::size_t count : {0, 1, 2, 1000}) {
    std::vector<std::atomic<int>> runs(count);
    for_each_in_parallel(count, [&](std::size_t i) { ++runs[i]; });
    EXPECT_EQ(std::ranges::count_if(runs, [](const auto& each) { return each == 1; }), count);
  }
}

TEST(ParallelTasks, FailAsALoopWould) {
  const auto fail_from_seven = [](std::size_t i) {
    if (i == 7) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (i >= 7) throw Error(std::to_string(i));
  };
  EXPECT_THAT([&] { for_each_in_parallel(100, fail_from_seven); }, testing::ThrowsMessage<Error>(testing::StrEq("7")));
}

TEST(ParallelTasks, WarnThroughTheCallersHandlerInOrder) {
  struct Collector final : c10::WarningHandler {
    void process(const c10::Warning& warning) override { text += warning.msg(); }
    std::string text;
  } collector;
  const c10::WarningUtils::WarningHandlerGuard collecting(&collector);
  for_each_in_parallel(6, [](std::size_t i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));  // So that every thread gets a task.
    TORCH_WARN(i);
  });
  EXPECT_EQ(collector.text, "012345");
}

TEST(ReleasedPages, KeepTheirContent) {
  const Staging scratch(scratch_destination());
  std::string content(1U << 20U, 'a');
  write_file(scratch.main_file(), content);
  const auto mapped = map_file(scratch.main_file());
  for (const bool is_written_to : {false, true}) {
    // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): as a stage that edits a mapped weight in place would
    if (is_written_to) const_cast<char&>(mapped.view[9999]) = content[9999] = 'b';
    ASSERT_TRUE(mapped.view == content);
    release_pages(mapped.view);
    release_pages(content);
    EXPECT_TRUE(mapped.view == content && content.back() == 'a');
  }
}

TEST(FollowedDigests, AreThoseOfTheFinalFile) {
  const Staging scratch(scratch_destination());
  for (const auto* last : {"first and more", "other"}) {
    const std::stop_source written;
    write_file(scratch.main_file(), "first");
    auto digests = std::async(std::launch::async, follow_digests, scratch.main_file(), written.get_token());
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    write_file(scratch.main_file(), last);
    written.request_stop();
    EXPECT_EQ(digests.get().sha256, digests_of(scratch.main_file()).sha256);
  }
}

}  // namespace
}  // namespace kiln
