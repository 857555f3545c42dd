add_executable(mlac-fuzz-smoke-test SmokeTest.cpp Targets.cpp)
target_link_libraries(mlac-fuzz-smoke-test PRIVATE MLACHarness GTest::gtest_main)
target_compile_options(mlac-fuzz-smoke-test PRIVATE -O0)
add_test(NAME fuzz-smoke COMMAND mlac-fuzz-smoke-test)

# Built only on request: docs/tools.md has the commands.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_executable(mlac-fuzz EXCLUDE_FROM_ALL Fuzzer.cpp Targets.cpp)
  mlac_instrument(mlac-fuzz fuzzer,address,undefined MLACBundle MLACReference MLACRuntime MLACHarness)
  target_link_libraries(mlac-fuzz PRIVATE z)
  target_compile_options(mlac-fuzz PRIVATE -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS)
endif()
