// A schedule's fields as text.

#include "mla/Dialect/MLA/Schedule.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"
#include "mla/Layout/Layout.h"

#include <charconv>

namespace mla {

std::span<const Schedule::Field> Schedule::fields() {
#define MLA_FIELD(member, name, fallback, ...) {name, &Schedule::member, __VA_ARGS__},
  static const Field all[] = {MLA_SCHEDULE_FIELDS(MLA_FIELD)};
#undef MLA_FIELD
  return all;
}

std::string Schedule::set(std::string_view name, int64_t value) {
  std::string names;
  for (const Field &field : fields()) {
    names += concat(names.empty() ? "" : ", ", field.name);
    if (name != field.name)
      continue;
    if (value < field.least || value > field.most || (field.isPowerOfTwo && !isPowerOfTwo(value)))
      return concat("the schedule's ", name, " is ", value, "; it must be ",
                    field.isPowerOfTwo ? "a power of two " : "", "from ", field.least, " to ",
                    field.most);
    this->*field.member = value;
    return "";
  }
  return concat("the schedule has no field ", quote(name), "; it has ", names);
}

std::string Schedule::apply(std::string_view overrides) {
  while (!overrides.empty()) {
    std::string_view pair = overrides.substr(0, overrides.find(','));
    overrides.remove_prefix(std::min(overrides.size(), pair.size() + 1));
    size_t sign = pair.find('=');
    int64_t value = 0;
    const char *end = pair.data() + pair.size();
    if (sign == std::string_view::npos ||
        std::from_chars(pair.data() + sign + 1, end, value) != std::from_chars_result{end, {}})
      return concat("the schedule has ", quote(pair), "; it must be name=number");
    if (std::string why = set(pair.substr(0, sign), value); !why.empty())
      return why;
  }
  return "";
}

std::string Schedule::str() const {
  std::string text;
  for (const Field &field : fields())
    text += concat(text.empty() ? "" : ",", field.name, "=", this->*field.member);
  return text;
}

} // namespace mla
