// An fp8 decode for Hopper, written in tile with its roles and pipes. A workgroup serves 64 rows of
// one whole sequence, and `blocks` neighbouring workgroups share a sequence. Pages hold 64 tokens.
// It has no causal mask and no LSE, and trusts the lengths.
//
//   producer ──latent, rotary──▶ softmax ──weights──▶ values      (values also reads latent, and
//                                   ▲──────query────────┘          prepares Q while it has no tile)
//
// Both products are transposed: the cache is the operand that comes from registers, where it is
// widened to f16 slice by slice. PV of tile i − 1 runs beside the softmax of tile i.

!pointer = !llvm.ptr<1>
!one = tensor<1x1xi32>
!offsets = tensor<64x1xi32>
!column = tensor<64x1xf32>
!scores = tensor<64x64xf32>
!sums = tensor<64x32xf32>
!wide = tensor<64x512xf32>
!wide8 = tensor<64x512xf8E4M3FN>
!wide16 = tensor<64x512xf16>
!square8 = tensor<64x64xf8E4M3FN>
!square16 = tensor<64x64xf16>

!latentPipe = !tile.pipe<!wide8>
!rotaryPipe = !tile.pipe<!square8>
// Q's two parts, and what turns their scores into units of log 2.
!queryPipe = !tile.pipe<!wide16, !square16, tensor<1x1xf32>>
// P, a factor for the accumulator, and whether there is one.
!weightPipe = !tile.pipe<!square16, !column, !one>

// A lane reads four neighbouring channels of K at once, and two of V with each transposing read.
#qk = #tile.tiling<"wgmma.k16.f16:swapped", m = [1, 2, 4], n = [1, 2, 4, 8], k = [1, 4, 8, 2],
                   wave_m = [0, 0], wave_n = [16, 32], wave_k = [0, 0]>
#pv = #tile.tiling<"wgmma.k16.f16:swapped", m = [1, 2, 4], n = [2, 4, 8, 1], k = [1, 2, 4, 8],
                   wave_m = [0, 0, 0], wave_n = [16, 32, 128], wave_k = [0, 0, 0]>

func.func @wide_decode(
    %q: !pointer {tile.name = "q"}, %kv: !pointer {tile.name = "kv"}, %kvScale: !pointer {tile.name = "kv_scale"},
    %table: !pointer {tile.name = "table"}, %lengths: !pointer {tile.name = "lengths"},
    %out: !pointer {tile.name = "out"}, %pageStride: i64 {tile.name = "page_stride"},
    %tokenStride: i64 {tile.name = "token_stride"}, %pages: i32 {tile.name = "pages"},
    %tableWidth: i32 {tile.name = "table_width"}, %blocks: i32 {tile.name = "blocks"},
    %smScale: f32 {tile.name = "sm_scale"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 8 : i32, tile.launch = {overlap = 1}} {
  %latent = tile.pipe depth 4 : !latentPipe
  %rotary = tile.pipe depth 2 : !rotaryPipe
  %query = tile.pipe depth 1 : !queryPipe
  %weights = tile.pipe depth 2 : !weightPipe

  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %c64 = arith.constant 64 : i32
  %id = tile.workgroup_id 0
  %sequence = arith.divui %id, %blocks : i32
  %lengthAt = llvm.getelementptr %lengths[%sequence] : (!pointer, i32) -> !pointer, i32
  %length = tile.read %lengthAt : i32
  %end = arith.maxsi %length, %c1 : i32  // An empty sequence has one tile, with no rows.

  tile.warp_specialize {
    tile.role <"values", waves = 8, registers = 176> {
      %iota = tile.iota : !offsets
      %qStride = arith.constant dense<1152> : !offsets
      %qRows = arith.muli %iota, %qStride : !offsets
      %qAt = llvm.getelementptr %q[%id] : (!pointer, i32) -> !pointer, !llvm.array<36864 x bf16>
      %cacheScale = tile.read %kvScale : f32

      // A power of two brings Q's largest magnitude to 2^14, so that f16 holds its digits.
      %c576 = arith.constant 576 : i32
      %none = arith.constant dense<0.0> : !scores
      %sizes = scf.for %channel = %c0 to %c576 step %c64 iter_args(%largest = %none) -> !scores : i32 {
        %at = llvm.getelementptr %qAt[%channel] : (!pointer, i32) -> !pointer, bf16
        %block = tile.load %at[%qRows : !offsets] {constant} -> tensor<64x64xbf16>
        %wide = arith.extf %block : tensor<64x64xbf16> to !scores
        %size = math.absf %wide : !scores
        %larger = arith.maxnumf %largest, %size : !scores
        scf.yield %larger : !scores
      }
      %tops = tile.reduce max %sizes : !scores -> tensor<1x1xf32>
      %topBits = arith.bitcast %tops : tensor<1x1xf32> to !one
      %top = tile.extract %topBits : !one
      %exponentBits = arith.constant 0x7f800000 : i32
      %leastExponent = arith.constant 0x10000000 : i32
      %inverseBias = arith.constant 0x86000000 : i32  // (2 · 127 + 14) << 23
      %exponent = arith.andi %top, %exponentBits : i32
      %bounded = arith.maxsi %exponent, %leastExponent : i32
      %gainBits = arith.subi %inverseBias, %bounded : i32
      %gain = arith.bitcast %gainBits : i32 to f32

      %rotaryAt = llvm.getelementptr %qAt[512] : (!pointer) -> !pointer, bf16
      %latentGiven = tile.load %qAt[%qRows : !offsets] {constant} -> tensor<64x512xbf16>
      %rotaryGiven = tile.load %rotaryAt[%qRows : !offsets] {constant} -> tensor<64x64xbf16>
      %latentQ = arith.extf %latentGiven : tensor<64x512xbf16> to !wide
      %rotaryQ = arith.extf %rotaryGiven : tensor<64x64xbf16> to !scores
      %latentGain = tile.splat %gain : !wide
      %rotaryGain = tile.splat %gain : !scores
      %latentScaled = arith.mulf %latentQ, %latentGain : !wide
      %rotaryScaled = arith.mulf %rotaryQ, %rotaryGain : !scores
      %latentHalf = arith.truncf %latentScaled : !wide to !wide16
      %rotaryHalf = arith.truncf %rotaryScaled : !scores to !square16
      %log2e = arith.constant 1.44269504 : f32
      %given = arith.mulf %smScale, %cacheScale : f32
      %binary = arith.mulf %given, %log2e : f32
      %unit = arith.divf %binary, %gain : f32
      %units = tile.splat %unit : tensor<1x1xf32>
      %qSlot:3 = tile.acquire %query : !queryPipe
      tile.local_store %units, %qSlot#2 : tensor<1x1xf32> -> !tile.shared<tensor<1x1xf32>>
      tile.local_store %latentHalf, %qSlot#0 : !wide16 -> !tile.shared<!wide16>
      tile.local_store %rotaryHalf, %qSlot#1 : !square16 -> !tile.shared<!square16>
      tile.commit %query : !queryPipe

      %zero = arith.constant dense<0.0> : !wide
      %total = scf.for %first = %c0 to %end step %c64 iter_args(%acc = %zero) -> !wide : i32 {
        %vSlot = tile.wait %latent : !latentPipe
        %pSlot:3 = tile.wait %weights : !weightPipe
        %flags = tile.local_load %pSlot#2 : !tile.shared<!one> -> !one
        %flag = tile.extract %flags : !one
        %shrinks = arith.cmpi ne, %flag, %c0 : i32
        %current = scf.if %shrinks -> !wide {
          %factor = tile.local_load %pSlot#1 : !tile.shared<!column> -> !column
          %factors = tile.broadcast %factor : !column -> !wide
          %shrunk = arith.mulf %acc, %factors : !wide
          scf.yield %shrunk : !wide
        } else {
          scf.yield %acc : !wide
        }
        %p = tile.local_load %pSlot#0 : !tile.shared<!square16> -> !square16
        %stored = tile.local_load %vSlot : !tile.shared<!wide8> -> !wide8
        %v = arith.extf %stored : !wide8 to !wide16
        %next = tile.mma %p, %v, %current {tiling = #pv, depth = 16 : i32, width = 256 : i32}
            : !square16, !wide16 -> !wide
        tile.release %latent : !latentPipe
        tile.release %weights : !weightPipe
        scf.yield %next : !wide
      } {tile.non_empty}

      %lastSlot:3 = tile.wait %weights : !weightPipe
      %sum = tile.local_load %lastSlot#1 : !tile.shared<!column> -> !column
      %cacheScales = tile.splat %cacheScale : !column
      %factor = arith.divf %cacheScales, %sum fastmath<afn, arcp> : !column
      %factors = tile.broadcast %factor : !column -> !wide
      %result = arith.mulf %total, %factors : !wide
      %rounded = arith.truncf %result : !wide to tensor<64x512xbf16>
      %outStride = arith.constant dense<1024> : !offsets
      %outRows = arith.muli %iota, %outStride : !offsets
      %outAt = llvm.getelementptr %out[%id] : (!pointer, i32) -> !pointer, !llvm.array<32768 x bf16>
      tile.store %rounded : tensor<64x512xbf16> to %outAt[%outRows : !offsets]
    }

    tile.role <"producer", waves = 1, registers = 24> {
      %latentMap = tile.tensor_map %kv, %pages, %pageStride, %tokenStride
          {offset = 0 : i32, width = 512 : i32, box_rows = 64 : i32}
      %rotaryMap = tile.tensor_map %kv, %pages, %pageStride, %tokenStride
          {offset = 512 : i32, width = 64 : i32, box_rows = 64 : i32}
      %top = arith.constant dense<0> : !one
      %ownEntries = arith.muli %sequence, %tableWidth : i32
      scf.for %first = %c0 to %end step %c64 : i32 {
        %tile = arith.divui %first, %c64 : i32
        %entry = arith.addi %ownEntries, %tile : i32
        %entryAt = llvm.getelementptr %table[%entry] : (!pointer, i32) -> !pointer, i32
        %number = tile.read %entryAt : i32
        %page = tile.splat %number : !one
        %left = arith.subi %length, %first : i32
        %rows = tile.splat %left : !one
        %latentSlot = tile.acquire %latent : !latentPipe
        tile.tma_copy %latentMap[%page, %top] rows %rows : !one to %latentSlot : !tile.shared<!wide8>
        tile.commit %latent : !latentPipe
        %rotarySlot = tile.acquire %rotary : !rotaryPipe
        tile.tma_copy %rotaryMap[%page, %top] rows %rows : !one to %rotarySlot : !tile.shared<!square8>
        tile.commit %rotary : !rotaryPipe
      } {tile.non_empty}
    }

    tile.role <"softmax", waves = 4> {
      %qSlot:3 = tile.wait %query : !queryPipe
      %latentQ = tile.local_load %qSlot#0 : !tile.shared<!wide16> -> !wide16
      %rotaryQ = tile.local_load %qSlot#1 : !tile.shared<!square16> -> !square16
      %units = tile.local_load %qSlot#2 : !tile.shared<tensor<1x1xf32>> -> tensor<1x1xf32>
      %unit = tile.extract %units : tensor<1x1xf32>
      %lowest = arith.constant dense<-1.0e30> : !column
      %nothing = arith.constant dense<0.0> : !sums
      %state:2 = scf.for %first = %c0 to %end step %c64
          iter_args(%reference = %lowest, %sums = %nothing) -> (!column, !sums) : i32 {
        %zero = arith.constant dense<0.0> : !scores
        %latentSlot = tile.wait %latent : !latentPipe
        %rotarySlot = tile.wait %rotary : !rotaryPipe
        %latentStored = tile.local_load %latentSlot : !tile.shared<!wide8> -> !wide8
        %latentK = arith.extf %latentStored : !wide8 to !wide16
        %partial = tile.mma %latentQ, %latentK, %zero {tiling = #qk, transposed, depth = 64 : i32}
            : !wide16, !wide16 -> !scores
        // The last tile's P is passed on only now, so that its PV has the matrix units when QK is done.
        %isLater = arith.cmpi sgt, %first, %c0 : i32
        scf.if %isLater {
          tile.commit %weights : !weightPipe
        }
        %rotaryStored = tile.local_load %rotarySlot : !tile.shared<!square8> -> !square8
        %rotaryK = arith.extf %rotaryStored : !square8 to !square16
        %raw = tile.mma %rotaryQ, %rotaryK, %partial {tiling = #qk, transposed, depth = 64 : i32}
            : !square16, !square16 -> !scores
        tile.release %latent : !latentPipe
        tile.release %rotary : !rotaryPipe

        %scale = tile.splat %unit : !scores
        %scaled = arith.mulf %raw, %scale : !scores
        %left = arith.subi %length, %first : i32
        %isShort = arith.cmpi slt, %left, %c64 : i32
        %scores = scf.if %isShort -> !scores {
          %token = tile.iota : tensor<1x64xi32>
          %limit = tile.splat %left : tensor<1x64xi32>
          %isToken = arith.cmpi slt, %token, %limit : tensor<1x64xi32>
          %isSeen = tile.broadcast %isToken : tensor<1x64xi1> -> tensor<64x64xi1>
          %hidden = arith.constant dense<0xFF800000> : !scores
          %masked = arith.select %isSeen, %scaled, %hidden : tensor<64x64xi1>, !scores
          scf.yield %masked : !scores
        } else {
          scf.yield %scaled : !scores
        }

        // The reference puts the largest weight at 2^7, and moves only when one would pass 2^15.
        %headroom = arith.constant dense<15.0> : !column
        %ceiling = arith.addf %reference, %headroom : !column
        %grewHere = tile.any_above %scores, %ceiling : !scores, !column
        %grew = tile.vote %grewHere
        %pSlot:3 = tile.acquire %weights : !weightPipe
        %now:2 = scf.if %grew -> (!column, !sums) {
          %top = tile.reduce max %scores : !scores -> !column
          %start = arith.constant dense<7.0> : !column
          %wanted = arith.subf %top, %start : !column
          %moved = arith.maxnumf %reference, %wanted : !column
          %step = arith.subf %reference, %moved : !column
          %factor = math.exp2 %step fastmath<afn> : !column
          tile.local_store %factor, %pSlot#1 : !column -> !tile.shared<!column>
          %factors = tile.broadcast %factor : !column -> !sums
          %shrunk = arith.mulf %sums, %factors : !sums
          scf.yield %moved, %shrunk : !column, !sums
        } else {
          scf.yield %reference, %sums : !column, !sums
        }
        %references = tile.broadcast %now#0 : !column -> !scores
        %exponents = arith.subf %scores, %references : !scores
        %p = math.exp2 %exponents fastmath<afn> : !scores
        %rounded = arith.truncf %p : !scores to !square16
        %flag = arith.extui %grew : i1 to i32
        %flags = tile.splat %flag : !one
        tile.local_store %flags, %pSlot#2 : !one -> !tile.shared<!one>
        tile.local_store %rounded, %pSlot#0 : !square16 -> !tile.shared<!square16>

        // A thread holds tokens t and t + 8. It adds those two, and the threads meet after the loop.
        %paired = tile.permute %p to [2, 4, 8, 1] : !scores -> !scores
        %own = tile.reduce add %paired : !scores -> !sums
        %nextSums = arith.addf %now#1, %own : !sums
        scf.yield %now#0, %nextSums : !column, !sums
      } {tile.non_empty}
      tile.commit %weights : !weightPipe

      // One more slot brings each row's sum, which is not 0 even if the row saw nothing.
      %sum = tile.reduce add %state#1 : !sums -> !column
      %one = arith.constant dense<1.0> : !column
      %divisor = arith.maxnumf %sum, %one : !column
      %lastSlot:3 = tile.acquire %weights : !weightPipe
      tile.local_store %divisor, %lastSlot#1 : !column -> !tile.shared<!column>
      tile.commit %weights : !weightPipe
    }
  }
  return
}
