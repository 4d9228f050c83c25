#pragma once

#include <cstdint>
#include <deque>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "files/cursor.hpp"

namespace kiln::pickle {

enum class Op : std::uint8_t {
  Mark = '(',
  Stop = '.',
  Pop = '0',
  PopMark = '1',
  Dup = '2',
  BinFloat = 'G',
  Int = 'I',
  BinInt = 'J',
  BinInt1 = 'K',
  BinInt2 = 'M',
  None = 'N',
  BinPersId = 'Q',
  Reduce = 'R',
  BinString = 'T',
  ShortBinString = 'U',
  BinUnicode = 'X',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  EmptyDict = '}',
  Appends = 'e',
  BinGet = 'h',
  LongBinGet = 'j',
  EmptyList = ']',
  BinPut = 'q',
  LongBinPut = 'r',
  SetItem = 's',
  Tuple = 't',
  EmptyTuple = ')',
  SetItems = 'u',
  BinBytes = 'B',
  ShortBinBytes = 'C',
  Proto = 0x80,
  NewObj,
  Tuple1 = 0x85,
  Tuple2,
  Tuple3,
  NewTrue,
  NewFalse,
  Long1,
  Long4,
  ShortBinUnicode,
  BinUnicode8,
  BinBytes8,
  EmptySet,
  AddItems,
  FrozenSet,
  NewObjEx,
  StackGlobal,
  Memoize,
  Frame,
  ByteArray8,
};

enum class Kind : std::uint8_t {
  None,
  Bool,
  Int,
  BigInt,
  Float,
  Text,
  Bytes,
  List,
  Tuple,
  Set,
  Dict,
  Global,
  Call,
  PersistentId,
};

/// A node of a pickle's object graph, which may have cycles. A call is recorded, never made.
struct Object {
  Kind kind = Kind::None;
  std::int64_t integer = 0;
  double real = 0;
  std::string_view text;           ///< Text or bytes, or a global's dotted name.
  const Object* target = nullptr;  ///< What a call calls, or the value of a persistent id.
  const Object* arguments = nullptr;
  const Object* state = nullptr;
  std::vector<const Object*> items;
  std::vector<const Object*> entries;  ///< Keys and values in turn.

  /// The name of the global that this calls, or nothing.
  std::string_view callee() const { return kind == Kind::Call && target->kind == Kind::Global ? target->text : ""; }

  // These throw if the object is not what its reader takes it for.
  const Object& expect(Kind expected) const;
  const Object& item(std::size_t index) const;
  const Object& argument(std::size_t index) const { return expect(Kind::Call).arguments->item(index); }
  std::int64_t as_int() const { return expect(Kind::Int).integer; }
  std::vector<std::int64_t> as_ints() const;

  /// The value under a text key, or null.
  const Object* entry(std::string_view key) const;
};

/// One pickle of protocol 2 to 5, parsed. It points into the bytes that it was read from.
class Pickle {
 public:
  explicit Pickle(Cursor& cursor);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;
  ~Pickle() = default;

  const Object& root() const { return *root_; }
  const std::deque<Object>& objects() const { return objects_; }

 private:
  class Machine;

  std::deque<Object> objects_;
  std::set<std::string> global_names_;
  const Object* root_;
};

}  // namespace kiln::pickle
