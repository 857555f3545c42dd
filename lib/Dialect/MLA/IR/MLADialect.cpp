// The mla dialect's types and its schedule attribute.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;

namespace mla {

static llvm::hash_code hash_value(const Schedule &schedule) {
  return llvm::hash_value(schedule.str());
}

template <typename Enum>
static FailureOr<Enum> parseKeyword(AsmParser &parser) {
  SMLoc where = parser.getCurrentLocation();
  StringRef word;
  if (parser.parseKeyword(&word))
    return failure();
  try {
    return parseName<Enum>(word, std::is_same_v<Enum, KvFormat> ? "the format" : "the indexing");
  } catch (const Error &error) {
    return parser.emitError(where, error.what());
  }
}

} // namespace mla

#include "mla/Dialect/MLA/MLADialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/MLA/MLAAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/MLA/MLATypes.cpp.inc"

namespace mla {
LogicalResult verifySpec(function_ref<InFlightDiagnostic()> emitError, const KernelSpec &spec) {
  try {
    validate(spec);
    return success();
  } catch (const Error &error) {
    return emitError() << error.what();
  }
}

void MLADialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "mla/Dialect/MLA/MLAAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "mla/Dialect/MLA/MLATypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/MLA/MLAOps.cpp.inc"
      >();
}

StringAttr digestOf(Operation *kernel) {
  std::string text;
  for (StringRef name : {scheduleAttrName, tile::targetAttrName, tile::wavesAttrName})
    llvm::raw_string_ostream(text) << kernel->getAttr(name);
  for (StringRef name : {"per_unit", "workgroups", "overlap", "registers", "rows", "rows_first"})
    text += concat(",", tile::launchValue(kernel, name));
  return StringAttr::get(kernel->getContext(), llvm::utohexstr(llvm::xxh3_64bits(text)));
}

LogicalResult MLADialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (!llvm::is_contained({scheduleAttrName, specAttrName, digestAttrName}, name))
    return op->emitOpError("has the unknown attribute '") << name << "'";
  if (name == scheduleAttrName ? !isa<ScheduleAttr>(attribute.getValue())
                               : !isa<StringAttr>(attribute.getValue()))
    return op->emitOpError("cannot have '") << name << "' = " << attribute.getValue();
  if (name == digestAttrName && attribute.getValue() != digestOf(op))
    return op->emitOpError("was lowered for another schedule or target than it has now; change "
                           "them before mla-split-kv");
  return success();
}

LogicalResult CacheType::verify(function_ref<InFlightDiagnostic()> emitError, KvFormat format,
                                int pageSize, int latent, int rotary) {
  return verifySpec(emitError, {.op = KernelOp::Append,
                                .latent = latent,
                                .rotary = rotary,
                                .kvFormat = format,
                                .pageSize = pageSize});
}

LogicalResult BatchType::verify(function_ref<InFlightDiagnostic()> emitError, Indexing indexing,
                                int queries) {
  if (indexing == Indexing::Sparse && queries != 1)
    return emitError() << "each query token of a sparse batch is a sequence, so queries must be 1";
  return verifySpec(emitError, {.maxQueries = queries, .indexing = indexing});
}

Attribute ScheduleAttr::parse(AsmParser &parser, Type) {
  Schedule schedule;
  auto parseField = [&]() -> ParseResult {
    SMLoc where = parser.getCurrentLocation();
    StringRef name;
    int64_t value = 0;
    if (parser.parseKeyword(&name) || parser.parseEqual() || parser.parseInteger(value))
      return failure();
    if (std::string why = schedule.set(name, value); !why.empty())
      return parser.emitError(where, why);
    return success();
  };
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, parseField))
    return {};
  return get(parser.getContext(), schedule);
}

void ScheduleAttr::print(AsmPrinter &printer) const {
  printer << '<';
  llvm::interleaveComma(Schedule::fields(), printer, [&](const Schedule::Field &field) {
    printer << field.name << " = " << getValue().*field.member;
  });
  printer << '>';
}

} // namespace mla
