find_package(Threads REQUIRED)

# Tests link these objects again, with a way to corrupt the lane maps.
add_library(mlac_sim_objects OBJECT
  Chip.cpp CodeObject.cpp Error.cpp Launch.cpp Memory.cpp Metadata.cpp Report.cpp Scheduler.cpp
  Wave.cpp Workgroup.cpp
  Checks/Coherence.cpp Checks/LdsChecker.cpp Checks/RegisterChecker.cpp
  Hip/Buffers.cpp Hip/Devices.cpp Hip/Modules.cpp Hip/State.cpp Hip/Streams.cpp
  Isa/LaneMaps.cpp Isa/Opcode.cpp Isa/Program.cpp Isa/Syntax.cpp
  Model/Banks.cpp Model/Flags.cpp Model/InFlight.cpp Model/MemorySystem.cpp Model/Timing.cpp
  Ops/CompareOps.cpp Ops/ControlOps.cpp Ops/ConvertOps.cpp Ops/CrossLaneOps.cpp Ops/FloatOps.cpp
  Ops/GlobalMemory.cpp Ops/GlobalOps.cpp Ops/IntegerOps.cpp Ops/LdsOps.cpp Ops/MatrixOps.cpp
  Ops/PackedOps.cpp Ops/ScalarOps.cpp Ops/Transfer.cpp Ops/VectorAlu.cpp
)
target_include_directories(mlac_sim_objects PUBLIC .)
target_compile_options(mlac_sim_objects PRIVATE -ffp-contract=off -fno-math-errno)
target_link_libraries(mlac_sim_objects PUBLIC mlac_llvm Threads::Threads)
target_precompile_headers(mlac_sim_objects PRIVATE
  <algorithm> <array> <atomic> <bit> <cmath> <deque> <functional> <map> <memory> <mutex> <optional>
  <random> <span> <stdexcept> <string> <unordered_map> <vector>
)

add_library(mlac_sim SHARED)
target_link_libraries(mlac_sim PRIVATE mlac_sim_objects)
# The real HIP library may be in the same process, with the same names.
target_link_options(mlac_sim PRIVATE -Wl,-Bsymbolic)
