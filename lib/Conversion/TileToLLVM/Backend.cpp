#include "mla/Conversion/Backend.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {

Expr combineWith(Combiner combiner, Expr left, Expr right) {
  return combiner == Combiner::Add ? left + right : max(left, right);
}

Expr reinterpret(Expr value, Type type) {
  return value.getType() == type ? value : value.builder().value<LLVM::BitcastOp>(type, value);
}

Expr vectorOf(ArrayRef<Expr> scalars) {
  tile::Builder &b = scalars.front().builder();
  if (scalars.size() == 1)
    return scalars.front();
  Value vector = b.make<LLVM::PoisonOp>(VectorType::get(scalars.size(), scalars.front().getType()));
  for (auto [index, scalar] : llvm::enumerate(scalars))
    vector = b.make<LLVM::InsertElementOp>(vector, scalar, b.i32(index));
  return b(vector);
}

Exprs scalarsOf(Expr vector) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type)
    return {vector};
  tile::Builder &b = vector.builder();
  Exprs scalars;
  for (int index = 0; index < type.getNumElements(); ++index)
    scalars.push_back(b(b.make<LLVM::ExtractElementOp>(vector, b.i32(index))));
  return scalars;
}

Expr Backend::reduceLanes(Expr value, int mask, Combiner combiner) {
  for (int bit : powers(1, target.waveSize))
    if (mask & bit)
      value = combineWith(combiner, value,
                          shuffleXor(value.bitcast(b.getI32Type()), bit).bitcast(value.getType()));
  return value;
}

Expr Backend::pack(ArrayRef<Element> elements, int bits) {
  Element first = elements.front();
  bool isRun = llvm::all_of(llvm::enumerate(elements), [&](auto each) {
    return each.value() == Element{first.value, first.index + static_cast<int>(each.index())};
  });
  if (isRun)
    return b(first.value) >> first.index * bits;

  if (bits == 4) {
    Elements bytes;
    for (; !elements.empty(); elements = elements.drop_front(2)) {
      Element low = elements[0], high = elements[1];
      if (low.index % 2 == 0 && high == Element{low.value, low.index + 1})
        bytes.push_back({low.value, low.index / 2});
      else
        bytes.push_back({(pack(low, 4) & 15) | (pack(high, 4) << 4), 0});
    }
    return pack(bytes, 8);
  }

  llvm::SmallSetVector<Value, 4> words;
  for (Element element : elements)
    words.insert(element.value);
  if (words.size() > 2) {
    // Each half brings its neighbours along, so that a transposition shares these steps.
    auto half = [&](Element low, Element high) -> Element {
      if (low.index != high.index)
        return {pack({low, high}, 8), 0};
      int even = low.index & ~1;
      return {permute(b(low.value), b(high.value), {even, 4 + even, even + 1, 5 + even}),
              low.index % 2};
    };
    return pack({half(elements[0], elements[1]), half(elements[2], elements[3])}, 16);
  }
  std::array<int, 4> bytes{};
  int next = 0;
  for (Element element : elements)
    for (int byte = 0; byte < bits / 8; ++byte)
      bytes[next++] = (element.value == words[0] ? 0 : 4) + element.index * bits / 8 + byte;
  return permute(b(words.front()), b(words.back()), bytes);
}

Expr intrinsic(tile::Builder &b, StringRef name, Type result, ArrayRef<Expr> operands) {
  return b(b.make<LLVM::CallIntrinsicOp>(result, b.getStringAttr(name), valuesOf(operands))
               .getResult(0));
}

Expr assembly(tile::Builder &b, const Twine &text, StringRef constraints, Type result,
              ArrayRef<Expr> operands, bool isOrdered) {
  std::string all = constraints.str();
  isOrdered |= !result;
  if (isOrdered)
    all += all.empty() ? "~{memory}" : ",~{memory}";
  auto inlined = b.make<LLVM::InlineAsmOp>(result, valuesOf(operands), text.str(), all,
                                           /*has_side_effects=*/isOrdered, /*is_align_stack=*/false,
                                           LLVM::TailCallKind::None, nullptr, nullptr);
  return b(inlined.getRes());
}

Type structOf(int count, Type field) {
  return LLVM::LLVMStructType::getLiteral(field.getContext(), SmallVector<Type>(count, field));
}

Exprs fieldsOf(Expr aggregate) {
  tile::Builder &b = aggregate.builder();
  Exprs fields;
  for (size_t i = 0; i < cast<LLVM::LLVMStructType>(aggregate.getType()).getBody().size(); ++i)
    fields.push_back(b(b.make<LLVM::ExtractValueOp>(aggregate, static_cast<int64_t>(i))));
  return fields;
}

} // namespace mla
