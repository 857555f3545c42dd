# The tests that keep mlac a compiler; docs/design.md says what each guards against.

add_executable(mlac-run-handwritten RunHandwritten.cpp)
target_link_libraries(mlac-run-handwritten PRIVATE MLACHarness)
target_compile_options(mlac-run-handwritten PRIVATE -O0)

if(NOT MLAC_BUILD_COMPILER)
  return()
endif()
find_package(Python3 3.9 REQUIRED COMPONENTS Interpreter)

set(scripts boundaries machine_code overlap resume sync)
set(targets sm_90a)
if(MLAC_BUILD_SIMULATOR)
  list(APPEND scripts isa perturbed walkthrough)
  list(APPEND targets gfx950 gfx942)
endif()

foreach(name IN LISTS scripts)
  mlac_add_kernel_test(compiler-${name}
    ${Python3_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py -v)
  set_property(TEST compiler-${name} APPEND PROPERTY ENVIRONMENT
    MLAC_BUILD_DIR=${PROJECT_BINARY_DIR} MLAC_READELF=${CMAKE_READELF}
    MLAC_LLVM_TOOLS=${LLVM_TOOLS_BINARY_DIR})
endforeach()

# Without a GPU the kernels for sm_90a must still compile, and only their run is skipped.
foreach(target IN LISTS targets)
  set(kernels gemm gemm_roles tanh_scores)
  if(target STREQUAL sm_90a)
    list(APPEND kernels wide_decode)
  endif()
  foreach(kernel IN LISTS kernels)
    set(name handwritten-${kernel}-${target})
    mlac_add_kernel_test(${name} sh -c
      "\"$0\" \"$2\" --target $3 -o $4 && \"$1\" $4"
      $<TARGET_FILE:mla-compile> $<TARGET_FILE:mlac-run-handwritten>
      ${CMAKE_CURRENT_SOURCE_DIR}/${kernel}.mlir ${target} ${name}.bundle)
    set_tests_properties(${name} PROPERTIES SKIP_REGULAR_EXPRESSION "there is no ocml.bc")
  endforeach()
endforeach()

set(generated ${PROJECT_BINARY_DIR}/include/mla/reference)
set(reference ${PROJECT_SOURCE_DIR}/docs/reference)
add_custom_target(update-reference
  COMMAND ${CMAKE_COMMAND} -E copy ${generated}/mla.md ${generated}/tile.md ${generated}/passes.md
          ${reference})
add_dependencies(update-reference mlac_generated update-host-reference)
add_test(NAME reference-is-current COMMAND sh -c
  "for page in mla.md tile.md passes.md; do diff -u \"$0/$page\" \"$1/$page\" || stale=1; done
   test -z \"$stale\" || { echo 'Run: cmake --build build --target update-reference'; exit 1; }"
  ${reference} ${generated})
