include(GNUInstallDirs)

# The tools and tests link these objects themselves, since they also need streams and graphs.
add_library(MLACRuntime STATIC
  Caches.cpp CApi.cpp Checked.cpp CompilerLibrary.cpp Context.cpp CudaDevice.cpp DecodePlan.cpp
  Descriptions.cpp Device.cpp DeviceProblem.cpp DiskCache.cpp Environment.cpp HipDevice.cpp
  Launcher.cpp Operand.cpp Overlap.cpp Plans.cpp SelfCheck.cpp)
target_compile_definitions(MLACRuntime PRIVATE
  MLAC_VERSION="${PROJECT_VERSION}" MLAC_LIBDIR="${CMAKE_INSTALL_LIBDIR}")
target_link_libraries(MLACRuntime PUBLIC MLACReference ${CMAKE_DL_LIBS})

add_library(mlac SHARED $<TARGET_OBJECTS:MLACRuntime>)
add_library(mlac::runtime ALIAS mlac)
target_link_libraries(mlac PRIVATE MLACReference ${CMAKE_DL_LIBS})
target_link_options(mlac PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
set_target_properties(mlac PROPERTIES LINKER_LANGUAGE CXX)
