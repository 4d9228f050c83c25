#pragma once

// What <filesystem> tells of a disk, for paths that may also lie in a store.
//
// The address `s3://bucket/key` is carried as the path `/:/s3/bucket/key`, so that it can be joined and taken apart as
// any other. `display` gives the address back, and `map_file`, `Staging` and the functions here take both forms.
// A job asks a store about each path once, and then keeps to that answer.

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace kiln::places {

/// Whether a path lies in a store.
bool is_remote(const std::filesystem::path& path);
/// The path that stands for an address. Any other path stays as it is.
std::filesystem::path located(const std::filesystem::path& path);
/// The address of a path in a store, and the absolute form of any other.
std::string full_name(const std::filesystem::path& path);

bool exists(const std::filesystem::path& path);
/// The same, but false and no error for a path on a disk that cannot be looked at.
bool is_visible(const std::filesystem::path& path);
bool is_file(const std::filesystem::path& path);
/// In a store, whether any object lies below it.
bool is_folder(const std::filesystem::path& path);
/// The files and folders in a folder, in order. There are none in what is no folder.
std::vector<std::filesystem::path> entries(const std::filesystem::path& folder);

using Time = std::chrono::system_clock::time_point;
/// When it was last written, or nothing if it is not there. A store's folder is as new as its newest object.
std::optional<Time> written(const std::filesystem::path& path);

/// The `content_hash` of a file's bytes. In a store that is known only if kiln uploaded them, and otherwise empty.
std::string hash_of_bytes(const std::filesystem::path& file);

/// Removes a file, if it is there.
void remove(const std::filesystem::path& file);

// The rest is for paths in a store alone.

/// Copies an object into a file, and makes any folders above that.
void download(const std::filesystem::path& object, const std::filesystem::path& file);
/// Copies a file to a store. See `Store::Upload` for the last two arguments. Throws `overtaken` if `replaces` fails.
void upload(const std::filesystem::path& file, const std::filesystem::path& object,
            const std::optional<std::string>& replaces, const std::function<void()>& confirm = {});
/// Frees what unfinished uploads to a path still hold.
void discard_uploads(const std::filesystem::path& object);
/// The identity that the job has seen, or an empty text for no object. `change_stamp` gives the present one.
std::string identity(const std::filesystem::path& object);
/// Has the store asked again about a folder, and all below it.
void forget(const std::filesystem::path& folder);

// For the engine.

/// Forgets every answer, and every download that the last job did not use.
void start_job();
/// Has `discover` offer the registry its stores, when an address is first used.
void before_first_store(std::function<void()> discover);
/// Has `report` told of each transfer: what it is, the bytes so far, and all bytes. An empty function ends that.
void watch_transfers(std::function<void(const std::string&, std::uint64_t, std::uint64_t)> report);

}  // namespace kiln::places
