#include "mla/Dialect/MLA/Params.h"
#include "mla/Dialect/MLA/MLA.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

StringAttr nameOf(Value operand) {
  auto argument = dyn_cast<BlockArgument>(operand);
  auto kernel = argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp()) : nullptr;
  return kernel ? kernel.getArgAttrOfType<StringAttr>(argument.getArgNumber(), nameAttrName)
                : nullptr;
}

Type typeOf(tile::Builder &b, ParamType type) {
  return type == ParamType::Pointer ? b.getType<LLVM::LLVMPointerType>(1)
         : type == ParamType::F32   ? Type(b.getF32Type())
                                    : b.getIntegerType(type == ParamType::I64 ? 64 : 32);
}

} // namespace

Params::Params(tile::Builder &b, Value operand) : b(b), name(nameOf(operand)) {}

Expr Params::address() const { return b.param(name, typeOf(b, ParamType::Pointer)); }

Expr Params::operator[](Property property) const {
  KernelParam param = describe(property);
  return b.param(name + "." + param.name, typeOf(b, param.type));
}

Expr Params::indexAt(std::optional<Property> array, Expr index, Expr mask, bool mayBeWide,
                     Expr start) const {
  Expr base = array ? (*this)[*array] : address();
  base = start ? advance(base, start) : base;
  if (!mayBeWide)
    return b.lookUp(base, index, b.getI32Type(), mask);
  Expr isWide = unequal((*this)[Property::Wide] & (array ? wideBit(*array) : 1), 0);
  Expr step = isWide.to(b.getI32Type()), first = index << step;
  Expr low = b.lookUp(base, first, b.getI32Type(), mask);
  Expr high = b.lookUp(base, first + step, b.getI32Type(), mask);
  return select(isWide & unequal(high, shiftSigned(low, 31)), shiftSigned(high, 31) ^ INT32_MAX,
                low);
}

Expr Params::scalar(Expr pointer, Expr value, Expr index) {
  Expr isGiven = isPresent(pointer);
  return select(isGiven, pointer.builder().lookUp(pointer, index, value.getType(), isGiven), value);
}

Expr workgroupCount(tile::Builder &b) { return b.param("workgroups", b.getI32Type()); }

LogicalResult requireNames(Operation *op) {
  for (Value operand : op->getOperands()) {
    if (isa<MaskType>(operand.getType()) && failed(requireNames(operand.getDefiningOp())))
      return failure();
    if (isa<MemRefType, CacheType, BatchType, ShardType>(operand.getType()) && !nameOf(operand))
      return op->emitOpError("takes a ") << operand.getType() << " that is no argument with a '"
                                         << nameAttrName << "'; mla-select-schedule names them";
  }
  return success();
}

} // namespace mla
