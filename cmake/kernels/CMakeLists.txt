# The kernels of one GPU target. They are a build tree of their own, so that every wheel which
# carries the target, for either system, shares them. ../build_kernels.cmake drives it.
cmake_minimum_required(VERSION 3.26...4.5)
project(rocm_fa_kernels LANGUAGES NONE)

include(../toolchain.cmake)

set(ROCM_FA_ORIGINAL "" CACHE PATH "The finished tree of a chip with the same instructions")
if(ROCM_FA_ORIGINAL)
  set(inputs listings --original "${ROCM_FA_ORIGINAL}")
else()
  set(inputs stubs)
endif()
execute_process(COMMAND ${generator} ${inputs} "${PROJECT_BINARY_DIR}" ${ROCM_FA_TARGET}
                WORKING_DIRECTORY "${source_root}/src" COMMAND_ERROR_IS_FATAL ANY)
include("${PROJECT_BINARY_DIR}/instances.cmake")

# Older runtimes refuse the compiler's default, version 6.
set(code_object_version -mcode-object-version=5)
set(kernel_flags
    -x hip --cuda-device-only --offload-arch=${ROCM_FA_TARGET} ${code_object_version}
    -nogpuinc -nogpulib -nostdlibinc
    # The same bytes on every system and from every path.
    --target=x86_64-unknown-linux-gnu -fuse-cuid=none
    # An array that does not fit registers must reach the gate as scratch, not hide in LDS.
    -mllvm -disable-promote-alloca-to-lds
    -std=c++20 -O2 -Wall -Wextra ${device_clang_flags} -I "${source_root}/src/kernels"
    -I "${PROJECT_BINARY_DIR}")
if(NOT ROCM_FA_CLANG)
  # These passes take a quarter of the time. The kernels leave them no calls or memory to improve, and
  # cheaper passes find the rest. Other versions of clang have other names, or no such option.
  set(idle_passes
      # Across functions
      ipsccp called-value-propagation globalopt function-attrs tailcallelim libcalls-shrinkwrap
      # Values
      sccp constraint-elimination jump-threading speculative-execution
      slsr nary-reassociate aggressive-instcombine float2int bdce adce
      # Memory
      dse mldst-motion alignment-from-assumptions
      # Loops
      indvars loop-idiom loop-instsimplify loop-simplifycfg loop-deletion simple-loop-unswitch
      loop-distribute loop-load-elim loop-sink
      # Vectors
      loop-vectorize slp-vectorizer vector-combine
      amdgpu-uniform-intrinsic-combine amdgpu-promote-kernel-arguments amdgpu-simplifylib)
  list(JOIN idle_passes , idle_passes)
  # As a word of its own, ccache would take the first for -o.
  list(APPEND kernel_flags -mllvm=-opt-disable=${idle_passes}
       -mllvm -enable-gvn-memdep=false -mllvm -enable-pre=false)
endif()
set(write_listing -S)
if(launcher_is_sccache)
  # It caches only commands with -c and without -S. This is clang's other spelling, which wins.
  set(write_listing -c --assemble)
endif()

# Has the kernels of a pass parse their headers only once, and gives the file that holds the result.
# It is remade when any of them changes.
function(precompile variable header)
  string(MAKE_C_IDENTIFIER "${header}" stem)
  set(${variable} ${stem}.pch PARENT_SCOPE)
  get_source_file_property(is_known ${stem}.pch GENERATED)
  if(NOT is_known)
    file(CONFIGURE OUTPUT ${stem}.hip
         CONTENT "#include \"instance.hpp\"\n#include \"${header}\"\n")
    rocm_fa_compile(compile OUTPUT ${stem}.pch SOURCE ${stem}.hip COMPILER ${device_clang}
                    FLAGS ${kernel_flags} -S -Xclang -emit-pch -Xclang -fno-pch-timestamp)
    add_custom_command(OUTPUT ${stem}.pch ${compile}
                       COMMENT "Parsing ${header} for ${ROCM_FA_TARGET}" VERBATIM)
  endif()
endfunction()

# Shared listings have been compiled and checked in their own tree.
if(NOT ROCM_FA_ORIGINAL)
  foreach(symbol IN LISTS symbols)
    # A launcher would not cache a compilation that reads a precompiled header.
    if(header_of_${symbol} AND NOT ROCM_FA_LAUNCHER)
      precompile(parsed ${header_of_${symbol}})
      set(compile DEPENDS ${symbol}.hip ${parsed}
          COMMAND ${device_clang} --no-default-config ${kernel_flags} -Xclang -include-pch
                  -Xclang ${parsed} -S ${symbol}.hip -o ${symbol}.s)
    else()
      rocm_fa_compile(compile OUTPUT ${symbol}.s SOURCE ${symbol}.hip COMPILER ${device_clang}
                      FLAGS ${kernel_flags} ${write_listing})
    endif()
    add_custom_command(OUTPUT ${symbol}.s ${compile}
                       COMMENT "Compiling ${symbol} for ${ROCM_FA_TARGET}" VERBATIM)
    list(APPEND listings ${symbol}.s)
  endforeach()

  # One process checks them all, since starting Python costs more than checking a kernel.
  set(gate_sources gate.py metadata.py barriers.py instructions.py)
  list(TRANSFORM gate_sources PREPEND "${source_root}/src/catalog/")
  # The gate needs no packages. Naming the base Python keeps its command the same in every environment.
  file(REAL_PATH "${ROCM_FA_PYTHON}" base_python)
  add_custom_command(
    OUTPUT gate.passed
    DEPENDS ${listings} "${PROJECT_BINARY_DIR}/expected.json" ${gate_sources}
    COMMAND "${CMAKE_COMMAND}" -E chdir "${source_root}/src" "${base_python}" -E -s -B
            -m catalog.gate "${PROJECT_BINARY_DIR}"
    COMMAND "${CMAKE_COMMAND}" -E touch gate.passed
    COMMENT "Checking the kernels for ${ROCM_FA_TARGET}" VERBATIM)
  set(verdict gate.passed)
endif()

# The image is assembled from the listing, so the emulator, which reads listings, runs what ships.
foreach(symbol IN LISTS symbols)
  add_custom_command(
    OUTPUT ${symbol}.hsaco
    DEPENDS "${PROJECT_BINARY_DIR}/${symbol}.s" "${ROCM_FA_ZIG}"
    COMMAND ${device_clang} --no-default-config --target=amdgcn-amd-amdhsa -mcpu=${ROCM_FA_TARGET}
            ${code_object_version} -c ${symbol}.s -o ${symbol}.o
    COMMAND "${ROCM_FA_ZIG}" ld.lld -shared --no-undefined ${symbol}.o -o ${symbol}.hsaco
    COMMENT "Assembling ${symbol} for ${ROCM_FA_TARGET}" VERBATIM)
  list(APPEND images ${symbol}.hsaco)
endforeach()

add_custom_target(images ALL DEPENDS ${verdict} ${images})
