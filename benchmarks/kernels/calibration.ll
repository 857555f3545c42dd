; Microbenchmarks of the memory system, which simkit/microbenchmarks.py launches. Each takes a buffer
; of zeros, a count of steps and a mode. Some leave fences out on purpose, to price them.
target triple = "amdgcn-amd-amdhsa"

define amdgpu_kernel void @empty(ptr addrspace(1) %buffer, i32 %steps, i32 %mode) #0 {
  ret void
}

; Counters are 128 bytes apart.
define internal ptr addrspace(1) @counter(ptr addrspace(1) %buffer, i32 %index) alwaysinline {
  %counter = getelementptr [32 x i32], ptr addrspace(1) %buffer, i32 %index
  ret ptr addrspace(1) %counter
}

define internal void @count(ptr addrspace(1) %buffer, i32 %index) alwaysinline {
  %counter = call ptr addrspace(1) @counter(ptr addrspace(1) %buffer, i32 %index)
  %old = atomicrmw add ptr addrspace(1) %counter, i32 1 syncscope("agent") monotonic
  ret void
}

; LLVM 22 leaves out the wait for buffer_wbl2 when the wave has no store in flight.
define internal void @release() alwaysinline {
  fence syncscope("agent") release
  call void @llvm.amdgcn.s.waitcnt(i32 0)
  ret void
}

; Polls until the counter of every active lane has reached %least.
define internal void @await(ptr addrspace(1) %buffer, i32 %index, i32 %least) alwaysinline convergent {
  %counter = call ptr addrspace(1) @counter(ptr addrspace(1) %buffer, i32 %index)
  br label %poll
poll:
  %value = load atomic i32, ptr addrspace(1) %counter syncscope("agent") monotonic, align 4
  %short = icmp ult i32 %value, %least
  %lanes = call i64 @llvm.amdgcn.ballot.i64(i1 %short)
  %ready = icmp eq i64 %lanes, 0
  br i1 %ready, label %done, label %sleep
sleep:
  call void @llvm.amdgcn.s.sleep(i32 8)
  br label %poll
done:
  ret void
}

define internal i1 @has(i32 %mode, i32 %bit) alwaysinline {
  %masked = and i32 %mode, %bit
  %has = icmp ne i32 %masked, 0
  ret i1 %has
}

; In each step every workgroup counts itself in and waits for all. The mode is the number of
; workgroups times 16, plus 1 for a release, 2 for an acquire, 4 for a counter for each workgroup,
; and 8 to pass 4 KiB to another workgroup with sc1. A step has 256 counters; the data follow them.
define amdgpu_kernel void @rendezvous(ptr addrspace(1) %buffer, i32 %steps, i32 %mode) #0 {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %groups = lshr i32 %mode, 4
  %releases = call i1 @has(i32 %mode, i32 1)
  %acquires = call i1 @has(i32 %mode, i32 2)
  %spreads = call i1 @has(i32 %mode, i32 4)
  %passes = call i1 @has(i32 %mode, i32 8)
  %own = select i1 %spreads, i32 %group, i32 0
  %counters = select i1 %spreads, i32 %groups, i32 1
  %least = select i1 %spreads, i32 1, i32 %groups
  %leads = icmp eq i32 %thread, 0
  %polls = icmp ult i32 %thread, %counters
  %invalidates = and i1 %leads, %acquires
  %all = shl i32 %steps, 8
  %data = call ptr addrspace(1) @counter(ptr addrspace(1) %buffer, i32 %all)
  %peer = xor i32 %group, 1
  %mine = getelementptr [512 x i64], ptr addrspace(1) %data, i32 %group, i32 %thread
  %theirs = getelementptr [512 x i64], ptr addrspace(1) %data, i32 %peer, i32 %thread
  br label %step
step:
  %index = phi i32 [0, %entry], [%next, %end]
  %stamp = phi i64 [1, %entry], [%received, %end]
  %first = shl i32 %index, 8
  br i1 %passes, label %send, label %arrive
send:
  store atomic i64 %stamp, ptr addrspace(1) %mine syncscope("agent") monotonic, align 8
  call void @llvm.amdgcn.s.waitcnt(i32 0)
  br label %arrive
arrive:
  call void @llvm.amdgcn.s.barrier()
  br i1 %leads, label %lead, label %gate
lead:
  br i1 %releases, label %release, label %signal
release:
  call void @release()
  br label %signal
signal:
  %slot = add i32 %first, %own
  call void @count(ptr addrspace(1) %buffer, i32 %slot)
  br label %gate
gate:
  call void @llvm.amdgcn.s.barrier()
  br i1 %polls, label %poll, label %open
poll:
  %polled = add i32 %first, %thread
  call void @await(ptr addrspace(1) %buffer, i32 %polled, i32 %least)
  br label %open
open:
  call void @llvm.amdgcn.s.barrier()
  br i1 %invalidates, label %acquire, label %leave
acquire:
  fence syncscope("agent") acquire
  br label %leave
leave:
  call void @llvm.amdgcn.s.barrier()
  br i1 %passes, label %receive, label %end
receive:
  %value = load atomic i64, ptr addrspace(1) %theirs syncscope("agent") monotonic, align 8
  %raised = add i64 %value, 1
  br label %end
end:
  %received = phi i64 [%stamp, %leave], [%raised, %receive]
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %steps
  br i1 %more, label %step, label %done
done:
  ret void
}

; The same with one release and one acquire on each XCD, by its first workgroup. A step has a counter
; for the chip, and two for each XCD: who has arrived, and whether they may leave.
define amdgpu_kernel void @rendezvous_by_xcd(ptr addrspace(1) %buffer, i32 %steps, i32 %mode) #0 {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %xcd = call i32 @llvm.amdgcn.s.getreg(i32 6164) ; XCC_ID, bits 0 to 3
  %sharing = lshr i32 %mode, 7
  %others = sub i32 %sharing, 1
  %works = icmp eq i32 %thread, 0
  %leads = icmp ult i32 %group, 8
  br label %step
step:
  %index = phi i32 [0, %entry], [%next, %end]
  %chip = shl i32 %index, 8
  %own = add i32 %chip, %xcd
  %arrived = add i32 %own, 8
  %open = add i32 %own, 16
  br i1 %works, label %choose, label %end
choose:
  br i1 %leads, label %lead, label %follow
lead:
  call void @await(ptr addrspace(1) %buffer, i32 %arrived, i32 %others)
  call void @release()
  call void @count(ptr addrspace(1) %buffer, i32 %chip)
  call void @await(ptr addrspace(1) %buffer, i32 %chip, i32 8)
  fence syncscope("agent") acquire
  call void @count(ptr addrspace(1) %buffer, i32 %open)
  br label %end
follow:
  call void @count(ptr addrspace(1) %buffer, i32 %arrived)
  call void @await(ptr addrspace(1) %buffer, i32 %open, i32 1)
  br label %end
end:
  call void @llvm.amdgcn.s.barrier()
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %steps
  br i1 %more, label %step, label %done
done:
  ret void
}

; Two workgroups of one thread, and so on two XCDs, raise one flag in turn. A step is a round trip.
define amdgpu_kernel void @ping_pong(ptr addrspace(1) %flag, i32 %steps, i32 %mode) #0 {
entry:
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %turns = shl i32 %steps, 1
  br label %poll
poll:
  %turn = phi i32 [%group, %entry], [%turn, %poll], [%next, %raise]
  %value = load atomic i32, ptr addrspace(1) %flag syncscope("agent") monotonic, align 4
  %mine = icmp eq i32 %value, %turn
  br i1 %mine, label %raise, label %poll
raise:
  %raised = add i32 %turn, 1
  store atomic i32 %raised, ptr addrspace(1) %flag syncscope("agent") monotonic, align 4
  %next = add i32 %turn, 2
  %more = icmp ult i32 %next, %turns
  br i1 %more, label %poll, label %done
done:
  ret void
}

; One thread makes a load in each step, 4,224 bytes past the last one and dependent on it.
define amdgpu_kernel void @chase(ptr addrspace(1) %buffer, i32 %steps, i32 %mode) #0 {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  br label %step
step:
  %index = phi i32 [0, %entry], [%next, %step]
  %offset = phi i32 [%thread, %entry], [%zero, %step]
  %place = getelementptr [1056 x i32], ptr addrspace(1) %buffer, i32 %index, i32 %offset
  %zero = load i32, ptr addrspace(1) %place
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %steps
  br i1 %more, label %step, label %done
done:
  store i32 %zero, ptr addrspace(1) %buffer
  ret void
}

; In each step a workgroup of 1,024 threads reads the next 64 KiB of its own part of the buffer.
; Mode 1 reads with nt.
define amdgpu_kernel void @stream(ptr addrspace(1) %buffer, i32 %steps, i32 %mode) #0 {
entry:
  %thread = call i32 @llvm.amdgcn.workitem.id.x()
  %group = call i32 @llvm.amdgcn.workgroup.id.x()
  %first = mul i32 %group, %steps
  %streams = call i1 @has(i32 %mode, i32 1)
  br label %step
step:
  %index = phi i32 [0, %entry], [%next, %end]
  %before = phi i32 [0, %entry], [%sum, %end]
  %tile = add i32 %first, %index
  %p0 = getelementptr [4096 x <4 x i32>], ptr addrspace(1) %buffer, i32 %tile, i32 %thread
  %p1 = getelementptr <4 x i32>, ptr addrspace(1) %p0, i32 1024
  %p2 = getelementptr <4 x i32>, ptr addrspace(1) %p0, i32 2048
  %p3 = getelementptr <4 x i32>, ptr addrspace(1) %p0, i32 3072
  br i1 %streams, label %streaming, label %plain
plain:
  %a0 = load <4 x i32>, ptr addrspace(1) %p0
  %a1 = load <4 x i32>, ptr addrspace(1) %p1
  %a2 = load <4 x i32>, ptr addrspace(1) %p2
  %a3 = load <4 x i32>, ptr addrspace(1) %p3
  %a01 = or <4 x i32> %a0, %a1
  %a23 = or <4 x i32> %a2, %a3
  %a = or <4 x i32> %a01, %a23
  br label %end
streaming:
  %b0 = load <4 x i32>, ptr addrspace(1) %p0, !nontemporal !{i32 1}
  %b1 = load <4 x i32>, ptr addrspace(1) %p1, !nontemporal !{i32 1}
  %b2 = load <4 x i32>, ptr addrspace(1) %p2, !nontemporal !{i32 1}
  %b3 = load <4 x i32>, ptr addrspace(1) %p3, !nontemporal !{i32 1}
  %b01 = or <4 x i32> %b0, %b1
  %b23 = or <4 x i32> %b2, %b3
  %b = or <4 x i32> %b01, %b23
  br label %end
end:
  %values = phi <4 x i32> [%a, %plain], [%b, %streaming]
  %any = call i32 @llvm.vector.reduce.or.v4i32(<4 x i32> %values)
  %sum = or i32 %before, %any
  %next = add i32 %index, 1
  %more = icmp ult i32 %next, %steps
  br i1 %more, label %step, label %check
check:
  %found = icmp ne i32 %sum, 0
  br i1 %found, label %keep, label %done
keep:
  store i32 %sum, ptr addrspace(1) %buffer
  br label %done
done:
  ret void
}

attributes #0 = { "amdgpu-flat-work-group-size"="1,1024" "amdgpu-no-implicitarg-ptr" "amdgpu-no-dispatch-ptr" "amdgpu-no-queue-ptr" }
