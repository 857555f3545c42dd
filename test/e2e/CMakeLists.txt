add_executable(mlac-e2e-test
  Harness.cpp SupportTable.cpp FeaturesTest.cpp OperationsTest.cpp FaultsTest.cpp
  RobustnessTest.cpp PropertyTest.cpp SchedulesTest.cpp ServerTest.cpp DriverFaultsTest.cpp
  ShippedTest.cpp IsolationTest.cpp AccuracyTest.cpp FormatsTest.cpp FormsTest.cpp MasksTest.cpp
  ModelsTest.cpp)
target_compile_definitions(mlac-e2e-test PRIVATE MLAC_SAMPLES="${PROJECT_SOURCE_DIR}/test/samples")
target_link_libraries(mlac-e2e-test PRIVATE MLACHarness GTest::gtest)
target_precompile_headers(mlac-e2e-test PRIVATE <gtest/gtest.h> <algorithm> <functional> <random>)
# Their time goes to compiling and running kernels, so optimizing them would only slow the build.
target_compile_options(mlac-e2e-test PRIVATE -O0)

if(MLAC_BUILD_COMPILER)
  add_executable(mlac-fatal-error-test FatalErrorTest.cpp)
  target_link_libraries(mlac-fatal-error-test PRIVATE mlac_compiler MLACBundle GTest::gtest_main)
  target_compile_options(mlac-fatal-error-test PRIVATE -O0)
  mlac_add_kernel_test(fatal-errors mlac-fatal-error-test)
endif()

if(NOT MLAC_CAN_RUN_KERNELS)
  return()
endif()

foreach(target IN ITEMS gfx950 gfx942 sm_90a)
  mlac_add_kernel_test(e2e-${target} mlac-e2e-test --target ${target} --gtest_brief=1
    --support ${PROJECT_SOURCE_DIR}/docs/support.md)
endforeach()

if(MLAC_BUILD_COMPILER)
  include(ToyFormat.cmake)
endif()

include(CheckLinkerFlag)
check_linker_flag(CXX -fsanitize=thread MLAC_HAS_TSAN)
if(MLAC_HAS_TSAN)
  add_executable(mlac-tsan-test Harness.cpp SupportTable.cpp ServerTest.cpp)
  mlac_instrument(mlac-tsan-test thread MLACRuntime)
  target_link_libraries(mlac-tsan-test PRIVATE MLACHarness GTest::gtest)
  target_compile_options(mlac-tsan-test PRIVATE -O0)
  # With the cache off, the threads really compile at once.
  mlac_add_kernel_test(thread-sanitizer mlac-tsan-test --gtest_filter=*EightThreads*)
  set_property(TEST thread-sanitizer APPEND PROPERTY ENVIRONMENT
    MLAC_CACHE_MB=0 TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/tsan-suppressions.txt)
else()
  add_test(NAME thread-sanitizer COMMAND sh -c "echo ThreadSanitizer is not installed; exit 77")
  set_tests_properties(thread-sanitizer PROPERTIES SKIP_RETURN_CODE 77)
endif()
