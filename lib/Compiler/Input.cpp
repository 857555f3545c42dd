// Makes a file's text fit for MLIR's parser.

#include "Pipeline.h"
#include "mla/Bundle/Error.h"

using namespace mlir;

namespace mla {
namespace {

/// The parser recurses, so deep nesting would overflow its stack.
std::string checkNesting(StringRef text) {
  constexpr int maxDepth = 200;
  int depth = 0;
  char previous = 0;
  for (size_t at = 0; at < text.size(); previous = text[at++]) {
    if (text.substr(at).starts_with("//"))
      at = std::min(text.find('\n', at), text.size() - 1);
    else if (text[at] == '"')
      for (++at; at + 2 < text.size() && text[at] != '"'; ++at)
        at += text[at] == '\\';
    else if (StringRef("([{<").contains(text[at]) && ++depth > maxDepth)
      return "brackets are nested more than " + std::to_string(maxDepth) + " deep";
    else if (StringRef(")]}").contains(text[at]) || (text[at] == '>' && previous != '-'))
      depth = std::max(depth - 1, 0);
    if (at >= text.size())
      break;
  }
  return "";
}

} // namespace

StringRef prepareText(StringRef text, const std::string &name) {
  text.consume_front("\xef\xbb\xbf");
  if (std::string why = checkNesting(text); !why.empty())
    reject(name, ": ", why);
  return text;
}

} // namespace mla
