// Structures to and from JSON. A record lists its fields once, for both directions, in an overload
// of `fields`; an overload of `finish` checks one that was read.

#ifndef MLA_LIB_BUNDLE_RECORDS_H
#define MLA_LIB_BUNDLE_RECORDS_H

#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <climits>

namespace mla {

using Json = nlohmann::json;

void fields(KernelSpec &spec, auto &&visit) {
  forEachField(spec, [&](SpecField field, auto &value, auto) { visit(field.name, value); });
}

inline void finish(KernelSpec &spec) {
  validate(spec);
  spec = canonical(spec);
}

template <typename T>
concept Optional = std::is_same_v<T, std::optional<typename T::value_type>>;

template <typename T>
Json encode(T &value) {
  if constexpr (Optional<T>) {
    return value ? encode(*value) : Json();
  } else if constexpr (std::is_enum_v<T>) {
    return nameOf(value);
  } else if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (std::ranges::range<T>) {
    Json list = Json::array();
    for (auto &element : value)
      list.push_back(encode(element));
    return list;
  } else {
    Json object = Json::object();
    fields(value, [&](const char *name, auto &field) { object[name] = encode(field); });
    return object;
  }
}

template <typename T>
std::string print(T value) {
  return encode(value).dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline void require(bool holds, const char *name, const char *kind) {
  if (!holds)
    reject(name, " must be ", kind);
}

template <typename T>
void decode(Json &json, const char *name, T &value) {
  if constexpr (Optional<T>) {
    if (!json.is_null())
      decode(json, name, value.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    require(json.is_string(), name, "a string");
    value = parseName<T>(json.get_ref<std::string &>(), name);
  } else if constexpr (std::is_same_v<T, std::string>) {
    require(json.is_string(), name, "a string");
    value = json.get_ref<std::string &>();
  } else if constexpr (std::is_same_v<T, bool>) {
    require(json.is_boolean(), name, "true or false");
    value = json.get<bool>();
  } else if constexpr (std::is_floating_point_v<T>) {
    require(json.is_number(), name, "a number");
    value = json.get<T>();
  } else if constexpr (std::is_integral_v<T>) {
    require(json.is_number_unsigned() && json.get<uint64_t>() <= INT_MAX, name,
            "a whole number from 0 to 2147483647");
    value = json.get<T>();
  } else if constexpr (std::ranges::range<T>) {
    require(json.is_array(), name, "a list");
    for (Json &element : json)
      decode(element, name, value.emplace_back());
  } else {
    require(json.is_object(), name, "a JSON object");
    fields(value, [&](const char *key, auto &field) {
      if (auto found = json.find(key); found != json.end()) {
        decode(*found, key, field);
        json.erase(found);
      }
    });
    if (!json.empty())
      reject(name, " has the unknown field ", quote(json.begin().key()));
    if constexpr (requires { finish(value); })
      finish(value);
  }
}

inline Json parseJson(std::string_view text, size_t limit, const char *what) {
  constexpr int maxDepth = 8;
  if (text.size() > limit)
    reject(what, " has ", text.size(), " bytes; the limit is ", limit);
  checkJsonDepth(text, maxDepth, what);
  try {
    return Json::parse(text);
  } catch (const Json::parse_error &error) {
    // The library counts from 1, and its own message would quote input of any length.
    std::string_view before = text.substr(0, error.byte - 1);
    std::string line = concat("line ", std::ranges::count(before, '\n') + 1, ", ");
    reject(what, " must be valid JSON, and has an error at ",
           text.find('\n') == text.npos ? "" : line, "column ", before.size() - before.rfind('\n'));
  } catch (const Json::out_of_range &) {
    reject(what, " must be valid JSON, and has a number that is too large");
  }
}

template <typename T>
T parse(std::string_view text, size_t limit, const char *what) {
  Json json = parseJson(text, limit, what);
  T value;
  decode(json, what, value);
  return value;
}

} // namespace mla

#endif // MLA_LIB_BUNDLE_RECORDS_H
