#pragma once

#include <concepts>

#include <kiln/support/json.hpp>

namespace kiln {

template <class T, class = void>
struct StrictSerializer : nlohmann::adl_serializer<T> {};

template <std::integral T>
struct StrictSerializer<T, void> : nlohmann::adl_serializer<T> {
  static void from_json(const auto& json, T& number) {
    if (json.is_number_float())
      throw Error("it has " + json.dump() + " in place of an integer", "copy or save the file again");
    nlohmann::adl_serializer<T>::from_json(json, number);
  }
};

/// JSON that refuses to give a fraction as an integer, where the library's own would cast it.
using StrictJson = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, double,
                                        std::allocator, StrictSerializer>;

}  // namespace kiln
