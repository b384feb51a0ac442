# Points a wheel's back ends at the headers in NVIDIA's packages, which pyproject.toml asks for.
# Without them, as in a build without isolation, the back ends search the machine as usual.
function(snugfit_headers_from package variable)
  # An isolated build's folders are new each time, while the build folder may be kept.
  if(${variable} STREQUAL "OFF" OR EXISTS "${${variable}}")
    return()
  endif()
  unset(${variable} CACHE)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "from importlib.metadata import distribution
print(distribution('${package}').locate_file('nvidia/cu13/include'))"
    OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  if(EXISTS "${folder}")
    set(${variable} "${folder}" CACHE PATH "From the package ${package}")
  endif()
endfunction()

snugfit_headers_from(nvidia-cuda-runtime SNUGFIT_CUDA_INCLUDE_DIR)
snugfit_headers_from(nvidia-cuda-opencl SNUGFIT_OPENCL_INCLUDE_DIR)
