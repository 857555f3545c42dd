#include "Migration.h"

#include <algorithm>
#include <sstream>
#include <vector>

namespace mla {
namespace {

using Texts = std::vector<std::string>;

const Texts removed{"prefetch", "widen_once", "lead_registers"};
/// Warpgroups now have other roles, so of their schedules only these still mean what they did.
const Texts keptForGroups{"group_products", "workgroups",  "overlap",   "unroll",
                          "narrow_parts",   "merge_parts", "deal_chunk"};

Texts pairsOf(const std::string &schedule) {
  Texts pairs;
  std::istringstream text(schedule);
  for (std::string pair; std::getline(text, pair, ',');)
    pairs.push_back(pair);
  return pairs;
}

bool isOneOf(const std::string &pair, const Texts &names) {
  return std::ranges::count(names, pair.substr(0, pair.find('='))) > 0;
}

} // namespace

bool isOfVersion1(const std::string &schedule) {
  return std::ranges::any_of(pairsOf(schedule), [](const std::string &pair) {
    return isOneOf(pair, removed) || pair == "overlap=2";
  });
}

std::string migrateSchedule(const std::string &schedule) {
  Texts pairs = pairsOf(schedule);
  bool hasGroups = std::ranges::count(pairs, "group_products=1") > 0;
  std::string result;
  for (const std::string &pair : pairs)
    if (hasGroups ? isOneOf(pair, keptForGroups) : !isOneOf(pair, removed))
      result += (result.empty() ? "" : ",") + (pair == "overlap=2" ? "overlap=1" : pair);
  return result;
}

} // namespace mla
