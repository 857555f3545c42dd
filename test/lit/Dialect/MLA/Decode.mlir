// What every pass that takes a decode apart asks of its kernel.
// RUN: mla-opt %s --mla-split-kv --split-input-file --verify-diagnostics

// expected-error @+1 {{needs a 'tile.target'; mla-select-schedule sets it}}
func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %batch: !mla.batch<packed>,
             %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  mla.decode %q, %kv, %batch scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

// expected-error @+1 {{needs an 'mla.schedule'; mla-select-schedule sets it}}
func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %batch: !mla.batch<packed>,
             %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>)
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 4 : i32} {
  mla.decode %q, %kv, %batch scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %batch: !mla.batch<packed>,
             %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>)
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 4 : i32,
                mla.schedule = #mla.schedule<>} {
  // expected-error @+1 {{that is no argument with a 'tile.name'; mla-select-schedule names them}}
  mla.decode %q, %kv, %batch scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

// expected-error @+1 {{rows must be at least 16 x row_waves}}
func.func @f(%q: memref<?x16x576xbf16> {tile.name = "q"},
             %kv: !mla.cache<bf16> {tile.name = "kv"},
             %batch: !mla.batch<packed> {tile.name = "batch"}, %s: f32,
             %out: memref<?x16x512xbf16> {tile.name = "out"}, %lse: memref<?x16xf32> {tile.name = "lse"})
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 4 : i32,
                mla.schedule = #mla.schedule<tokens = 64, rows = 16, row_waves = 2>} {
  mla.decode %q, %kv, %batch scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// A kernel that is edited between the passes is refused, and not lowered wrongly.
// RUN: mla-opt %inputs/decode.mlir --mla-select-schedule=target=gfx950 > %t.selected
// RUN: mla-opt %t.selected --mla-split-kv --mla-tile-softmax > %t.steps

// RUN: sed 's/tile.waves = 4/tile.waves = 8/' %t.selected | %refused mla-opt --mla-split-kv \
// RUN:   | FileCheck %s --check-prefix=WAVES
// WAVES: has other 'tile.waves' than its schedule

// RUN: sed 's/page_size = 64/page_size = 16/g' %t.selected | %refused mla-opt --mla-split-kv \
// RUN:   | FileCheck %s --check-prefix=SPEC
// SPEC: has arguments or a target that disagree with its 'mla.spec'

// RUN: sed 's/tokens = 32/tokens = 64/' %t.steps | %refused mla-opt | FileCheck %s --check-prefix=LATE
// LATE: was lowered for another schedule or target than it has now

// RUN: sed 's/16x64xbf16/16x64xf16/g; s/32x64xbf16/32x64xf16/g' %t.steps \
// RUN:   | %refused mla-opt --mla-lower-quantize | FileCheck %s --check-prefix=TYPES
// TYPES: has types that do not fit the kernel's schedule and arguments
