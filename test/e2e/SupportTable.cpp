// The support table of the docs has a row for each text that tests pass to `covers`, and a column
// for each target. A cell is "yes" if all of the row's tests passed there.

#include "Harness.h"
#include "mla/Bundle/Files.h"

#include <algorithm>
#include <iostream>

namespace mla::test {
namespace {

using Row = std::vector<std::string>;

constexpr std::string_view header = "| feature |";
constexpr const char *notRun = "not run";

struct Verdict {
  std::string row, cell;
};

std::string property(const testing::TestResult &result, std::string_view key) {
  for (int i = 0; i < result.test_property_count(); ++i)
    if (result.GetTestProperty(i).key() == key)
      return result.GetTestProperty(i).value();
  return "";
}

std::vector<Verdict> collectVerdicts() {
  std::vector<Verdict> verdicts;
  const testing::UnitTest &unit = *testing::UnitTest::GetInstance();
  for (int s = 0; s < unit.total_test_suite_count(); ++s) {
    for (int t = 0; t < unit.GetTestSuite(s)->total_test_count(); ++t) {
      const testing::TestResult &result = *unit.GetTestSuite(s)->GetTestInfo(t)->result();
      std::string row = property(result, "covers");
      if (row.empty() || result.Skipped())
        continue;
      std::string cell = result.Failed() ? "no" : "yes";
      auto same = std::ranges::find(verdicts, row, &Verdict::row);
      if (same == verdicts.end())
        verdicts.push_back({row, cell});
      else if (cell != "yes")
        same->cell = cell;
    }
  }
  return verdicts;
}

/// Takes the table's rows from `lines`, without the rule under its header.
std::vector<Row> parseTable(std::istream &lines) {
  std::vector<Row> rows;
  for (std::string line; lines.peek() == '|' && std::getline(lines, line);) {
    if (line.starts_with("|-"))
      continue;
    Row &row = rows.emplace_back();
    for (size_t start = 2, end; (end = line.find(" |", start)) != line.npos; start = end + 3)
      row.push_back(line.substr(start, end - start));
    row.resize(rows[0].size(), notRun);
  }
  return rows;
}

std::string printTable(const std::vector<Row> &rows) {
  std::string text;
  for (const Row &row : rows) {
    for (const std::string &cell : row)
      text += "| " + cell + " ";
    text += "|\n";
    for (size_t i = 0; &row == &rows[0] && i <= row.size(); ++i)
      text += i < row.size() ? "|---" : "|\n";
  }
  return text;
}

} // namespace

bool reviewSupportTable(const std::string &path, const std::string &title, bool update) {
  std::string text = readFile(path, 1 << 20);
  size_t start = text.find(header);
  if (start == text.npos)
    reject(path, " has no table that starts with ", header);
  std::istringstream rest(text.substr(start));
  std::vector<Row> rows = parseTable(rest);
  auto isOurs = [](const std::string &cell) { return cell.starts_with(options().target); };
  size_t column = std::ranges::find_if(rows[0], isOurs) - rows[0].begin();
  if (column == rows[0].size())
    reject("the table in ", path, " has no column for ", options().target);
  rows[0][column] = title;

  bool agrees = true;
  for (const Verdict &verdict : collectVerdicts()) {
    auto row = std::ranges::find(rows, verdict.row, [](const Row &each) { return each[0]; });
    if (row == rows.end()) {
      row = rows.insert(rows.end(), Row(rows[0].size(), notRun));
      row->front() = verdict.row;
    }
    if (std::string old = std::exchange((*row)[column], verdict.cell); old != verdict.cell) {
      std::cout << path << " had \"" << old << "\" for \"" << verdict.row << "\"; the tests say \""
                << verdict.cell << "\"" << (update ? "\n" : ". Run with --update-support.\n");
      agrees = false;
    }
  }
  if (update)
    replaceFile(path, text.substr(0, start) + printTable(rows) +
                          std::string(std::istreambuf_iterator<char>(rest), {}));
  return agrees || update;
}

} // namespace mla::test
