#include "mla/Layout/Matmul.h"

namespace mla {
namespace {

std::vector<Fragment::Bit> parseBits(std::string_view text) {
  std::vector<Fragment::Bit> bits;
  for (size_t at = 0; at + 1 < text.size(); at += 3)
    bits.push_back({text[at] == 'm' ? DimM : text[at] == 'n' ? DimN : DimK, text[at + 1] - '0'});
  return bits;
}

} // namespace

Fragment::Fragment(std::string_view registers, std::string_view lanes)
    : reg(parseBits(registers)), lane(parseBits(lanes)) {}

std::vector<int> Fragment::laneBits(Dim dim) const {
  std::vector<int> indices;
  for (Bit bit : lane)
    if (bit.dim == dim)
      indices.push_back(bit.index);
  return indices;
}

int MatmulShape::offsetInB(int k, int n) const {
  return transposedB ? n * size[DimK] + k : k * size[DimN] + n;
}

int MatmulShape::offsetInC(int m, int n, int k) const {
  return (m * size[DimN] + n) * shares + k / (size[DimK] / shares);
}

MatrixAtom MatrixAtom::swapped() const {
  MatrixAtom other{{size[DimN], size[DimM], size[DimK]}, b, a, c};
  for (Fragment *fragment : {&other.a, &other.b, &other.c})
    for (std::vector<Fragment::Bit> *bits : {&fragment->reg, &fragment->lane})
      for (Fragment::Bit &bit : *bits)
        bit.dim = bit.dim == DimM ? DimN : bit.dim == DimN ? DimM : DimK;
  return other;
}

void Tiling::addWaves(Dim dim, const Bases &coordinates) {
  for (int coordinate : coordinates)
    for (Dim each : {DimM, DimN, DimK})
      wave[each].push_back(each == dim ? coordinate : 0);
}

Bases Tiling::repeats(Dim dim, const MatmulShape &shape) const {
  return without(powers(1, shape.size[dim]), join(atom[dim], wave[dim]));
}

std::string Tiling::check(const MatrixAtom &instruction, const MatmulShape &shape) const {
  for (Dim dim : {DimM, DimN, DimK}) {
    std::string name(1, "mnk"[dim]);
    if (static_cast<int>(atom[dim].size()) != log2Of(instruction.size[dim]))
      return "the instruction's " + name + " has " + std::to_string(log2Of(instruction.size[dim])) +
             " bits, but " + std::to_string(atom[dim].size()) + " are given";
    if (wave[dim].size() != wave[DimM].size())
      return "the wave lists differ in length";
    Layout bits{join(atom[dim], repeats(dim, shape)), {}, wave[dim]};
    if (std::string why = bits.check({1, shape.size[dim]}); !why.empty())
      return "along " + name + ", " + why;
  }
  int share = shape.size[DimK] / shape.shares;
  for (int k : atom[DimK])
    if (k >= share)
      return "one instruction would sum over several shares";
  for (size_t bit = 0; bit < wave[DimK].size(); ++bit) {
    if ((wave[DimM][bit] != 0) + (wave[DimN][bit] != 0) + (wave[DimK][bit] != 0) > 1)
      return "a bit of the wave index stands for two dimensions";
    if (wave[DimK][bit] != 0 && wave[DimK][bit] < share)
      return "waves that split k need a share each";
  }
  return "";
}

std::array<Layout, 3> Tiling::layouts(const MatrixAtom &instruction,
                                      const MatmulShape &shape) const {
  auto build = [&](const Fragment &fragment, auto offsetOf) {
    auto along = [&](Dim dim, int coordinate) {
      return offsetOf(dim == DimM ? coordinate : 0, dim == DimN ? coordinate : 0,
                      dim == DimK ? coordinate : 0);
    };
    Layout layout;
    for (Fragment::Bit bit : fragment.reg)
      layout.reg.push_back(along(bit.dim, atom[bit.dim][bit.index]));
    for (Dim dim : {DimK, DimN, DimM})
      for (int coordinate : repeats(dim, shape))
        layout.reg.push_back(along(dim, coordinate));
    std::erase(layout.reg, 0);
    for (Fragment::Bit bit : fragment.lane)
      layout.lane.push_back(along(bit.dim, atom[bit.dim][bit.index]));
    for (size_t bit = 0; bit < wave[DimM].size(); ++bit)
      layout.wave.push_back(offsetOf(wave[DimM][bit], wave[DimN][bit], wave[DimK][bit]));
    return layout;
  };
  return {build(instruction.a, [&](int m, int, int k) { return shape.offsetInA(m, k); }),
          build(instruction.b, [&](int, int n, int k) { return shape.offsetInB(k, n); }),
          build(instruction.c, [&](int m, int n, int k) { return shape.offsetInC(m, n, k); })};
}

} // namespace mla
