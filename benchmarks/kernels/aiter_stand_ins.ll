; Stand-ins for the launches around AITER's decode, which ship as source and not as code objects.
target triple = "amdgcn-amd-amdhsa"

; Rounds Q from bf16 to fp8 with a known scale, four values a thread, 256 threads a workgroup.
define amdgpu_kernel void @quantize(ptr addrspace(1) noalias %from, ptr addrspace(1) noalias %to, float %factor) #0 {
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %source = getelementptr [256 x <4 x bfloat>], ptr addrspace(1) %from, i32 %group, i32 %thread
  %target = getelementptr [256 x i32], ptr addrspace(1) %to, i32 %group, i32 %thread
  %narrow = load <4 x bfloat>, ptr addrspace(1) %source
  %wide = fpext <4 x bfloat> %narrow to <4 x float>
  %factors = call <4 x float> @splat(float %factor)
  %scaled = fmul <4 x float> %wide, %factors
  %x = extractelement <4 x float> %scaled, i32 0
  %y = extractelement <4 x float> %scaled, i32 1
  %z = extractelement <4 x float> %scaled, i32 2
  %w = extractelement <4 x float> %scaled, i32 3
  %low = call i32 @llvm.amdgcn.cvt.pk.fp8.f32(float %x, float %y, i32 0, i1 false)
  %codes = call i32 @llvm.amdgcn.cvt.pk.fp8.f32(float %z, float %w, i32 %low, i1 true)
  store i32 %codes, ptr addrspace(1) %target
  ret void
}

define internal <4 x float> @splat(float %value) alwaysinline {
  %one = insertelement <4 x float> poison, float %value, i32 0
  %all = shufflevector <4 x float> %one, <4 x float> poison, <4 x i32> zeroinitializer
  ret <4 x float> %all
}

@rows = internal addrspace(3) global [512 x i32] poison
@lses = internal addrspace(3) global [512 x float] poison

define internal void @meet() alwaysinline convergent {
  fence syncscope("workgroup") release
  call void @llvm.amdgcn.s.barrier()
  fence syncscope("workgroup") acquire
  ret void
}

; Merges the split-KV partials, with the trips to memory that AITER's mla_reduce_v1 makes: a
; workgroup of 128 threads takes one head of one output row, and reads its range of splits, their
; rows, their LSEs, and then the partials two at a time. Output row i has the splits from indptr[i]
; to indptr[i + 1], or none if the decode wrote it.
define amdgpu_kernel void @reduce(ptr addrspace(1) noalias %indptr, ptr addrspace(1) noalias %map,
                                  ptr addrspace(1) noalias %lse, ptr addrspace(1) noalias %partials,
                                  ptr addrspace(1) noalias %out, i32 %logHeads, i32 %items, i32 %groups) #0 {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %outRows = lshr i32 %items, %logHeads
  %totalAt = getelementptr i32, ptr addrspace(1) %indptr, i32 %outRows
  %total = load i32, ptr addrspace(1) %totalAt, !invariant.load !{}
  br label %item
item:
  %index = phi i32 [%group, %entry], [%nextIndex, %finished]
  %row = lshr i32 %index, %logHeads
  %rowStart = shl i32 %row, %logHeads
  %head = sub i32 %index, %rowStart
  %firstAt = getelementptr i32, ptr addrspace(1) %indptr, i32 %row
  %endAt = getelementptr i32, ptr addrspace(1) %firstAt, i32 1
  %first = load i32, ptr addrspace(1) %firstAt, !invariant.load !{}
  %end = load i32, ptr addrspace(1) %endAt, !invariant.load !{}
  %splits = sub i32 %end, %first
  %noneLeft = icmp eq i32 %first, %total
  br i1 %noneLeft, label %done, label %look
look:
  %whole = icmp eq i32 %splits, 0
  br i1 %whole, label %finished, label %gather
gather:
  %split = phi i32 [%thread, %look], [%nextSplit, %fetch]
  %exists = icmp ult i32 %split, %splits
  br i1 %exists, label %fetch, label %gathered
fetch:
  %entryIndex = add i32 %first, %split
  %mapAt = getelementptr i32, ptr addrspace(1) %map, i32 %entryIndex
  %partialRow = load i32, ptr addrspace(1) %mapAt
  %partialStart = shl i32 %partialRow, %logHeads
  %partial = add i32 %partialStart, %head
  %lseAt = getelementptr float, ptr addrspace(1) %lse, i32 %partial
  %ownLse = load float, ptr addrspace(1) %lseAt
  %log2 = fmul float %ownLse, 0x3FF7154760000000
  %rowSlot = getelementptr i32, ptr addrspace(3) @rows, i32 %split
  %lseSlot = getelementptr float, ptr addrspace(3) @lses, i32 %split
  store i32 %partial, ptr addrspace(3) %rowSlot
  store float %log2, ptr addrspace(3) %lseSlot
  %nextSplit = add i32 %split, 128
  br label %gather
gathered:
  call void @meet()
  br label %pair
pair:
  %a = phi i32 [0, %gathered], [%nextA, %pair]
  %max = phi float [0xFFF0000000000000, %gathered], [%newMax, %pair]
  %sum = phi float [0.0, %gathered], [%newSum, %pair]
  %acc = phi <4 x float> [zeroinitializer, %gathered], [%newAcc, %pair]
  %second = add i32 %a, 1
  %hasSecond = icmp ult i32 %second, %splits
  %b = select i1 %hasSecond, i32 %second, i32 %a
  %rowAtA = getelementptr i32, ptr addrspace(3) @rows, i32 %a
  %rowAtB = getelementptr i32, ptr addrspace(3) @rows, i32 %b
  %lseAtA = getelementptr float, ptr addrspace(3) @lses, i32 %a
  %lseAtB = getelementptr float, ptr addrspace(3) @lses, i32 %b
  %rowA = load i32, ptr addrspace(3) %rowAtA
  %rowB = load i32, ptr addrspace(3) %rowAtB
  %atA = getelementptr [128 x <4 x float>], ptr addrspace(1) %partials, i32 %rowA, i32 %thread
  %atB = getelementptr [128 x <4 x float>], ptr addrspace(1) %partials, i32 %rowB, i32 %thread
  %valueA = load <4 x float>, ptr addrspace(1) %atA
  %valueB = load <4 x float>, ptr addrspace(1) %atB
  call void @llvm.amdgcn.sched.barrier(i32 0)
  %lseA = load float, ptr addrspace(3) %lseAtA
  %lseB = load float, ptr addrspace(3) %lseAtB
  %pairMax = call float @llvm.maxnum.f32(float %lseA, float %lseB)
  %newMax = call float @llvm.maxnum.f32(float %max, float %pairMax)
  %belowOld = fsub float %max, %newMax
  %belowA = fsub float %lseA, %newMax
  %belowB = fsub float %lseB, %newMax
  %kept = call float @llvm.amdgcn.exp2.f32(float %belowOld)
  %weightA = call float @llvm.amdgcn.exp2.f32(float %belowA)
  %ifSecond = call float @llvm.amdgcn.exp2.f32(float %belowB)
  %weightB = select i1 %hasSecond, float %ifSecond, float 0.0
  %weights = fadd float %weightA, %weightB
  %newSum = call float @llvm.fma.f32(float %sum, float %kept, float %weights)
  %keptAll = call <4 x float> @splat(float %kept)
  %allA = call <4 x float> @splat(float %weightA)
  %allB = call <4 x float> @splat(float %weightB)
  %old = fmul <4 x float> %acc, %keptAll
  %withA = call <4 x float> @llvm.fma.v4f32(<4 x float> %valueA, <4 x float> %allA, <4 x float> %old)
  %newAcc = call <4 x float> @llvm.fma.v4f32(<4 x float> %valueB, <4 x float> %allB, <4 x float> %withA)
  %nextA = add i32 %a, 2
  %morePairs = icmp ult i32 %nextA, %splits
  br i1 %morePairs, label %pair, label %write
write:
  %inverse = call float @llvm.amdgcn.rcp.f32(float %newSum)
  %inverses = call <4 x float> @splat(float %inverse)
  %result = fmul <4 x float> %newAcc, %inverses
  %rounded = fptrunc <4 x float> %result to <4 x bfloat>
  %outAt = getelementptr [128 x <4 x bfloat>], ptr addrspace(1) %out, i32 %index, i32 %thread
  store <4 x bfloat> %rounded, ptr addrspace(1) %outAt
  call void @meet()
  br label %finished
finished:
  %nextIndex = add i32 %index, %groups
  %moreItems = icmp ult i32 %nextIndex, %items
  br i1 %moreItems, label %item, label %done
done:
  ret void
}

attributes #0 = { "amdgpu-flat-work-group-size"="128,256" "amdgpu-no-implicitarg-ptr" "amdgpu-no-dispatch-ptr" "amdgpu-no-queue-ptr" }
