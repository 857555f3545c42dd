# A cache format is one entry of the table and the oracle's case. This adds just those two to copies
# of their files, links the compiler and the tests again with them, and runs the format's tests.

# Writes `copy`, which is `file` with `text` put before `anchor`.
function(insert_before anchor text file copy)
  set(path ${PROJECT_SOURCE_DIR}/${file})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} contents)
  string(REPLACE "${anchor}" "${text}\n${anchor}" contents "${contents}")
  file(GENERATE OUTPUT ${copy} CONTENT "${contents}")
endfunction()

# e5m2 with an f32 scale for each 256 values, which lie after a page's rows, and an f16 rotary part.
insert_before("};\n// clang-format on" [[
    {.name = "toy",
     .layOut = [](int, int rotary) -> Fields {
       return {{{E5M2, 512, 0}, Run{F32, 2, 0, aside}, 256}, {{F16, rotary, 512}}};
     },
     .latent = 512, .aside = CacheFormat::AfterPageRows, .asideAlignment = 8},]]
  lib/Bundle/Formats.cpp ToyFormats.cpp)
insert_before("  if (name == \"mxfp4\")" [[
  if (name == "toy")
    return {{E5M2, 512, inRow(0), 256, F32, inAside(0), 0, 57344}, {F16, rotary, inRow(512)}};]]
  lib/Reference/Rows.cpp ToyRows.cpp)

# These objects come before the libraries, so the linker takes them in place of the originals.
add_library(mlac_toy_table OBJECT ${CMAKE_CURRENT_BINARY_DIR}/ToyFormats.cpp)
add_library(mlac_toy_compiler MODULE $<TARGET_OBJECTS:mlac_compiler>)
target_link_libraries(mlac_toy_compiler PRIVATE
  mlac_toy_table $<TARGET_PROPERTY:mlac_compiler,LINK_LIBRARIES>)
target_link_options(mlac_toy_compiler PRIVATE $<TARGET_PROPERTY:mlac_compiler,LINK_OPTIONS>)
set_target_properties(mlac_toy_compiler PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_executable(mlac-toy-test $<TARGET_OBJECTS:mlac-e2e-test> ${CMAKE_CURRENT_BINARY_DIR}/ToyRows.cpp)
target_link_libraries(mlac-toy-test PRIVATE mlac_toy_table MLACHarness GTest::gtest)
add_dependencies(mlac-toy-test mlac_toy_compiler)

foreach(target IN ITEMS gfx950 sm_90a)
  mlac_add_kernel_test(toy-format-${target} mlac-toy-test --target ${target} --gtest_filter=*/toy)
  set_property(TEST toy-format-${target} APPEND PROPERTY ENVIRONMENT
    MLAC_COMPILER_LIBRARY=$<TARGET_FILE:mlac_toy_compiler>)
  # With no such format, no test would run, and none fail.
  set_tests_properties(toy-format-${target} PROPERTIES FAIL_REGULAR_EXPRESSION "Running 0 tests")
endforeach()
