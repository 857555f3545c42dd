# The pages of the reference that come from the host's tables.
add_executable(mlac-write-reference WriteReference.cpp)
target_link_libraries(mlac-write-reference PRIVATE MLACBundle)
target_compile_options(mlac-write-reference PRIVATE -O0)
set(reference ${PROJECT_SOURCE_DIR}/docs/reference)
add_custom_target(update-host-reference COMMAND mlac-write-reference ${reference})
add_test(NAME host-reference-is-current COMMAND sh -c
  "mkdir -p pages && \"$0\" pages && cd pages && for page in *; do diff -u \"$1/$page\" $page || stale=1; done
   test -z \"$stale\" || { echo 'Run: cmake --build build --target update-reference'; exit 1; }"
  $<TARGET_FILE:mlac-write-reference> ${reference})

if(NOT MLAC_CAN_RUN_KERNELS)
  return()
endif()

find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

mlac_add_kernel_test(example decode-example gfx950)
foreach(name IN ITEMS mla_compile mla_run mla_bench install)
  mlac_add_kernel_test(tools-${name}
    ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
  set_property(TEST tools-${name} APPEND PROPERTY ENVIRONMENT
    MLAC_BUILD_DIR=${PROJECT_BINARY_DIR} CC=${CMAKE_C_COMPILER} CXX=${CMAKE_CXX_COMPILER})
endforeach()
