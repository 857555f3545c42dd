# libmlac_compiler: the dialects, the passes and the code generators. They are one target so that
# they share one precompiled header.

add_library(MLACLayout STATIC
  ../Layout/Layout.cpp ../Layout/Matmul.cpp ../Layout/SharedLayout.cpp
  ../Target/TargetInfo.cpp ../Target/AMDGPU/Chips.cpp ../Target/NVPTX/Chips.cpp)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp ../Conversion/*.cpp ../Dialect/*.cpp
  ../Target/*.cpp ../Tuning/*.cpp)
list(FILTER sources EXCLUDE REGEX "/(TargetInfo|Chips)\\.cpp$")
set(headers ${PROJECT_SOURCE_DIR}/include/mla)
file(GLOB_RECURSE inputs *.h ../Conversion/*.h ../Layout/*.cpp ../Target/*.cpp ../Target/*.h
  ../Bundle/*.cpp ../Dialect/*.h ../Tuning/*.h ${headers}/Tuning/*.h
  ${headers}/*.td ${headers}/Bundle/*.h ${headers}/Compiler/*.h
  ${headers}/Conversion/*.h ${headers}/Dialect/*.h ${headers}/Layout/*.h ${headers}/Target/*.h)
add_custom_command(OUTPUT Version.cpp DEPENDS ${sources} ${inputs} VERBATIM
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=Version.cpp "-DSOURCES=${sources};${inputs}"
          -DVERSION=${PROJECT_VERSION}+llvm${LLVM_PACKAGE_VERSION}
          -P ${PROJECT_SOURCE_DIR}/cmake/CompilerVersion.cmake)

add_library(mlac_compiler SHARED ${sources} Version.cpp)
add_dependencies(mlac_compiler mlac_generated)
target_precompile_headers(mlac_compiler PRIVATE Precompiled.h)
set_source_files_properties(Version.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON)
# Nearly all of a compilation's time is spent in LLVM, so this code is optimized only lightly. MLIR
# tells types apart by the addresses of symbols, which must be visible to be the same as its own.
target_compile_options(mlac_compiler PRIVATE -O1 -Wno-shift-op-parentheses -Wno-deprecated-declarations
  -fvisibility=default
  $<$<CXX_COMPILER_ID:Clang>:-Xclang -fno-pch-timestamp>)

find_library(MLAC_LLD_ELF lldELF HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
find_library(MLAC_LLD_COMMON lldCommon HINTS ${LLVM_LIBRARY_DIR} REQUIRED)
target_link_libraries(mlac_compiler PRIVATE
  MLACLayout MLACBundle ${MLAC_LLD_ELF} ${MLAC_LLD_COMMON} MLIR mlac_llvm z zstd)
target_link_options(mlac_compiler PRIVATE LINKER:--no-undefined
  LINKER:--exclude-libs,liblldELF.a:liblldCommon.a)
