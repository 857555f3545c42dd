set(code_object ${CMAKE_CURRENT_BINARY_DIR}/copy.co)
add_custom_command(OUTPUT ${code_object}
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/llc -mcpu=gfx950 -filetype=obj ${CMAKE_CURRENT_SOURCE_DIR}/Copy.ll -o copy.o
  COMMAND ${LLVM_TOOLS_BINARY_DIR}/ld.lld -shared copy.o -o ${code_object}
  DEPENDS Copy.ll)

add_executable(mlac-sim-test HipCallsTest.cpp LoaderTest.cpp ${code_object})
target_link_libraries(mlac-sim-test PRIVATE mlac_sim GTest::gtest_main)
target_compile_definitions(mlac-sim-test PRIVATE MLAC_COPY_KERNEL="${code_object}")
target_compile_options(mlac-sim-test PRIVATE -O0)
add_test(NAME sim-units COMMAND mlac-sim-test --gtest_brief=1)

# The simulator again, with a call that corrupts its lane maps.
add_library(mlac_sim_mutant SHARED Mutant.cpp)
target_link_libraries(mlac_sim_mutant PRIVATE mlac_sim_objects)
target_link_options(mlac_sim_mutant PRIVATE -Wl,-Bsymbolic)

# Built only on request: docs/simulator.md has the commands.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  set(seed ${CMAKE_CURRENT_BINARY_DIR}/fuzz.co)
  add_custom_command(OUTPUT ${seed}
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/llvm-mc -triple=amdgcn-amd-amdhsa -mcpu=gfx950 -filetype=obj
            ${CMAKE_CURRENT_SOURCE_DIR}/Fuzz.s -o fuzz.o
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/ld.lld -shared --strip-all fuzz.o -o ${seed}
    DEPENDS Fuzz.s)
  # A library of its own gives clang-tidy a command for this file.
  add_library(mlac_fuzz_loader OBJECT EXCLUDE_FROM_ALL FuzzLoader.cpp)
  target_link_libraries(mlac_fuzz_loader PRIVATE mlac_sim_objects)
  target_compile_definitions(mlac_fuzz_loader PRIVATE MLAC_FUZZ_KERNEL="${seed}")
  add_executable(mlac-fuzz-loader EXCLUDE_FROM_ALL ${seed})
  mlac_instrument(mlac-fuzz-loader fuzzer,address,undefined mlac_sim_objects mlac_fuzz_loader)
  target_compile_options(mlac-fuzz-loader PRIVATE -O1 -fno-sanitize-recover=all)
  target_link_libraries(mlac-fuzz-loader PRIVATE mlac_llvm)
endif()

find_package(Python3 3.11 COMPONENTS Interpreter)
if(Python3_FOUND)
  mlac_add_kernel_test(sim-kernels ${Python3_EXECUTABLE} -m pytest -q -rs ${PROJECT_SOURCE_DIR}/test/sim)
  set_property(TEST sim-kernels APPEND PROPERTY ENVIRONMENT MLAC_BUILD_DIR=${PROJECT_BINARY_DIR})
endif()
