#pragma once

#include <array>
#include <optional>
#include <string_view>

#include <c10/core/ScalarType.h>

namespace kiln {

/// One element type as each file format spells it. A spelling is empty where the format has none.
struct DtypeSpelling {
  c10::ScalarType dtype;
  std::string_view torch, storage, safetensors, numpy, pt2;
};

inline constexpr auto dtype_spellings = std::to_array<DtypeSpelling>({
    {c10::kFloat, "float32", "FloatStorage", "F32", "f4", "7"},
    {c10::kDouble, "float64", "DoubleStorage", "F64", "f8", "8"},
    {c10::kHalf, "float16", "HalfStorage", "F16", "f2", "6"},
    {c10::kBFloat16, "bfloat16", "BFloat16Storage", "BF16", "", "13"},
    {c10::kLong, "int64", "LongStorage", "I64", "i8", "5"},
    {c10::kInt, "int32", "IntStorage", "I32", "i4", "4"},
    {c10::kShort, "int16", "ShortStorage", "I16", "i2", "3"},
    {c10::kChar, "int8", "CharStorage", "I8", "i1", "2"},
    {c10::kByte, "uint8", "ByteStorage", "U8", "u1", "1"},
    {c10::kBool, "bool", "BoolStorage", "BOOL", "b1", "12"},
    {c10::kUInt16, "uint16", "", "U16", "u2", "28"},
    {c10::kUInt32, "uint32", "", "U32", "u4", "34"},
    {c10::kUInt64, "uint64", "", "U64", "u8", "35"},
    {c10::kComplexHalf, "complex32", "", "", "", "9"},
    {c10::kComplexFloat, "complex64", "ComplexFloatStorage", "C64", "c8", "10"},
    {c10::kComplexDouble, "complex128", "ComplexDoubleStorage", "", "c16", "11"},
    {c10::kFloat8_e4m3fn, "float8_e4m3fn", "", "F8_E4M3", "", "29"},
    {c10::kFloat8_e5m2, "float8_e5m2", "", "F8_E5M2", "", "30"},
    {c10::kFloat8_e4m3fnuz, "float8_e4m3fnuz", "", "F8_E4M3FNUZ", "", "31"},
    {c10::kFloat8_e5m2fnuz, "float8_e5m2fnuz", "", "F8_E5M2FNUZ", "", "32"},
    {c10::kFloat8_e8m0fnu, "float8_e8m0fnu", "", "F8_E8M0", "", "33"},
    {c10::kQInt8, "qint8", "QInt8Storage", "", "", ""},
    {c10::kQUInt8, "quint8", "QUInt8Storage", "", "", ""},
    {c10::kQInt32, "qint32", "QInt32Storage", "", "", ""},
});

using DtypeColumn = std::string_view DtypeSpelling::*;

inline std::optional<c10::ScalarType> find_dtype(DtypeColumn column, std::string_view spelling) {
  for (const auto& row : dtype_spellings) {
    if (!spelling.empty() && row.*column == spelling) return row.dtype;
  }
  return std::nullopt;
}

inline std::string_view spell_dtype(DtypeColumn column, c10::ScalarType dtype) {
  for (const auto& row : dtype_spellings) {
    if (row.dtype == dtype) return row.*column;
  }
  return {};
}

}  // namespace kiln
