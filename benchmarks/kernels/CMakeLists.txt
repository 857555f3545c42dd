# The kernels that the simulator's benchmarks launch, as lib/sim-kernels/NAME.ARCH.co.
set(folder ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/sim-kernels)
foreach(arch gfx950 gfx942)
  foreach(name calibration aiter_stand_ins)
    add_custom_command(OUTPUT ${folder}/${name}.${arch}.co
      COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/llc -mcpu=${arch} -filetype=obj ${CMAKE_CURRENT_SOURCE_DIR}/${name}.ll
              -o ${name}.${arch}.o
      COMMAND ${LLVM_TOOLS_BINARY_DIR}/ld.lld -shared ${name}.${arch}.o -o ${folder}/${name}.${arch}.co
      DEPENDS ${name}.ll)
    list(APPEND code_objects ${folder}/${name}.${arch}.co)
  endforeach()
endforeach()
add_custom_target(mlac_sim_kernels DEPENDS ${code_objects})
add_dependencies(mlac_sim mlac_sim_kernels)
