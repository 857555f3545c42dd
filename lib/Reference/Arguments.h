// A problem file as the arguments of a decode, under any name that mlac, AITER or FlashMLA has for
// them. None is ignored: what the reader does not ask for is refused. Failures throw mla::Error.

#ifndef MLA_LIB_REFERENCE_ARGUMENTS_H
#define MLA_LIB_REFERENCE_ARGUMENTS_H

#include "mla/Reference/Safetensors.h"

namespace mla {

/// Here and below, `name` is the file's own spelling, for messages.
struct NamedTensor : HostTensor {
  std::string name;

  [[noreturn]] void mustBe(std::string_view form) const;
};

/// A key of the metadata, or a tensor of one element.
struct Scalar {
  std::string name, text;

  double real() const;
  int whole() const;
  bool flag() const;
  [[noreturn]] void mustBe(std::string_view value) const;
};

class Arguments {
public:
  /// Refuses an argument that asks for what mlac lacks.
  explicit Arguments(std::istream &stream);

  /// These take an argument by mlac's name for it. If a file gives it twice, the two must agree.
  std::optional<NamedTensor> tensor(const char *argument, const char *synonym = "");
  std::optional<Scalar> scalar(const char *argument);
  /// These refuse a file that lacks it, and say `why`.
  NamedTensor need(const char *argument, std::string_view why = "", const char *synonym = "");
  float needScale(const char *argument, const char *why);
  /// Whether it is a tensor of more than one element. That does not take it.
  bool hasRows(const char *argument) const;
  /// Takes an argument that this decode is defined not to use.
  void skip(const char *argument);
  /// Refuses an argument that nothing has taken, as one that does not go with `context`.
  void finish(std::string_view context) const;

private:
  struct Entry {
    std::string name;
    std::optional<std::string> text; ///< Of a key. A tensor has none.
  };

  std::vector<Entry> take(const char *argument);
  Scalar scalarOf(const Entry &entry) const;

  TensorFile file;
  std::map<std::string, std::vector<Entry>> untaken;
};

} // namespace mla

#endif // MLA_LIB_REFERENCE_ARGUMENTS_H
