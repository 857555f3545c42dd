#include "mla/Dialect/Tile/Builder.h"

using namespace mlir;

namespace mla::tile {
namespace {

bool isFloat(Expr value) { return isa<FloatType>(elementOf(value)); }

Type withElement(Type type, Type element) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor ? tensor.clone(element) : element;
}

void unify(std::initializer_list<Expr *> operands) {
  if (llvm::none_of(operands, [](Expr *each) { return isTile(each->getType()); }))
    return;
  Shape finest;
  for (Expr *each : operands)
    finest = {std::max(finest.rows, each->shape().rows), std::max(finest.cols, each->shape().cols)};
  for (Expr *each : operands)
    *each = each->broadcast(finest);
}

template <typename IntOp, typename FloatOp = IntOp>
Expr binary(Expr left, Expr right) {
  unify({&left, &right});
  Builder &b = left.builder();
  return isFloat(left) ? b.value<FloatOp>(left, right) : b.value<IntOp>(left, right);
}

Expr compare(Expr left, Expr right, arith::CmpIPredicate onInts, arith::CmpFPredicate onFloats) {
  unify({&left, &right});
  Builder &b = left.builder();
  return isFloat(left) ? b.value<arith::CmpFOp>(onFloats, left, right)
                       : b.value<arith::CmpIOp>(onInts, left, right);
}

IntegerAttr widthOf(Builder &b, const Address &address, Shape shape) {
  return address.width && address.width < shape.cols ? b.getI32IntegerAttr(address.width) : nullptr;
}

} // namespace

using IntOrder = arith::CmpIPredicate;
using FloatOrder = arith::CmpFPredicate;

Expr operator+(Expr a, Expr b) { return binary<arith::AddIOp, arith::AddFOp>(a, b); }
Expr operator-(Expr a, Expr b) { return binary<arith::SubIOp, arith::SubFOp>(a, b); }
Expr operator*(Expr a, Expr b) { return binary<arith::MulIOp, arith::MulFOp>(a, b); }
Expr operator/(Expr a, Expr b) { return binary<arith::DivUIOp, arith::DivFOp>(a, b); }
Expr operator%(Expr a, Expr b) { return binary<arith::RemUIOp>(a, b); }
Expr operator&(Expr a, Expr b) { return binary<arith::AndIOp>(a, b); }
Expr operator|(Expr a, Expr b) { return binary<arith::OrIOp>(a, b); }
Expr operator^(Expr a, Expr b) { return binary<arith::XOrIOp>(a, b); }
Expr operator<<(Expr a, Expr b) { return binary<arith::ShLIOp>(a, b); }
Expr operator>>(Expr a, Expr b) { return binary<arith::ShRUIOp>(a, b); }
Expr shiftSigned(Expr a, Expr b) { return binary<arith::ShRSIOp>(a, b); }
Expr min(Expr a, Expr b) { return binary<arith::MinSIOp, arith::MinNumFOp>(a, b); }
Expr max(Expr a, Expr b) { return binary<arith::MaxSIOp, arith::MaxNumFOp>(a, b); }
Expr minUnsigned(Expr a, Expr b) { return binary<arith::MinUIOp>(a, b); }
Expr operator<(Expr a, Expr b) { return compare(a, b, IntOrder::slt, FloatOrder::OLT); }
Expr operator<=(Expr a, Expr b) { return compare(a, b, IntOrder::sle, FloatOrder::OLE); }
Expr operator>(Expr a, Expr b) { return compare(a, b, IntOrder::sgt, FloatOrder::OGT); }
Expr operator>=(Expr a, Expr b) { return compare(a, b, IntOrder::sge, FloatOrder::OGE); }
Expr equal(Expr a, Expr b) { return compare(a, b, IntOrder::eq, FloatOrder::OEQ); }
Expr unequal(Expr a, Expr b) { return compare(a, b, IntOrder::ne, FloatOrder::UNE); }
Expr belowUnsigned(Expr a, Expr b) { return compare(a, b, IntOrder::ult, FloatOrder::OLT); }

Expr select(Expr condition, Expr yes, Expr no) {
  unify({&condition, &yes, &no});
  return yes.builder().value<arith::SelectOp>(condition, yes, no);
}

Expr both(Expr first, Expr second) { return !first ? second : !second ? first : first & second; }
Expr either(Expr first, Expr second) { return !first ? second : !second ? first : first | second; }
Expr negate(Expr condition) { return condition ^ 1; }
Expr abs(Expr value) { return value.builder().value<math::AbsFOp>(value); }

Expr exp2(Expr value) {
  return value.builder().value<math::Exp2Op>(value, arith::FastMathFlags::afn);
}

Expr log2(Expr value) {
  return value.builder().value<math::Log2Op>(value, arith::FastMathFlags::afn);
}

Expr divideFast(Expr dividend, Expr divisor) {
  return dividend * divisor.builder().value<arith::DivFOp>(
                        isTile(divisor.getType()) ? divisor.like(1).broadcast(divisor.shape())
                                                  : divisor.like(1),
                        divisor, arith::FastMathFlags::afn);
}

double largestOf(Type type) {
  return APFloat::getLargest(cast<FloatType>(type).getFloatSemantics()).convertToDouble();
}

Expr saturate(Expr value, Type element) {
  if (bitsOf(element) >= 16)
    return value.to(element);
  // Unlike min and max, comparisons let NaN through.
  double most = largestOf(element);
  return select(value > most, most, select(value < -most, -most, value)).to(element);
}

Expr advance(Expr pointer, Expr bytes) {
  Builder &b = pointer.builder();
  bool isShared = cast<LLVM::LLVMPointerType>(pointer.getType()).getAddressSpace() == 3;
  return b.value<LLVM::GEPOp>(pointer.getType(), b.getI8Type(), pointer,
                              ValueRange{isShared ? bytes : bytes.toI64()});
}

Expr advance(Expr pointer, int bytes) {
  Builder &b = pointer.builder();
  return b.value<LLVM::GEPOp>(pointer.getType(), b.getI8Type(), pointer,
                              ArrayRef<LLVM::GEPArg>{bytes});
}

Expr isPresent(Expr pointer) {
  Builder &b = pointer.builder();
  return b.value<LLVM::ICmpOp>(LLVM::ICmpPredicate::ne, pointer,
                               b.make<LLVM::ZeroOp>(pointer.getType()));
}

Expr Expr::like(double number) const { return owner->constant(elementOf(getType()), number); }

Expr Expr::to(Type element) const {
  if (elementOf(getType()) == element)
    return *this;
  Builder &b = *owner;
  Type type = withElement(getType(), element);
  bool widens = bitsOf(element) > bitsOf(getType());
  if (!isa<FloatType>(element)) {
    if (isFloat(*this))
      return b.value<arith::FPToUIOp>(type, *this);
    return widens ? b.value<arith::ExtUIOp>(type, *this) : b.value<arith::TruncIOp>(type, *this);
  }
  if (!isFloat(*this))
    return b.value<arith::UIToFPOp>(type, *this);
  if (bitsOf(element) == bitsOf(getType()))
    return toF32().to(element);
  return widens ? b.value<arith::ExtFOp>(type, *this) : b.value<arith::TruncFOp>(type, *this);
}

Expr Expr::toI64() const { return to(owner->getI64Type()); }
Expr Expr::toF32() const { return to(owner->getF32Type()); }

Expr Expr::bitcast(Type element) const {
  if (elementOf(getType()) == element)
    return *this;
  return owner->value<arith::BitcastOp>(withElement(getType(), element), *this);
}

Expr Expr::broadcast(Shape fine) const {
  Type type = tileType(fine, elementOf(getType()));
  if (Attribute number; !isTile(getType()) && matchPattern(*this, m_Constant(&number)))
    return owner->value<arith::ConstantOp>(DenseElementsAttr::get(cast<ShapedType>(type), number));
  if (!isTile(getType()))
    return owner->value<SplatOp>(type, *this);
  return shape() == fine ? *this : owner->value<BroadcastOp>(type, *this);
}

Expr Expr::reduce(Combiner combiner, Shape coarse) const {
  if (shape() == coarse)
    return *this;
  return owner->value<ReduceOp>(tileType(coarse, elementOf(getType())), combiner, *this);
}

Expr Expr::reshape(Shape other) const {
  return owner->value<ReshapeOp>(tileType(other, elementOf(getType())), *this);
}

Expr Expr::reorder(const Bases &order) const {
  Bases inverse;
  for (int basis : powers(1, 1 << order.size()))
    inverse.push_back(Layout{order, {}, {}}.registerOf(basis));
  return restore(inverse);
}

Expr Expr::restore(const Bases &order) const {
  return std::ranges::is_sorted(order) ? *this : owner->value<PermuteOp>(getType(), *this, order);
}

Expr Expr::pin(const Layout &layout) const {
  return owner->value<PinOp>(getType(), *this, LayoutAttr::get(getContext(), layout));
}

Expr Expr::slice(Shape block, int row, int column) const {
  if (block == shape())
    return *this;
  RankedTensorType type = tileType(block, elementOf(getType()));
  if (hasLayout(getType()))
    type = withLayout(type, layoutOf(*this).restrict(shape(), block));
  return owner->value<SliceOp>(type, *this, row, column);
}

Expr Expr::insert(Expr part, int row, int column) const {
  return part.shape() == shape() ? part
                                 : owner->value<InsertOp>(getType(), part, *this, row, column);
}

Expr Expr::total(Combiner combiner) const { return reduce(combiner, {1, 1}).extract(); }

Expr Expr::extract(Value offset) const {
  return owner->value<ExtractOp>(elementOf(getType()), *this, offset);
}

SmallVector<Value> valuesOf(ArrayRef<Expr> exprs) { return {exprs.begin(), exprs.end()}; }

Builder::Builder(Operation *op)
    : ImplicitLocOpBuilder(op->getLoc(), op),
      kernel(isa<func::FuncOp>(op) ? cast<func::FuncOp>(op) : op->getParentOfType<func::FuncOp>()) {
}

Exprs Builder::all(ValueRange values) {
  return llvm::map_to_vector(values, [&](Value each) { return Expr(*this, each); });
}

Expr Builder::constant(Type type, double number) {
  if (isa<FloatType>(type))
    return value<arith::ConstantOp>(getFloatAttr(type, number));
  APInt bits = APInt(64, static_cast<int64_t>(number), /*isSigned=*/true);
  return value<arith::ConstantOp>(getIntegerAttr(type, bits.trunc(type.getIntOrFloatBitWidth())));
}

Expr Builder::zero(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return value<LLVM::ZeroOp>(type);
  Expr scalar = constant(elementOf(type), 0);
  return isTile(type) ? value<SplatOp>(type, scalar) : scalar;
}

Expr Builder::iota(Shape shape) { return value<IotaOp>(tileType(shape, getI32Type())); }
Expr Builder::workgroupId(int axis) { return value<WorkgroupIdOp>(getI32Type(), axis); }

Expr Builder::param(const Twine &name, Type type) {
  StringAttr wanted = getStringAttr(name);
  for (BlockArgument argument : kernel.getArguments())
    if (argument.getType() == type &&
        kernel.getArgAttr(argument.getArgNumber(), nameAttrName) == wanted)
      return {*this, argument};
  unsigned index = kernel.getNumArguments();
  (void)kernel.insertArgument(index, type, getDictionaryAttr(getNamedAttr(nameAttrName, wanted)),
                              getLoc());
  return {*this, kernel.getArgument(index)};
}

Expr Builder::lookUp(Expr base, Expr index, Type element, Expr mask) {
  if (!isTile(index.getType()))
    return value<ReadOp>(element, advance(base, index.toI64() * 4), mask);
  Address address{base, index.toI64() * 4, mask ? mask.broadcast(index.shape()) : mask};
  address.alignment = 4;
  return load(address, index.shape(), element, /*isConstant=*/true);
}

Expr Builder::load(const Address &at, Shape shape, Type element, bool isConstant) {
  return value<LoadOp>(tileType(shape, element), at.base, at.offsets, at.mask, at.rows,
                       widthOf(*this, at, shape), at.alignment, isConstant,
                       /*near=*/at.isCoherent, at.isCoherent);
}

void Builder::store(const Address &at, Expr tile) {
  make<StoreOp>(at.base, at.offsets, at.mask, at.rows, widthOf(*this, at, tile.shape()),
                at.alignment, tile);
}

FetchOp Builder::fetch(const Address &at, Shape shape, Type element) {
  return make<FetchOp>(SharedType::get(tileType(shape, element)), at.base, at.offsets, at.mask,
                       at.rows, widthOf(*this, at, shape), at.alignment, RoleAttr(), IntegerAttr());
}

Expr Builder::localLoad(Value buffer) {
  return value<LocalLoadOp>(cast<SharedType>(buffer.getType()).getTile(), buffer);
}

Expr Builder::stash(Expr tile) {
  Value buffer = make<AllocOp>(SharedType::get(tileType(tile.shape(), elementOf(tile))),
                               /*ring=*/false, IntegerAttr());
  inRole(make<LocalStoreOp>(tile.broadcast(tile.shape()), buffer));
  return {*this, buffer};
}

Expr Builder::anyAbove(Expr tile, double limit) {
  return value<AnyAboveOp>(getI1Type(), tile, filled({1, 1}, limit));
}

void Builder::when(Expr condition, function_ref<void()> body) {
  if (!condition)
    return body();
  make<scf::IfOp>(condition, [&](OpBuilder &, Location) {
    body();
    make<scf::YieldOp>();
  });
}

Exprs Builder::branch(Expr condition, function_ref<Exprs()> yes, function_ref<Exprs()> no) {
  auto op = make<scf::IfOp>(
      condition, [&](OpBuilder &, Location) { make<scf::YieldOp>(valuesOf(yes())); },
      [&](OpBuilder &, Location) { make<scf::YieldOp>(valuesOf(no())); });
  return all(op.getResults());
}

scf::ForOp Builder::loop(Expr begin, Expr end, Expr step, const Exprs &carried,
                         function_ref<Exprs(Expr, Exprs)> body) {
  return make<scf::ForOp>(begin, end, step, valuesOf(carried),
                          [&](OpBuilder &, Location, Value index, ValueRange values) {
                            make<scf::YieldOp>(valuesOf(body({*this, index}, all(values))));
                          });
}

Exprs Builder::loopWhile(const Exprs &carried, function_ref<Expr(Exprs)> condition,
                         function_ref<Exprs(Exprs)> body) {
  SmallVector<Value> initial = valuesOf(carried);
  auto op = make<scf::WhileOp>(
      ValueRange(initial).getTypes(), initial,
      [&](OpBuilder &, Location, ValueRange values) {
        make<scf::ConditionOp>(condition(all(values)), values);
      },
      [&](OpBuilder &, Location, ValueRange values) {
        make<scf::YieldOp>(valuesOf(body(all(values))));
      });
  return all(op.getResults());
}

Exprs Builder::leader(function_ref<Exprs()> body) {
  OperationState state(getLoc(), LeaderOp::getOperationName());
  {
    InsertionGuard guard(*this);
    createBlock(state.addRegion());
    state.addTypes(make<YieldOp>(valuesOf(body())).getOperandTypes());
  }
  return all(inRole(OpBuilder::create(state))->getResults());
}

Exprs Builder::share(const Exprs &scalars) {
  Exprs buffers = llvm::map_to_vector(scalars, [&](Expr each) { return stash(each); });
  return llvm::map_to_vector(buffers, [&](Expr buffer) { return localLoad(buffer).extract(); });
}

Threads Builder::threads() {
  return role ? targetOf(kernel).threads(role.getWaves()) : threadsOf(kernel);
}

} // namespace mla::tile
