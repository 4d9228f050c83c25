#include "files/pickle.hpp"

#include <algorithm>
#include <charconv>
#include <format>
#include <unordered_map>

#include <kiln/limits.hpp>

namespace kiln::pickle {
namespace {

Error damaged(const std::string& detail) {
  return Error("its pickle is damaged: " + detail, "copy or save the file again");
}

}  // namespace

const Object& Object::expect(Kind expected) const {
  if (kind != expected) throw damaged("a value has the wrong type");
  return *this;
}

const Object& Object::item(std::size_t index) const {
  if (index >= items.size()) throw damaged("a tuple is too short");
  return *items[index];
}

std::vector<std::int64_t> Object::as_ints() const {
  if (callee() == "torch.Size") return argument(0).expect(Kind::Tuple).as_ints();
  if (kind != Kind::List) expect(Kind::Tuple);
  std::vector<std::int64_t> numbers;
  numbers.reserve(items.size());
  for (const auto* number : items) numbers.push_back(number->as_int());
  return numbers;
}

const Object* Object::entry(std::string_view key) const {
  for (std::size_t i = 0; i < entries.size(); i += 2) {
    if (entries[i]->kind == Kind::Text && entries[i]->text == key) return entries[i + 1];
  }
  return nullptr;
}

class Pickle::Machine {
 public:
  Machine(Pickle& pickle, Cursor& cursor) : pickle_(pickle), cursor_(cursor) {}

  const Object* run() {
    for (std::size_t count = 0; count < limits::pickle_instructions; ++count) {
      const auto op = cursor_.read<Op>();
      if (op == Op::Stop) return pop();
      step(op);
    }
    throw limits::exceeded(std::format("its pickle has more than {} instructions", limits::pickle_instructions));
  }

 private:
  using Objects = std::vector<const Object*>;

  void step(Op op) {
    switch (op) {
      case Op::Proto: cursor_.take(1); break;
      case Op::Frame: cursor_.take(8); break;
      case Op::Mark: marks_.push_back(stack_.size()); break;
      case Op::Pop:
        if (!marks_.empty() && since_mark() == 0) {
          pop_to_mark();
        } else {
          pop(1);
        }
        break;
      case Op::PopMark: pop_to_mark(); break;
      case Op::Dup: stack_.push_back(&top()); break;

      case Op::None: push({}); break;
      case Op::NewTrue: push({.kind = Kind::Bool, .integer = 1}); break;
      case Op::NewFalse: push({.kind = Kind::Bool}); break;
      case Op::Int: push_decimal(cursor_.line()); break;
      case Op::BinInt: push({.kind = Kind::Int, .integer = cursor_.read<std::int32_t>()}); break;
      case Op::BinInt1: push({.kind = Kind::Int, .integer = cursor_.read<std::uint8_t>()}); break;
      case Op::BinInt2: push({.kind = Kind::Int, .integer = cursor_.read<std::uint16_t>()}); break;
      case Op::Long1: push_long(cursor_.counted<std::uint8_t>()); break;
      case Op::Long4: push_long(cursor_.counted<std::uint32_t>()); break;
      case Op::BinFloat:
        push({.kind = Kind::Float, .real = std::bit_cast<double>(__builtin_bswap64(cursor_.read<std::uint64_t>()))});
        break;

      case Op::ShortBinString:
      case Op::ShortBinUnicode: push({.kind = Kind::Text, .text = cursor_.counted<std::uint8_t>()}); break;
      case Op::BinString:
      case Op::BinUnicode: push({.kind = Kind::Text, .text = cursor_.counted<std::uint32_t>()}); break;
      case Op::BinUnicode8: push({.kind = Kind::Text, .text = cursor_.counted<std::uint64_t>()}); break;
      case Op::ShortBinBytes: push({.kind = Kind::Bytes, .text = cursor_.counted<std::uint8_t>()}); break;
      case Op::BinBytes: push({.kind = Kind::Bytes, .text = cursor_.counted<std::uint32_t>()}); break;
      case Op::BinBytes8:
      case Op::ByteArray8: push({.kind = Kind::Bytes, .text = cursor_.counted<std::uint64_t>()}); break;

      case Op::EmptyList: push({.kind = Kind::List}); break;
      case Op::EmptyDict: push({.kind = Kind::Dict}); break;
      case Op::EmptySet: push({.kind = Kind::Set}); break;
      case Op::EmptyTuple: push({.kind = Kind::Tuple}); break;
      case Op::Tuple1: push({.kind = Kind::Tuple, .items = pop(1)}); break;
      case Op::Tuple2: push({.kind = Kind::Tuple, .items = pop(2)}); break;
      case Op::Tuple3: push({.kind = Kind::Tuple, .items = pop(3)}); break;
      case Op::Tuple: push({.kind = Kind::Tuple, .items = pop_to_mark()}); break;
      case Op::FrozenSet: push({.kind = Kind::Set, .items = pop_to_mark()}); break;
      case Op::Append: extend(&Object::items, pop(1)); break;
      case Op::Appends:
      case Op::AddItems: extend(&Object::items, pop_to_mark()); break;
      case Op::SetItem: extend(&Object::entries, pop(2)); break;
      case Op::SetItems: extend(&Object::entries, pop_to_mark()); break;

      case Op::BinPut: memo_[cursor_.read<std::uint8_t>()] = &top(); break;
      case Op::LongBinPut: memo_[cursor_.read<std::uint32_t>()] = &top(); break;
      case Op::Memoize: memo_.insert_or_assign(memo_.size(), &top()); break;
      case Op::BinGet: recall(cursor_.read<std::uint8_t>()); break;
      case Op::LongBinGet: recall(cursor_.read<std::uint32_t>()); break;

      case Op::Global: {
        const auto module = cursor_.line();
        push_global(module, cursor_.line());
        break;
      }
      case Op::StackGlobal: {
        const auto parts = pop(2);
        push_global(parts[0]->expect(Kind::Text).text, parts[1]->expect(Kind::Text).text);
        break;
      }
      case Op::Reduce:
      case Op::NewObj:
      case Op::NewObjEx: {
        const auto parts = pop(op == Op::NewObjEx ? 3 : 2);
        push({.kind = Kind::Call, .target = parts[0], .arguments = &parts[1]->expect(Kind::Tuple)});
        break;
      }
      case Op::Build: {
        const Object* state = pop();
        top().state = state;
        break;
      }
      case Op::BinPersId: push({.kind = Kind::PersistentId, .target = pop()}); break;
      default:
        throw damaged(std::format("byte {} is {:#04x}, which is no instruction of protocols 2 to 5",
                                  cursor_.position() - 1, static_cast<unsigned>(op)));
    }
  }

  void push(Object object) { stack_.push_back(&pickle_.objects_.emplace_back(std::move(object))); }

  /// Python 2 spells out an `int` of more than 32 bits, even in protocol 2.
  void push_decimal(std::string_view digits) {
    std::int64_t number = 0;
    const auto read = std::from_chars(digits.begin(), digits.end(), number);
    if (read.ec != std::errc() || read.ptr != digits.end()) throw damaged("an integer is misspelled");
    push({.kind = Kind::Int, .integer = number});
  }

  void push_long(std::string_view twos_complement) {
    if (twos_complement.size() > sizeof(std::int64_t)) {
      push({.kind = Kind::BigInt, .text = twos_complement});
      return;
    }
    const bool negative = !twos_complement.empty() && static_cast<unsigned char>(twos_complement.back()) >= 0x80;
    std::string extended(twos_complement);
    extended.resize(sizeof(std::int64_t), negative ? '\xff' : '\0');
    push({.kind = Kind::Int, .integer = Cursor(extended).read<std::int64_t>()});
  }

  /// Gives one name to what Python 2 and NumPy 1 kept in other modules.
  void push_global(std::string_view module, std::string_view name) {
    if (module.size() + name.size() > limits::name_bytes) throw damaged("a class name is too long");
    std::string dotted(module == "__builtin__" ? "builtins" : module);
    if (dotted.starts_with("numpy.core.")) dotted.insert(dotted.find('.') + 1, "_");
    push({.kind = Kind::Global, .text = *pickle_.global_names_.insert(dotted.append(".").append(name)).first});
  }

  void recall(std::size_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) throw damaged("it refers to a value that it never stored");
    stack_.push_back(found->second);
  }

  /// A mark hides what is below it.
  std::size_t since_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  Object& top() {
    if (since_mark() == 0) throw damaged("an instruction lacks its operand");
    return *stack_.back();
  }

  const Object* pop() { return pop(1).front(); }

  Objects pop(std::size_t count) {
    if (count > since_mark()) throw damaged("an instruction lacks its operands");
    Objects popped(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  Objects pop_to_mark() {
    if (marks_.empty()) throw damaged("a sequence has no start");
    const auto count = since_mark();
    marks_.pop_back();
    return pop(count);
  }

  void extend(Objects Object::* member, const Objects& more) {
    if (member == &Object::entries && more.size() % 2 != 0) throw damaged("a key has no value");
    std::ranges::copy(more, std::back_inserter(top().*member));
  }

  Pickle& pickle_;
  Cursor& cursor_;
  std::vector<Object*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<std::size_t, Object*> memo_;
};

Pickle::Pickle(Cursor& cursor) : root_(Machine(*this, cursor).run()) {}

}  // namespace kiln::pickle
