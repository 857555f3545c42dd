add_executable(mlac-host-test
  ArgumentsTest.cpp CudaTest.cpp DiskCacheTest.cpp FormatsTest.cpp HipTest.cpp PlannerTest.cpp
  ProblemFileTest.cpp ReferenceTest.cpp TablesTest.cpp)
target_link_libraries(mlac-host-test PRIVATE MLACHarness GTest::gtest_main)
target_precompile_headers(mlac-host-test PRIVATE <gtest/gtest.h> <algorithm> <filesystem> <functional>)
target_compile_options(mlac-host-test PRIVATE -O0)

# The vendors' headers are optional. The tests that need them say when they are skipped.
set(cuda_roots ENV CUDA_HOME /usr/local/cuda)
find_path(MLAC_HIP_HEADERS hip/hip_runtime_api.h HINTS ENV ROCM_PATH /opt/rocm PATH_SUFFIXES include)
find_path(MLAC_CUDA_HEADERS cuda.h HINTS ${cuda_roots} PATH_SUFFIXES include)
find_file(MLAC_CUDA_STUB stubs/libcuda.so HINTS ${cuda_roots} PATH_SUFFIXES lib64 lib)
foreach(headers IN ITEMS ${MLAC_HIP_HEADERS} ${MLAC_CUDA_HEADERS})
  if(headers)
    target_include_directories(mlac-host-test SYSTEM PRIVATE ${headers})
  endif()
endforeach()
target_include_directories(mlac-host-test PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_compile_definitions(mlac-host-test PRIVATE
  MLAC_CUDA_STUB="${MLAC_CUDA_STUB}" MLAC_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

mlac_add_kernel_test(host-units mlac-host-test --gtest_brief=1)
