find_package(CLI11 2.1 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(MLACHarness STATIC common/Session.cpp)
target_include_directories(MLACHarness PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(MLACHarness PUBLIC MLACRuntime)

add_executable(mla-run mla-run/mla-run.cpp mla-run/Run.cpp)
target_link_libraries(mla-run PRIVATE MLACHarness CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(mla-bench
  mla-bench/mla-bench.cpp mla-bench/Candidates.cpp mla-bench/Jobs.cpp mla-bench/Report.cpp
  mla-bench/Supervisor.cpp mla-bench/Testbed.cpp mla-bench/Workloads.cpp)
target_link_libraries(mla-bench PRIVATE MLACHarness CLI11::CLI11 nlohmann_json::nlohmann_json)

if(MLAC_BUILD_COMPILER)
  add_executable(mla-opt mla-opt/mla-opt.cpp)
  target_link_libraries(mla-opt PRIVATE mlac_compiler)
  add_executable(mla-compile mla-compile/mla-compile.cpp)
  target_link_libraries(mla-compile PRIVATE mlac_compiler MLACBundle CLI11::CLI11)
endif()
